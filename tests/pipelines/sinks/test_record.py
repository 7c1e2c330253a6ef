"""The run folder: holds between frames, what made the run, a full disk and `kill -9`."""

import hashlib
import os
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import ismrmrd
import numpy as np
import pytest

from gadgets.messages import Pictures
from ksregnet_core.errors import InputError
from ksregnet_core.formats.images import to_image
from ksregnet_core.formats.messages import Close
from ksregnet_core.formats.mrd_file import image_series
from ksregnet_core.formats.mrd_writers import ImageWriter
from ksregnet_core.gating import decision as why
from ksregnet_core.gating.scoring import Spell, spells
from ksregnet_core.geometry import Geometry
from ksregnet_core.settings import ChainSettings, PropagationSettings, RegistrationSettings
from pipelines.chain import Chain
from pipelines.loader import Pipeline
from pipelines.sinks.beam_log import read_decisions
from pipelines.sinks.holds import Holds
from pipelines.sinks.provenance import provenance
from pipelines.sinks.run_folder import RunFolder, read_record
from pipelines.sinks.staged_file import StagedFile
from tests.support.decided_frames import decided
from tests.support.whole import read_track

CHAIN = Chain(Pipeline("test", ChainSettings(), ()))
WRITER = """
import resource, sys, time
from pathlib import Path
from tests.pipelines.sinks.test_record import write_frames
folder, frames, most_bytes, side = Path(sys.argv[1]), *map(int, sys.argv[2:])
resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes, most_bytes))
try:
    write_frames(folder, frames, side, lambda: print(flush=True) or time.sleep(600))
except OSError as error:
    sys.exit(str(error))
"""


def image(frame, side=96, kind=float):
    return to_image(np.full((1, side, side), frame, kind), Geometry((1, side, side), (1, 1, 1)), 1, {"frame": frame})


def write_frames(folder, frames, side, then):
    """With no `side`, no images. The first frame's are on disk before the rest follow."""
    with RunFolder(folder, CHAIN) as run, Holds(run.write) as holds:
        for frame in range(frames):
            holds.write(decided(frame))
            if side:
                holds.write(Pictures(lambda frame=frame: [image(frame, side)]))
            if side and frame == 0:
                wait_for_images(folder, 1)
        then()


def writer(folder, frames, most_bytes, side):
    command = [sys.executable, "-B", "-c", WRITER, *map(str, (folder, frames, most_bytes, side))]
    return subprocess.Popen(command, cwd=Path(__file__).parents[3], stdout=-1, stderr=-1, text=True)


def wait_for_images(folder, count):
    """Until all of them can be read: a flush counts them before it has written all its indexes."""
    for _ in range(1200):
        with suppress(Exception):  # read in the middle of a flush
            if image_series(folder / "images.h5") == {1: count} and frames_in(folder / "images.h5") == count:
                return
        threading.Event().wait(0.05)
    raise AssertionError("the images never reached the disk")


def frames_in(path):
    """By the ismrmrd package, with every image checked."""
    with ismrmrd.Dataset(path, mode="r") as file:
        images = [file.read_image("image_1", index) for index in range(file.number_of_images("image_1"))]
    assert [(int(each.meta["frame"]), each.data.min()) for each in images] == [(n, n) for n in range(len(images))]
    return len(images)


def test_a_files_holds_between_frames_go_by_the_scans_clock(tmp_path):
    with RunFolder(tmp_path, CHAIN) as run, Holds(run.write) as holds:
        for message in (*(decided(frame, 1.25, offline=True) for frame in (0, 1, 5)), Close()):
            holds.write(message)
    found = read_decisions(tmp_path / "beam.csv")
    assert [(each.time_s, each.reason) for each in found] == [
        (1, ""),
        (2, ""),
        (3.25, why.SILENT),
        (6, ""),
        (6, why.ENDED),
    ]
    assert spells(found) == [Spell(1, 3.25, ""), Spell(3.25, 6, why.SILENT)]
    assert {(each.target, each.in_plane) for each in found} == {("=Läsion", True)}
    row = read_track(tmp_path / "track.csv")[0]
    wanted = {"beam": "1", "x_mm": "1.000", "predicted_x_mm": "1.500", "outside_percent": "4.00", "in_plane_only": "1"}
    assert row.items() >= wanted.items()


def test_a_live_lapse_comes_with_no_further_message():
    seen, lapsed = [], threading.Event()

    def sink(message):
        if isinstance(message, why.Decision):
            seen.append(message.reason)
            lapsed.set()

    with pytest.raises(ValueError, match="bug"), Holds(sink) as holds:
        holds.write(decided(valid_s=0.02))
        assert lapsed.wait(30)
        raise ValueError("bug")
    assert seen == [why.SILENT, why.FAILED]


