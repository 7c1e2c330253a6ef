import csv
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import h5py
import nibabel
import numpy as np
import pytest
from scipy import ndimage
from typer.testing import CliRunner

from ksregnet.cli import app
from ksregnet_core.errors import InputError
from ksregnet_core.formats.zeromq import StreamBroken, TrackerEnd
from simulators.sources import open_source
from tests.ksregnet_core.formats import test_dicom
from tests.simulators.exact import exact_spoke, relative_error
from tests.simulators.ocmr_like import beating, write_ocmr

TINY = "--matrix 64 --coils 2 --prior-spokes 20"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cine = nibabel.Nifti1Image(beating(slices=3).T.astype(np.float32), np.diag([2.0, 3.0, 8.0, 1.0]))
    nibabel.save(cine, "cine.nii.gz")
    return tmp_path


def simulate(words):
    return CliRunner().invoke(app, ["simulate", *shlex.split(words)], catch_exceptions=False).output


def readouts(path):
    with h5py.File(path, "r") as file:
        return len(file["dataset/data"][:])


def test_the_phantom_comes_with_its_mask_its_truth_and_the_command_that_tracks_it():
    output = simulate(f"phantom {TINY} --duration 0.1 --to scan.h5 --mask 'my gtv.nii.gz' --truth truth.csv")
    assert "ksregnet track scan.h5 --contours 'my gtv.nii.gz' --contours-fit " in output
    assert " --spokes 13 --prior-spokes 20 --out run" in output
    assert readouts("scan.h5") == 32 + 20 + 3 * 13
    with Path("truth.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert [float(row["time_s"]) for row in rows] == pytest.approx(0.0028 * np.array([26, 39, 52]))
    mask = nibabel.load("my gtv.nii.gz")
    ras = nibabel.affines.apply_affine(mask.affine, ndimage.center_of_mass(mask.get_fdata()))
    assert [float(rows[0][f"{axis}_mm"]) for axis in "xyz"] == pytest.approx(ras * [-1, -1, 1], abs=0.01)


def test_an_ocmr_file_in_the_cache_gives_its_first_phase_to_draw_on(folder):
    (folder / "cache").mkdir()
    written = write_ocmr(folder / "cache" / "fs_0001_3T.h5", beating(slices=2))
    simulate(
        "fs_0001_3T --ocmr-cache cache --ocmr-url none --duration 0.1 --prior-spokes 8 --to s.h5 --image first.nii"
    )
    first = nibabel.load("first.nii")
    assert relative_error(first.get_fdata().T, beating(slices=2)[0]) < 1e-4
    assert np.allclose(np.diag([-1, -1, 1, 1]) @ first.affine[:, [2, 1, 0, 3]], written.affine, atol=1e-3)


def test_one_slice_of_an_image_cine_is_played_in_its_place_under_coils():
    scan = open_source("cine.nii.gz", {"slice": 2, "phase_ms": 28, "prior_spokes": 8, "snr": 1e9})
    assert np.allclose(scan.geometry.affine[:3, 3], [0, 0, 16])
    ((readout, data),) = scan.blocks(8 + 10, 8 + 11)
    coil_images = beating(slices=3)[1, 2] * scan.subject.coils.maps(scan.geometry.shape)
    assert relative_error(data[0], exact_spoke(coil_images, readout.trajectory[0])) < 0.004


def test_a_dicom_folder_is_played_at_its_own_frame_time(folder):
    test_dicom.save_cine(folder / "series")
    scan = open_source("series", {})
    assert scan.geometry == test_dicom.GEOMETRY
    assert np.allclose(scan.image(scan.sampler.lead_in_s + 0.08), 2.0 * test_dicom.STORED[2] - 5)


def test_a_radial_file_is_copied_as_it_is_and_never_over_itself():
    simulate(f"phantom {TINY} --duration 0.1 --to scan.h5")
    simulate("scan.h5 --to copy.h5")
    assert readouts("copy.h5") == readouts("scan.h5")
    for words, complaint in (("--to ./scan.h5 --overwrite", "named twice"), ("--to c.h5 --coils 4", "as it is")):
        with pytest.raises(InputError, match=complaint):
            simulate(f"scan.h5 {words}")


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("phantom --to s.h5 --mask m.nii --image cine.nii.gz", "already exists"),
        ("phantom --to s.h5 --truth t.csv --mask m.png", "NIfTI"),
        ("phantom --to s.h5 --truth nowhere/t.csv", "no folder"),
        ("phantom --to s.h5 --coils 0", "coils cannot be '0'"),
        ("phantom --to s.h5 --slice 1", "--slice does not apply"),
        ("phantom --to 5555", "--to takes"),
        ("phantoms --to s.h5", "no such file"),
        ("cine.nii.gz --to s.h5", "--phase-ms"),
        ("cine.nii.gz --to s.h5 --slice 3", "no slice 3"),
        ("cine.nii.gz --to s.h5 --mask m.nii", "only the phantom"),
        ("us_0001_3T.h5 --to s.h5 --ocmr-url none", "undersampled"),
        (f"phantom {TINY} --to tcp://127.0.0.1:0 --wait 0", "no tracker joined"),
    ],
)
def test_a_bad_request_is_refused_and_writes_nothing(folder, words, complaint):
    with pytest.raises(InputError, match=complaint):
        simulate(words)
    assert [path.name for path in folder.iterdir()] == ["cine.nii.gz"]


@pytest.fixture
def start():
    processes, handler = [], signal.signal(signal.SIGINT, signal.default_int_handler)  # children inherit an ignored one

    def started(words):
        command = [sys.executable, "-m", "ksregnet", "simulate", *shlex.split(f"phantom {TINY} --duration 600 {words}")]
        processes.append(subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True))
        return processes[-1], next(line for line in processes[-1].stdout if "ksregnet track" in line).split()[2]

    yield started
    signal.signal(signal.SIGINT, handler)
    for process in processes:
        process.kill()
        process.communicate()


def test_ctrl_c_leaves_a_readable_file(folder, start):
    process, _ = start("--to scan.h5")
    while (folder / "scan.h5").stat().st_size < 2**20 and process.poll() is None:
        time.sleep(0.01)
    process.send_signal(signal.SIGINT)
    assert process.wait(30) == 130
    assert "Traceback" not in process.stderr.read()
    assert 100 < readouts("scan.h5") < 200_000


def test_ctrl_c_ends_the_stream_for_the_tracker_too(start):
    process, address = start("--to tcp://127.0.0.1:0")
    with TrackerEnd(address, 30) as tracker, pytest.raises(StreamBroken, match="interrupted"):
        for count, _ in enumerate(tracker):
            if count == 60:
                process.send_signal(signal.SIGINT)
    assert process.wait(30) == 130
