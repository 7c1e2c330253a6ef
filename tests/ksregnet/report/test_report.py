import csv
import json
import re
import shutil
from base64 import b64decode
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image, ImageColor, ImageSequence

from ksregnet.report import conclude
from ksregnet.report.film import HELD, ON
from ksregnet.report.run import Run, Truth
from ksregnet.view.scene import GATE_COLOUR
from ksregnet.view.server import LiveView
from ksregnet_core.errors import InputError
from ksregnet_core.formats.mrd_writers import write_scan
from ksregnet_core.formats.nifti import write_nifti
from ksregnet_core.gating.decision import OUTSIDE, STALE
from simulators.messages import scan_messages
from simulators.phantom import PhantomScan
from tests.support.commands import ksregnet


@pytest.fixture(scope="module")
def tracked(tmp_path_factory):
    """Half a breath, with the live view on. `last` is what the page could have got just before the end."""
    folder, last = tmp_path_factory.mktemp("Jane Doe"), {}
    phantom = PhantomScan(matrix=64, coils=2, duration=2.4, spokes=26, prior_spokes=130)
    write_scan(folder / "scan.h5", [message for _, message in scan_messages(phantom)])
    write_nifti(folder / "gtv.nii", phantom.mask(), phantom.geometry)
    flags = ["--spokes", 26, "--prior-spokes", 130, "--contours", folder / "gtv.nii", "--contours-fit", "--view"]
    leave = LiveView.__exit__

    def look_and_leave(view, *error):
        last.update(setup=view.camera.setup(), picture=view.camera.picture(-1), state=view.feed.state(0))
        leave(view, *error)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(LiveView, "__exit__", look_and_leave)
        said = ksregnet("track", folder / "scan.h5", "--out", folder / "run", *flags)
    return SimpleNamespace(folder=folder / "run", said=said, last=last)


@pytest.fixture
def run(tracked, tmp_path):
    """A copy with no report."""
    return shutil.copytree(tracked.folder, tmp_path / "run", ignore=shutil.ignore_patterns("*.html", "*.gif"))


def words(folder):
    return " ".join(re.sub("<[^>]*>", " ", (folder / "report.html").read_text(encoding="utf-8")).split())


def rows(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def rewrite(path, changes):
    first = rows(path)[0]
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, first)
        writer.writeheader()
        writer.writerows(first | change for change in changes)


def amend(folder, outcome="complete", settings=(), **scan):
    record = json.loads((folder / "run.json").read_text())
    record["settings"].update(settings)
    (folder / "run.json").write_text(json.dumps(record | {"outcome": outcome, "scan": record["scan"] | scan}))


def test_the_live_view_gets_what_the_run_folder_got(tracked):
    track, last = rows(tracked.folder / "track.csv"), tracked.last
    assert re.match(r"Live view: http://127\.0\.0\.1:\d+/\w+/\n", tracked.said)
    assert [entry["beam"] for entry in last["state"]["entries"] if entry["frame"]] == [r["beam"] == "1" for r in track]
    (cut,) = last["picture"]["cuts"]
    assert last["picture"]["frame"] == int(track[-1]["frame"])
    assert len(set(b64decode(cut["undersampled"]["greys"]))) > 100
    assert cut["undersampled"] != cut["deformed"]
    down_mm = np.mean(cut["structures"][0][0], 0)[1] - np.mean(cut["gate"][0], 0)[1]
    assert down_mm == pytest.approx(last["setup"]["planned"][2] - float(track[-1]["z_mm"]), abs=3)
    assert down_mm > 6
    assert "Jane" not in repr(last) + words(tracked.folder)


def test_the_animation_shows_the_gate_and_the_beam_going_off(tracked):
    with Image.open(tracked.folder / "animation.gif") as gif:
        pictures = [np.asarray(picture.convert("RGB")).astype(int) for picture in ImageSequence.Iterator(gif)]

    def count(picture, colour):
        return int(np.count_nonzero(abs(picture - ImageColor.getrgb(colour)).max(-1) < 8))

    assert all(count(picture[30:], GATE_COLOUR) > 100 for picture in pictures)
    badges = ["on" * (count(one, ON) > 5000) + "held" * (count(one, HELD) > 5000) for one in pictures]
    assert (badges[3], badges[-1]) == ("on", "held")