def test_the_record_names_files_by_their_contents_and_never_by_their_paths(tmp_path):
    contours, weights, scan = (tmp_path / f"Jane Doe.{kind}" for kind in ("dcm", "safetensors", "h5"))
    for path in (contours, weights):
        path.write_text(path.suffix)
    chain = Chain(CHAIN.pipeline)
    stages = ((None, PropagationSettings(contours=contours)), (None, RegistrationSettings(weights=weights)))
    chain.pipeline = Pipeline("test", ChainSettings(), stages)
    with pytest.raises(InputError), RunFolder(tmp_path / "run", chain, source=scan) as run:
        run.write(decided())
        raise InputError(f"{scan} is cut off")
    record = read_record(tmp_path / "run")
    assert record["weights_sha256"] == hashlib.sha256(b".safetensors").hexdigest()
    assert record["settings"]["contours"] == f"sha256:{hashlib.sha256(b'.dcm').hexdigest()}"
    assert record["outcome"] == "failed: <scan> is cut off"
    assert not [path for path in (tmp_path / "run").iterdir() if b"Doe" in path.read_bytes()]


@pytest.mark.parametrize(("most_bytes", "side", "culprit"), [(300_000, 96, "images.h5"), (20_000, 0, "track.csv")])
def test_a_full_disk_holds_the_beam_says_so_in_a_line_and_leaves_whole_files(tmp_path, most_bytes, side, culprit):
    with writer(tmp_path, 10**6, most_bytes, side) as process:
        (line,) = process.communicate()[1].splitlines()
    assert process.returncode == 1
    assert line.endswith(f"File too large: '{culprit}'")
    assert read_record(tmp_path)["outcome"] == "failed: File too large"
    assert read_decisions(tmp_path / "beam.csv")[-1].reason == why.FAILED
    assert {row["hold_reason"] for row in read_track(tmp_path / "track.csv")} == {""}
    assert frames_in(tmp_path / "images.h5") >= 1 if side else image_series(tmp_path / "images.h5") == {}


def test_all_is_there_after_the_stream_falls_silent_and_the_process_is_killed(tmp_path):
    with writer(tmp_path, 20, 2**30, 96) as process:
        try:
            process.stdout.readline()
            wait_for_images(tmp_path, 20)
        finally:
            process.kill()
    assert (frames_in(tmp_path / "images.h5"), len(read_track(tmp_path / "track.csv"))) == (20, 40)
    assert (read_record(tmp_path)["outcome"], len(read_decisions(tmp_path / "beam.csv"))) == ("running", 20)


@pytest.mark.parametrize("kind", [float, np.uint16], ids=["plain", "compressed"])
def test_a_kill_after_any_write_of_a_flush_leaves_the_earlier_images(tmp_path, monkeypatch, kind):
    """The flush at which the chunks' index outgrows its first node."""
    path, states, pwrite = tmp_path / "images.h5", [], os.pwrite

    def noted(*arguments):
        states.append(path.read_bytes())
        return pwrite(*arguments)

    with StagedFile(path) as file, ImageWriter(file) as images:
        for frame in range(66):
            images.write(image(frame, kind=kind))
            if frame == 62:
                images.flush()
                monkeypatch.setattr(os, "pwrite", noted)
    assert frames_in(path) == 66
    assert len(states) > 5
    for state in states:
        path.write_bytes(state)
        with ismrmrd.Dataset(path, mode="r") as file:
            assert [file.read_image("image_1", frame).data.max() for frame in (0, 40, 62)] == [0, 40, 62]


def test_a_folders_hash_covers_its_subfolders(tmp_path):
    (series := tmp_path / "study" / "series").mkdir(parents=True)
    chain, hashes = Chain(CHAIN.pipeline), set()
    chain.pipeline = Pipeline("test", ChainSettings(), ((None, PropagationSettings(planning_image=series.parent)),))
    for content in ("one patient", "another"):
        (series / "1.dcm").write_text(content)
        hashes.add(provenance(chain)["settings"]["planning_image"])
    assert len(hashes) == 2


def test_overwriting_a_run_never_deletes_the_scan(tmp_path):
    (scan := tmp_path / "images.h5").write_text("the only copy")
    with pytest.raises(InputError, match="the scan is itself"), RunFolder(tmp_path, CHAIN, True, scan) as run:
        run.write(decided())
    assert scan.read_text() == "the only copy"


@pytest.mark.parametrize("text", ["", '{"format": "ksreg', "[]"])
def test_a_damaged_record_is_refused_in_words(tmp_path, text):
    (tmp_path / "run.json").write_text(text)
    with pytest.raises(InputError, match=r"run\.json is"):
        read_record(tmp_path)


def test_a_scan_that_turns_out_to_be_a_replay_loses_no_images(tmp_path):
    def slow(frame):
        threading.Event().wait(0.02)
        return [image(frame)]

    chain = Chain(CHAIN.pipeline)
    chain.host_facts["late_frames"] = "skip"
    with RunFolder(tmp_path, chain) as run:
        run.write(decided())
        chain.host_facts["late_frames"] = "keep"
        for frame in range(12):
            run.write(Pictures(lambda frame=frame: slow(frame)))
    assert frames_in(tmp_path / "images.h5") == 12
