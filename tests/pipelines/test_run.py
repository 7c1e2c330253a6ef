"""The phantom through each host, against its truth."""

import time
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256
from types import SimpleNamespace

import numpy as np
import pytest

from gadgets import gate
from ksregnet_core.errors import InputError
from ksregnet_core.formats.mrd_file import image_series
from ksregnet_core.formats.mrd_writers import write_scan
from ksregnet_core.formats.nifti import write_nifti
from ksregnet_core.formats.zeromq import ScannerEnd, StreamBroken
from ksregnet_core.gating.decision import ENDED, STALE
from ksregnet_core.gating.scoring import score, truly_outside
from ksregnet_core.weights import shipped
from pipelines.run import Watcher, run_scan
from pipelines.sinks.beam_log import read_decisions
from pipelines.sinks.run_folder import read_record
from simulators.messages import scan_messages
from simulators.phantom import PhantomScan
from tests.support.whole import read_track, send_all

SMALL_3D = {"matrix": 64, "slices": 6, "slice_mm": 8, "coils": 2, "lead_in": "held", "duration": 3, "tr_ms": 4}
STACK = SMALL_3D | {"prior_spokes": 104, "spokes": 13}
BALL = {"matrix": 48, "slices": 16, "slice_mm": 6, "tr_ms": 1.5, "prior_spokes": 4000, "spokes": 208}
SCANS = {
    "slice": {"matrix": 96, "coils": 4, "duration": 3, "tr_ms": 6, "prior_spokes": 208, "spokes": 13},
    "slice stack": STACK | {"slice_loop": "outside", "slice_order": "interleaved", "slice_angles": "own", "gap_mm": 1},
    "stack-of-stars": STACK | {"acquisition": "stack-of-stars", "slice_oversampling": 0.3, "partial_fourier": 0.875},
    "koosh ball": SMALL_3D | BALL | {"acquisition": "koosh-ball", "readout_oversampling": 1},
}


def prepared(options, folder):
    phantom = PhantomScan(**options)
    write_nifti(folder / "gtv.nii", phantom.mask(), phantom.geometry)
    settings = {name: options[name] for name in ("spokes", "prior_spokes")}
    settings |= {"contours": folder / "gtv.nii", "late_frames": "keep", "threads": 1}
    return phantom, [message for _, message in scan_messages(phantom)], settings


def run_live(messages, folder, settings, **options):
    """Returns the scanner's error, and the tracker's."""

    def play():
        with scanner:
            send_all(scanner, messages)

    with ThreadPoolExecutor(1) as pool:
        scanner = ScannerEnd("127.0.0.1:0")
        played = pool.submit(play)
        try:
            run_scan(scanner.address, folder, settings, **options)
        except (InputError, KeyboardInterrupt) as error:
            return played.exception(), error
        return played.exception(), None


def column(folder, *names):
    return np.array([[float(row[name]) for name in names] for row in read_track(folder / "track.csv")])


@pytest.mark.parametrize("kind", SCANS)
def test_file_and_zeromq_give_the_same_true_positions(kind, tmp_path):
    phantom, messages, settings = prepared(SCANS[kind], tmp_path)
    write_scan(tmp_path / "scan.h5", messages)
    run_scan(tmp_path / "scan.h5", tmp_path / "file", settings)
    assert run_live(messages, tmp_path / "live", settings) == (None, None)

    found, live = (column(tmp_path / run, "x_mm", "y_mm", "z_mm") for run in ("file", "live"))
    np.testing.assert_allclose(live, found, atol=0.002)
    np.testing.assert_allclose(column(tmp_path / "live", "time_s")[:, 0], phantom.sampler.frame_times_s, atol=0.002)
    truth = phantom.truth(phantom.sampler.frame_times_s)
    error, untracked = (np.linalg.norm(each - truth, axis=1).mean() for each in (found, phantom.truth(0.0)))
    assert error < min(1.0, untracked / 3)

    record = read_record(tmp_path / "live")
    assert (record["outcome"], record["scan"]["acquisition"]) == ("complete", kind)
    assert record["pipeline"] == ("ksregnet_2d.xml" if kind == "slice" else "ksregnet_3d.xml")
    assert image_series(tmp_path / "live" / "images.h5").items() >= {0: 1, 1: len(truth), 2: len(truth)}.items()


@pytest.fixture(scope="module")
def short_scan(tmp_path_factory):
    options = {"matrix": 48, "coils": 1, "duration": 0.2, "prior_spokes": 78, "spokes": 13}
    return prepared(options, tmp_path_factory.mktemp("short"))[1:]


def test_a_refused_scan_leaves_no_folder(short_scan, tmp_path):
    messages, settings = short_scan
    _, error = run_live(messages, tmp_path / "run", settings | {"spokes": 1000})
    assert "too short" in str(error)
    assert not (tmp_path / "run").exists()


def test_ctrl_c_stops_the_scanner_and_leaves_readable_output(short_scan, tmp_path):
    class Interrupter(Watcher):
        def saw(self, message):
            if (tmp_path / "track.csv").exists() and len(column(tmp_path, "frame")) == 3:
                raise KeyboardInterrupt

    def endless(messages):
        yield from messages[:-1]
        while True:
            yield messages[-2]

    scanner_error, _ = run_live(endless(short_scan[0]), tmp_path, short_scan[1], watcher=Interrupter())
    assert isinstance(scanner_error, StreamBroken)
    assert "interrupted" in str(scanner_error)
    assert read_record(tmp_path)["outcome"] == "interrupted"
    assert image_series(tmp_path / "images.h5").items() >= {0: 1, 1: 2, 2: 2}.items()


def test_a_file_is_gated_the_same_on_a_slow_machine_and_a_stream_is_not(tmp_path, monkeypatch):
    options = {"matrix": 64, "coils": 2, "duration": 2, "tr_ms": 6, "prior_spokes": 130, "spokes": 13}
    phantom, messages, settings = prepared(options, tmp_path)
    settings |= {"contours_fit": True}
    write_scan(tmp_path / "scan.h5", messages)
    run_scan(tmp_path / "scan.h5", tmp_path / "fast", settings)
    monkeypatch.setattr(gate, "time", SimpleNamespace(monotonic=lambda: time.monotonic() + 1))
    run_scan(tmp_path / "scan.h5", tmp_path / "slow", settings)
    assert run_live(messages, tmp_path / "live", settings) == (None, None)

    assert (tmp_path / "slow" / "beam.csv").read_bytes() == (tmp_path / "fast" / "beam.csv").read_bytes()
    assert {each.reason for each in read_decisions(tmp_path / "live" / "beam.csv")} == {STALE, ENDED}
    is_outside = truly_outside(phantom.truth, phantom.mask(), phantom.geometry, 3, 0.1)
    figures = score(read_decisions(tmp_path / "fast" / "beam.csv"), is_outside)
    assert figures.on_while_outside < 0.02
    assert figures.on_while_inside > 0.7
    assert read_record(tmp_path / "fast")["weights_sha256"] == sha256(shipped("iterated").read_bytes()).hexdigest()