def test_an_hour_of_known_motion_gives_its_known_figures_on_a_small_page(run):
    """Breaths of 4 s and 10 mm, with the beam on for 1 s of each; in a hundredth of the frames, the age is 600 ms."""
    times_s = np.arange(36_001) / 10
    z_mm, late = 5 * np.cos(np.pi * times_s / 2), np.arange(36_001) % 100 == 50
    still = {"x_mm": 1, "y_mm": 2, "trusted": 1}
    frames = enumerate(zip(times_s, z_mm, np.where(late, 600, 40), strict=True))
    rewrite(run / "track.csv", ({"frame": n, "time_s": t, "z_mm": z, "age_ms": ms} | still for n, (t, z, ms) in frames))
    reasons = ["", OUTSIDE, OUTSIDE, STALE]
    beam = (
        {"time_s": s, "beam": int(s % 4 == 0), "valid_ms": 1000, "hold_reason": reasons[s % 4]} for s in range(3601)
    )
    rewrite(run / "beam.csv", beam)
    centres = {"gtv": lambda times: np.stack(np.broadcast_arrays(1, 2.25, 5 * np.cos(np.pi * times / 2)), -1)}
    said = conclude(run, Truth(centres, lambda margin_mm, limit: lambda times: times % 4 > 0.8))
    assert "Beam on for 25% of the time (in-plane only)" in said
    assert "on for 100% of the time that it was inside, and 6.2% of the time that it was outside" in said
    for figure in (
        "Mean tracking error 0.25 mm",
        "Duty cycle 25 %",
        "Range of motion 10.0 mm",
        f"{OUTSIDE} 900 1800.00 s 2.00 s {STALE} 900 900.00 s 1.00 s",
        "oldest 600 ms; 360 frames over the 500 ms that AAPM TG-76 allows",
        "A minute from the middle",
    ):
        assert figure in words(run)
    assert (run / "report.html").stat().st_size < 3e6


def test_a_run_that_was_cut_off_gets_a_report_and_keeps_it(run):
    frames = len(rows(run / "track.csv"))
    for name, cut in {"track.csv": 60, "beam.csv": 30, "images.h5": 100_000}.items():
        (run / name).write_bytes((run / name).read_bytes()[:-cut])
    amend(run, "running")
    said = ksregnet("report", run)
    assert f"Tracked {frames - 1} frames" in said
    assert "The run was killed" in said
    assert "There is no animation" in words(run)
    assert "Duty cycle" in words(run)
    with pytest.raises(InputError, match="already holds a report"):
        ksregnet("report", run)
    rewrite(run / "track.csv", [])
    with pytest.raises(InputError, match="holds no frame"):
        ksregnet("report", run, "--overwrite")


def test_untrusted_frames_do_not_widen_the_range(run):
    places = [(1, 0), (1, 4), (0, 90), (1, 1)]
    frames = (
        {"frame": n, "time_s": n, "trusted": t, "z_mm": z, "reason": "a cough"} for n, (t, z) in enumerate(places)
    )
    rewrite(run / "track.csv", frames)
    said = conclude(run, page=False)
    assert "gtv: range of motion 4.0 mm head-foot." in said
    assert "1 frame untrusted: a cough." in said
    assert Run.read(run).score is None


@pytest.mark.parametrize(
    ("gated", "lead_in_s", "settings", "risks"),
    [
        (False, 1, {}, ["whole breath"]),
        (False, 1, {"contours_fit": False}, []),  # drawn on this prior
        (False, 1, {"planning_image": "sha256:0"}, []),
        (False, 18, {"contours_fit": False}, ["blurred"]),
        (True, 18, {}, []),
    ],
)
def test_the_summary_says_when_an_ungated_prior_matters(run, gated, lead_in_s, settings, risks):
    rewrite(run / "track.csv", ({"frame": n, "time_s": lead_in_s + (n + 0.5) / 10} for n in range(30, 34)))
    amend(run, settings=settings, prior_gated=gated)
    said = conclude(run, page=False)
    assert ("The prior shows the whole lead-in" in said) == bool(risks)
    assert re.findall("blurred|whole breath", said) == risks


def queue_behind_a_prior(run, prior_ms, frame_ms, late_frames="skip"):
    """300 frames, 40 ms apart, at a tracker that is busy for the first `prior_ms`. It stalls for 100 ms later on."""
    free_ms, frames = prior_ms, []
    for n in range(300):
        came_ms = 40 * (n + 1)
        free_ms = max(free_ms, came_ms) + frame_ms + 100 * (n == 200)
        waited_ms = free_ms - came_ms
        frames.append({"frame": n, "time_s": (came_ms - 20) / 1000, "compute_ms": waited_ms, "age_ms": waited_ms + 20})
    rewrite(run / "track.csv", frames)
    amend(run, late_frames=late_frames)


def test_frames_that_waited_for_the_prior_are_shown_apart_and_a_later_stall_is_not(run):
    queue_behind_a_prior(run, 600, 10)  # each frame gains 30 ms, so the 20th is the first to find the tracker free
    said = conclude(run)
    assert "10.0 ms at the median, 26.0 ms at p99" in said  # the stall delays four frames: to 110, 80, 50 and 20 ms
    assert "3 frames over the 500 ms" in said
    for text in (said, words(run)):
        assert "19 frames at the start waited for the prior, and took up to 570 ms" in text
    assert "oldest 590 ms" in words(run)


@pytest.mark.parametrize(
    ("prior_ms", "frame_ms", "late_frames", "waited"),
    [
        pytest.param(20, 10, "skip", 0, id="a quick prior"),
        pytest.param(600, 50, "skip", 16, id="a tracker that never catches up"),
        pytest.param(20_000, 10, "skip", 0, id="all frames came before the first position"),
        pytest.param(600, 10, "keep", 0, id="a file"),
    ],
)
def test_the_prior_excuses_no_other_latency(run, prior_ms, frame_ms, late_frames, waited):
    queue_behind_a_prior(run, prior_ms, frame_ms, late_frames)
    assert Run.read(run).waited == waited
