from dataclasses import replace
from types import SimpleNamespace

import pytest

from ksregnet_core.stream.spokes import Timing
from pipelines.hosts import live
from tests.labelled_scans import accumulate, readouts
from tests.pipelines.test_live import chain_with


@pytest.mark.parametrize(
    ("arrivals_s", "skipped"),
    [([0.1, 0.2, 0.3, 0.4], 0), ([1, 2, 3, 4], 3), ([0.5, 1.5, 2.5, 3.5], 3)],
    ids=["a replayed file", "a scanner", "a scanner whose first half second came at once"],
)
def test_only_a_scan_at_the_scanners_pace_skips_frames(monkeypatch, arrivals_s, skipped):
    clock, chain, (spokes, *_) = SimpleNamespace(monotonic=lambda: 0), chain_with(None), accumulate(readouts(16))
    monkeypatch.setattr(live, "time", clock)
    backlog = live.Backlog(chain, by_pace=True)
    for frame, arrival_s in enumerate(arrivals_s):
        clock.monotonic = lambda now_s=arrival_s: now_s
        backlog.put(replace(spokes, timing=Timing(frame, frame + 0.5, frame + 1, arrival_s)))
    assert chain.facts()["frames_skipped"] == skipped
