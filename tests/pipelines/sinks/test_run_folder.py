import csv
import json
import threading
import time

import numpy as np
import pytest

from gadgets.messages import Pictures, Tracked
from ksregnet_core.errors import InputError
from ksregnet_core.formats.images import to_image
from ksregnet_core.formats.mrd_file import image_series
from ksregnet_core.geometry import Geometry
from ksregnet_core.settings import ChainSettings
from ksregnet_core.stream.spokes import Timing
from pipelines.chain import Chain
from pipelines.loader import Pipeline
from pipelines.sinks.image_file import ImageFile
from pipelines.sinks.run_folder import FILES, RunFolder, check_folder
from pipelines.worker import MOST_WAITING
from tests.support.whole import read_track

CHAIN = Chain(Pipeline("test", ChainSettings(), ()))
IMAGES = [to_image(np.ones((1, 4, 4)), Geometry((1, 4, 4), (1, 1, 1)), 1)]
PICTURES = Pictures(lambda: IMAGES)


def tracked(*names):
    timing = Timing(7, 1.0, 1.25, time.monotonic() - 2)
    return Tracked(timing, {name: np.array([1, -2, 3.0]) for name in names}, 0.9, True, "")


def test_rows_are_on_disk_at_once_and_names_stay_text(tmp_path):
    names = ["=1+1", "'quoted", "Läsion, links", "<b>\n"]
    with RunFolder(tmp_path, CHAIN) as run:
        run.write(tracked(*names))
        with (tmp_path / "track.csv").open(newline="", encoding="utf-8") as file:
            first, *_ = csv.DictReader(file)
        assert [row["structure"] for row in read_track(tmp_path / "track.csv")] == names
    assert ",".join(first).startswith("frame,time_s,structure,x_mm,y_mm,z_mm,confidence,trusted,beam,compute_ms,age_ms")
    assert list(first.values())[:9] == ["7", "1.0000", "'=1+1", "1.000", "-2.000", "3.000", "0.900", "1", "0"]
    assert float(first["compute_ms"]) >= 2000
    assert float(first["age_ms"]) - float(first["compute_ms"]) == pytest.approx(250, abs=0.02)


def test_a_run_is_replaced_only_when_asked_and_only_by_another(tmp_path):
    for name in ("report.html", "notes.txt"):
        (tmp_path / name).write_text("old")
    with pytest.raises(InputError, match="already holds a run"):
        check_folder(tmp_path, overwrite=False)
    with pytest.raises(InputError, match="not a folder"):
        check_folder(tmp_path / "notes.txt" / "run", overwrite=True)
    with RunFolder(tmp_path, CHAIN, overwrite=True) as run:
        run.write(PICTURES)
    assert (tmp_path / "report.html").read_text() == "old"
    with RunFolder(tmp_path, CHAIN, overwrite=True) as run:
        run.write(tracked())
    assert sorted(path.name for path in tmp_path.iterdir()) == sorted([*FILES[:4], "notes.txt"])


@pytest.mark.parametrize(
    ("error", "outcome"), [(KeyboardInterrupt(), "interrupted"), (InputError("cut off"), "failed: cut off")]
)
def test_a_run_that_ends_early_is_readable_and_says_so(tmp_path, error, outcome):
    with pytest.raises(type(error)), RunFolder(tmp_path, CHAIN) as run:
        for message in (PICTURES, tracked("gtv"), PICTURES):
            run.write(message)
        raise error
    record = json.loads((tmp_path / "run.json").read_text())
    assert (record["format"], record["outcome"], record["scan"]["frames_tracked"]) == ("ksregnet-run-1", outcome, 1)
    assert image_series(tmp_path / "images.h5") == {1: 2}


def test_slow_images_are_left_out_and_never_waited_for(tmp_path):
    file, disk_is_free = ImageFile(tmp_path / "images.h5", may_skip=True), threading.Event()
    for _ in range(20):
        file.write(Pictures(lambda: disk_is_free.wait(10) and IMAGES))
    disk_is_free.set()
    file.close()
    assert (file.skipped, image_series(tmp_path / "images.h5")) == (20 - MOST_WAITING, {1: MOST_WAITING})


def test_a_failure_to_write_images_fails_the_run(tmp_path):
    def full():
        raise OSError("No space left on device")

    with pytest.raises(OSError, match="No space"), RunFolder(tmp_path, CHAIN) as run:
        run.write(tracked())
        run.write(Pictures(full))
    assert json.loads((tmp_path / "run.json").read_text())["outcome"] == "failed: OSError"
