"""A real heart as an OCMR-shaped file, through the simulator, ZeroMQ and the chain."""

import numpy as np

from ksregnet_core import Tracker
from ksregnet_core.encoding.finufft_backend import Finufft
from ksregnet_core.encoding.trajectories import golden_angle
from ksregnet_core.formats.mrd_file import read_images
from ksregnet_core.formats.nifti import write_nifti
from ksregnet_core.metrics import dice
from simulators.messages import scan_messages
from simulators.sources import open_source
from tests.pipelines.test_run import column, run_live
from tests.simulators.ocmr_like import write_ocmr


def test_the_chain_tracks_a_real_heart_as_well_as_tracker_does(data_dir, tmp_path):
    with np.load(data_dir / "score" / "cine_SC-HF-I-5.npz") as heart:
        middle = np.s_[..., 5:6, :, :]
        cine, diastole, systole = (heart[name][middle] for name in ("images", "ed_mask", "es_mask"))
        spacing_mm, phase_s, es_phase = tuple(heart["spacing_mm"]), float(heart["frame_s"]), int(heart["es_phase"])

    tracker = Tracker(cine[0], spacing_mm, {"lv": diastole})
    for phase in range(1, es_phase + 1):
        trajectory = golden_angle(13 * phase + np.arange(13), 256)
        direct = tracker.step(Finufft(cine.shape[1:]).aim(trajectory).forward(cine[phase, :, None]), trajectory)

    write_ocmr(tmp_path / "heart.h5", cine, spacing_mm, coils=6, frame_ms=1000 * phase_s, noise_scans=32, noise=2.0)
    scan = open_source(str(tmp_path / "heart.h5"), {"duration": 0.6})
    write_nifti(tmp_path / "lv.nii", diastole, scan.geometry)
    settings = {"contours": tmp_path / "lv.nii", "late_frames": "keep", "threads": 1}
    assert run_live([message for _, message in scan_messages(scan)], tmp_path / "run", settings) == (None, None)

    nearest = abs(column(tmp_path / "run", "time_s")[:, 0] - scan.sampler.lead_in_s - es_phase * phase_s).argmin()
    found = list(read_images(tmp_path / "run" / "images.h5", 2))[nearest].data[0] > 0
    chain, alone, untracked = (dice(mask, systole) for mask in (found, direct.masks["lv"], diastole))
    print(f"Dice at end-systole: chain {chain:.3f}, Tracker {alone:.3f}, no tracking {untracked:.3f}")
    assert chain > alone - 0.03 > untracked
