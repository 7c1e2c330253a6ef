import base64
import re
from io import BytesIO

import pytest
from PIL import Image

from ksregnet.demonstration import free_folder
from ksregnet_core.formats.mrd_writers import write_scan
from ksregnet_core.formats.nifti import write_nifti
from pipelines.run import run_scan
from pipelines.sinks.run_folder import read_record
from simulators.messages import scan_messages
from simulators.phantom import PhantomScan
from tests.support.commands import ksregnet

NAME = "=<b>$x^$ & Läsion"


@pytest.fixture(scope="module")
def tracked(tmp_path_factory):
    """A small stack that lost a readout and ends in mid-frame."""
    folder = tmp_path_factory.mktemp("track")
    phantom = PhantomScan(matrix=48, slices=4, coils=2, duration=0.5, prior_spokes=78, lead_in="held")
    messages = [message for _, message in scan_messages(phantom)]
    write_scan(folder / "scan.h5", messages[:400] + messages[401:-6])
    write_nifti(folder / f"{NAME}.nii", phantom.mask(), phantom.geometry)
    flags = ["--prior-spokes", 78, "--contours", folder / f"{NAME}.nii", "--threads", 1]
    return folder, ksregnet("track", folder / "scan.h5", "--out", folder / "run", *flags)


def test_the_summary_tells_what_was_lost(tracked):
    for words in ("Tracked 3 frames: slice stack, 48 × 48 × 4", "1 readout lost", "47 spokes left over", NAME):
        assert words in tracked[1]


def test_the_report_stands_alone_and_names_stay_text(tracked):
    folder = tracked[0]
    page = (folder / "run" / "report.html").read_text(encoding="utf-8")
    assert "=&lt;b&gt;$x^$ &amp; Läsion" in page
    assert "<b>" not in page
    assert str(folder) not in page
    sources = re.findall(r'(?:src|href)="([^"]*)"', page)
    assert [source.split(";")[0] for source in sources] == ["data:image/gif", *["data:image/svg+xml"] * 2]
    gif = base64.b64decode(sources[0].split(",")[1])
    assert gif == (folder / "run" / "animation.gif").read_bytes()
    assert Image.open(BytesIO(gif)).n_frames == 3


def test_a_scan_without_contours_and_with_one_frame_gets_a_report(tracked, tmp_path):
    said = ksregnet("track", tracked[0] / "scan.h5", "--out", tmp_path, "--prior-spokes", 110, "--threads", 1)
    assert "Tracked 1 frame:" in said
    assert "Motion of" not in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_the_demo_beats_no_tracking_and_spares_an_earlier_run(tmp_path, monkeypatch):
    def every_frame(source, folder, settings, **options):
        """Or a busy machine would be scored on the last frame alone."""
        return run_scan(source, folder, settings | {"late_frames": "keep"}, **options)

    monkeypatch.setattr("ksregnet.demonstration.run_scan", every_frame)
    (tmp_path / "demo").mkdir()
    (tmp_path / "demo" / "track.csv").write_text("mine")
    said = ksregnet("demo", "--out", tmp_path / "demo", "--seconds", 3)
    error, untracked = map(float, re.search(r"mean error (\S+) mm, against (\S+) mm", said).groups())
    assert error < untracked / 2
    assert "Against the target's true place, the beam was on" in said
    assert not read_record(tmp_path / "demo-2")["scan"]["contour_holds"]
    assert "without tracking" in (tmp_path / "demo-2" / "report.html").read_text(encoding="utf-8")
    assert (tmp_path / "demo" / "track.csv").read_text() == "mine"
    assert free_folder(tmp_path / "demo").name == "demo-3"
