from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from gadgets.gate import Gate
from gadgets.messages import Pictures, Plan, Tracked
from ksregnet_core.formats.images import to_image
from ksregnet_core.gating.decision import CATCHING_UP, RECORDED
from ksregnet_core.gating.settings import GateSettings
from ksregnet_core.geometry import Geometry
from ksregnet_core.stream.spokes import Timing
from pipelines.hosts.backlog import Backlog
from pipelines.hosts.start_up import Queued
from pipelines.sinks import publisher
from tests.pipelines.hosts.test_live import chain_with
from tests.support.decided_frames import decided
from tests.support.labelled_scans import accumulate, readouts


@pytest.mark.parametrize(
    ("arrivals_s", "skipped"),
    [([0.1, 0.2, 0.3, 0.4], 0), ([1, 2, 3, 4], 3), ([0.5, 1.5, 2.5, 3.5], 3)],
    ids=["a replayed file", "a scanner", "a scanner whose first half second came at once"],
)
def test_only_a_scan_at_the_scanners_pace_skips_frames(monkeypatch, arrivals_s, skipped):
    clock, chain, (spokes, *_) = SimpleNamespace(monotonic=lambda: 0), chain_with(None), accumulate(readouts(16))
    monkeypatch.setattr("pipelines.hosts.backlog.time", clock)
    backlog = Backlog(chain, by_pace=True)
    for frame, arrival_s in enumerate(arrivals_s):
        clock.monotonic = lambda now_s=arrival_s: now_s
        backlog.put(replace(spokes, timing=Timing(frame, frame + 0.5, frame + 1, arrival_s)))
    assert chain.facts()["frames_skipped"] == skipped


@pytest.mark.parametrize("late_frames", [None, "skip", "keep"])
@pytest.mark.parametrize(("arrival_s", "reason"), [(0.1, RECORDED), (1, "")])
def test_a_replay_is_published_as_hold(monkeypatch, late_frames, arrival_s, reason):
    clock, (spokes, *_), frame = SimpleNamespace(monotonic=lambda: 0), accumulate(readouts(16)), decided()
    monkeypatch.setattr("pipelines.hosts.backlog.time", clock)
    backlog = Backlog(chain_with(late_frames), by_pace=not late_frames)
    clock.monotonic = lambda: arrival_s
    backlog.put(replace(spokes, timing=frame.timing))
    assert publisher._reason(replace(frame, timing=backlog.get().timing), frame.timing.arrived_s) == reason


@pytest.mark.parametrize(("end_s", "replayed"), [(9, False), (30, True)])
def test_the_queue_of_a_node_that_was_starting_is_no_replay(end_s, replayed):
    queued, (spokes, *_) = Queued(SimpleNamespace(launched_s=0, caught_up_s=8)), accumulate(readouts(16))
    (message,) = queued.process(replace(spokes, timing=Timing(0, end_s, end_s, 10, replayed=True)))
    assert message.timing.replayed == replayed


@pytest.mark.parametrize(
    ("mark", "reason"), [({}, ""), ({"replayed": True}, RECORDED), ({"overtaken": True}, CATCHING_UP)]
)
def test_the_images_hold_whenever_the_published_decision_does(mark, reason):
    gate, grid, mask = Gate(GateSettings()), Geometry((1, 20, 20), (5, 2, 2)), np.zeros((1, 20, 20), bool)
    mask[0, 7:14, 7:14] = True
    list(gate.process(Plan(grid, {"gtv": mask}, {"gtv": ""})))
    for frame in range(4):
        timing = Timing(frame, 0.04 * frame, 0.04 * frame + 0.02, 0, offline=True, **mark)
        (tracked,) = gate.process(Tracked(timing, {"gtv": np.zeros(3)}, 1, True, ""))
    (pictures,) = gate.process(Pictures(lambda: [to_image(mask, grid, meta={"frame": 3})]))
    assert publisher._reason(replace(tracked, timing=replace(timing, offline=False)), 0) == reason
    assert tracked.verdict.reason == reason
    assert pictures.render()[0].meta["ImageComments"].startswith("BEAM HOLD" if reason else "BEAM ON")
