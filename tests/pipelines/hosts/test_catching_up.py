from dataclasses import replace
from types import SimpleNamespace

import pytest

from ksregnet_core.stream.spokes import Timing
from pipelines.hosts.backlog import Backlog
from tests.pipelines.hosts.test_live import chain_with
from tests.support.labelled_scans import accumulate, readouts


def tracked(monkeypatch, step_s, taken_s, prior_s, frames=200, late_frames=None):
    """On a clock of our own: each frame that is tracked, how long it had waited, and whether it was overtaken."""
    clock, chain, (spokes, *_) = SimpleNamespace(monotonic=lambda: 0), chain_with(late_frames), accumulate(readouts(16))
    monkeypatch.setattr("pipelines.hosts.backlog.time", clock)
    backlog, found, now_s, arrived = Backlog(chain), [], prior_s, 0
    while True:
        now_s = max(now_s, (found[-1][0] + 2 if found else 1) * step_s + 1e-9)
        while arrived < frames and (end_s := (arrived + 1) * step_s) <= now_s:
            clock.monotonic = lambda at_s=end_s: at_s
            backlog.put(replace(spokes, timing=Timing(arrived, end_s, end_s, end_s)))
            arrived += 1
        clock.monotonic = lambda at_s=now_s: at_s
        timing = backlog.get().timing
        found.append((timing.frame, now_s - timing.end_s, timing.overtaken))
        if timing.frame == frames - 1:
            break
        now_s += taken_s
    assert timing.urgent == (late_frames != "keep")
    assert len(found) + chain.facts()["frames_skipped"] == frames
    return found


def test_a_fast_tracker_loses_no_frame_to_the_prior_and_holds_until_it_is_near(monkeypatch):
    found = tracked(monkeypatch, step_s=0.014, taken_s=0.008, prior_s=0.4)
    assert [frame for frame, *_ in found] == list(range(200))
    assert all(overtaken for _, waited_s, overtaken in found if waited_s > 0.12)
    assert not any(overtaken for _, waited_s, overtaken in found if waited_s < 0.1)
    assert found[0][1] > 0.38
    assert max(waited_s for _, waited_s, _ in found[70:]) < 0.001


@pytest.mark.parametrize("taken_s", [0.0135, 0.02, 0.2])
def test_a_slow_tracker_soon_gives_up_and_stays_on_the_newest_frame(monkeypatch, taken_s):
    found = tracked(monkeypatch, step_s=0.014, taken_s=taken_s, prior_s=0.4, frames=400)
    assert max(waited_s for _, waited_s, _ in found[6:-1]) < 0.03
    assert not any(overtaken for *_, overtaken in found[6:])


def test_a_tracker_that_only_just_keeps_up_works_off_a_short_wait(monkeypatch):
    found = tracked(monkeypatch, step_s=0.014, taken_s=0.013, prior_s=0.08)
    assert [frame for frame, *_ in found] == list(range(200))
    assert not any(overtaken for *_, overtaken in found)


def test_a_volume_goes_straight_to_the_newest_frame(monkeypatch):
    first, *_ = tracked(monkeypatch, step_s=0.58, taken_s=0.2, prior_s=1.3, frames=9)
    assert first == (1, pytest.approx(0.14), False)


@pytest.mark.parametrize("step_s", [0.003, 0.014, 0.05])
def test_a_long_wait_neither_holds_the_scanner_back_nor_is_worked_off(monkeypatch, step_s):
    first, *_ = tracked(monkeypatch, step_s, taken_s=0.001, prior_s=3, frames=1200)
    assert first[1] < 1.1


def test_keeping_every_frame_marks_none(monkeypatch):
    found = tracked(monkeypatch, step_s=0.014, taken_s=0.008, prior_s=0.4, late_frames="keep")
    assert not any(overtaken for *_, overtaken in found)
