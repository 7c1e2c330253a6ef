"""The phantom through the server, driven by the simulator and by Gadgetron's own client."""

import os
import re
import shlex
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from typer.testing import CliRunner

from ksregnet.benchmark.processes import own_server
from ksregnet.benchmark.soak import soak
from ksregnet.cli import app
from ksregnet_core.errors import InputError
from ksregnet_core.formats import tcp
from ksregnet_core.formats.messages import ConfigName
from ksregnet_core.formats.mrd_file import read_images
from ksregnet_core.formats.mrd_writers import write_scan
from ksregnet_core.formats.nifti import write_nifti
from pipelines.run import run_scan
from pipelines.sinks.run_folder import read_record
from simulators.client import drive
from simulators.messages import scan_messages
from simulators.phantom import PhantomScan
from tests.support.servers import dial, serving
from tests.support.whole import read_track

COUNTS = {"prior_spokes": 104}
PHANTOM = {"matrix": 64, "coils": 2, "tr_ms": 20, "duration": 3} | COUNTS
WORDS = " ".join(f"--{name.replace('_', '-')} {value}" for name, value in PHANTOM.items())


@pytest.fixture(scope="module")
def server():
    with serving() as running:
        yield running


@pytest.fixture(scope="module")
def tracked(tmp_path_factory):
    """The phantom, the folder of its files, the settings that track it, and the positions that `track` gives."""
    scan, folder = PhantomScan(**PHANTOM), tmp_path_factory.mktemp("phantom")
    write_scan(folder / "scan.h5", (message for _, message in scan_messages(scan)))
    write_nifti(folder / "gtv.nii", scan.mask(), scan.geometry)
    settings = COUNTS | {"contours": folder / "gtv.nii"}
    run_scan(folder / "scan.h5", folder / "run", settings)
    return scan, folder, settings, positions(folder / "run")


@pytest.fixture
def in_no_time(monkeypatch):
    """On a busy machine a replay can come as slowly as a live scan, whose late frames are skipped."""
    monkeypatch.setattr("pipelines.hosts.backlog.time", SimpleNamespace(monotonic=lambda: 0.0))


def positions(run):
    return np.array([[float(row[f"{axis}_mm"]) for axis in "xyz"] for row in read_track(run / "track.csv")])


def simulate(server, words):
    result = CliRunner().invoke(app, ["simulate", *shlex.split(words), "--to", server.address])
    assert result.exception is None or isinstance(result.exception, InputError), result.exception
    return result.output, str(result.exception or "")


def test_scans_side_by_side_give_the_positions_of_track_and_keep_their_runs(tracked, tmp_path, in_no_time):
    scan, _, settings, expected = tracked
    messages = list(scan_messages(scan))

    def replay(name):
        with dial(server) as connection:
            return drive(messages, connection, ConfigName(name), paced=False)

    with serving(settings, out=tmp_path) as server, ThreadPoolExecutor(2) as pool:
        for exchange in pool.map(replay, ("ksregnet_2d.xml", "ksregnet_2d")):
            assert not exchange.errors
            assert np.allclose([result.centre for result in exchange.results.values()], expected, atol=2e-3)
    runs = list(tmp_path.iterdir())
    assert [read_record(run)["outcome"] for run in runs] == ["complete"] * 2
    assert all(np.array_equal(positions(run), expected) for run in runs)


def test_gadgetrons_own_client_gets_every_frame(tracked, tmp_path, in_no_time):
    client = shutil.which("gadgetron_ismrmrd_client") or pytest.skip("Gadgetron's client is not on the PATH")
    _, folder, settings, expected = tracked
    with serving(settings) as server:
        where = ["-a", tcp.LOOPBACK, "-p", server.address.rpartition(":")[2], "-c", "ksregnet_2d.xml"]
        files = ["-f", folder / "scan.h5", "-o", tmp_path / "out.h5", "-G", "dataset"]
        for _ in range(8):  # now and then the client crashes as it connects, with nothing sent
            done = subprocess.run([client, "-t", "2000", *where, *files], capture_output=True, text=True, timeout=120)
            if "write: Bad file descriptor" not in done.stderr:
                break
    assert done.returncode == 0, done.stderr
    centres = [image.meta["centres_mm"] for image in read_images(tmp_path / "out.h5", 2)]
    assert np.allclose(np.array(centres, float), expected, atol=2e-3)


def test_the_simulator_scores_the_server_against_the_truth(server):
    output, failure = simulate(server, f"phantom {WORDS} --flat-out --max-error-mm 2")
    assert not failure and "Frames: 12 of 12, 0 missing" in output and "Round trip" in output
    error, still = map(float, re.search(r"mean (\S+) mm.*no tracking: (\S+)", output).groups())
    assert error < still / 4


def test_a_replayed_file_is_counted_and_timed_but_not_scored(tracked):
    with serving(tracked[2]) as server:
        output, failure = simulate(server, f"{tracked[1] / 'scan.h5'} --flat-out")
    assert not failure and "12 of 12" in output and "Round trip" in output and "Position" not in output


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--max-error-mm 0.001", "mean position error"),
        ("--max-latency-ms 0.001", "round trip"),
        ("--drop 1 --faults-from 2", "frames are missing"),
        ("--cut-at 1", "was cut"),
        ("--pipeline nowhere.xml", "server error: [ksregnet] ERROR: 'nowhere.xml'"),
        ("--pipeline ksregnet_2d.xml --duration 7", "same spokes"),
        ("--no-send-mask", "no position"),
    ],
)
def test_the_simulator_fails_in_words(server, words, cause):
    assert cause in simulate(server, f"phantom {WORDS} --flat-out {words}")[1]


def test_the_command_outlasts_the_wrap_of_the_spoke_counter_and_midnight():
    with own_server("cpu") as (address, pid):
        result = soak(address, pid, seconds=190, spokes=130)
    assert result.spokes > 2**16 and "522 of 522, 0 missing" in result.verdict.lines[0]
    assert not result.verdict.failures
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)
