import threading
from dataclasses import replace

import pytest

from gadgets.spoke_accumulator import SpokeAccumulator
from ksregnet_core.errors import InputError
from ksregnet_core.formats.header import header_xml
from ksregnet_core.formats.messages import Close, Header
from ksregnet_core.settings import AccumulatorSettings, ChainSettings
from ksregnet_core.stream.spokes import Spokes, Timing
from pipelines.chain import Chain
from pipelines.hosts import catching_up, live
from pipelines.loader import Pipeline
from tests.support.labelled_scans import accumulate, header, readouts

SCAN = [Header(header_xml(header())), *readouts(12 + 4 * 10), Close()]


def chain_with(late_frames):
    stages = ((SpokeAccumulator, AccumulatorSettings(spokes=4, prior_spokes=12)),)
    return Chain(Pipeline("test", ChainSettings(late_frames=late_frames), stages))


def frames_of(messages):
    return [message.timing.frame for message in messages if isinstance(message, Spokes)]


@pytest.mark.parametrize(("late_frames", "frames"), [(None, [9]), ("keep", list(range(10)))])
def test_a_tracker_that_falls_far_behind(monkeypatch, late_frames, frames):
    monkeypatch.setattr(catching_up, "MOST_BEHIND_S", 0)
    chain, seen, all_in = chain_with(late_frames), [], threading.Event()
    batches = [SCAN[:-1], SCAN[-1:]]

    def receive():
        if len(batches) == 1:
            all_in.set()
        return batches.pop(0)

    live.feed_live(receive, chain, lambda message: all_in.wait(10) and seen.append(message))
    assert frames_of(seen) == [None, *frames]
    assert chain.facts()["frames_skipped"] == 10 - len(frames)


def test_a_full_backlog_holds_the_source_back_and_loses_nothing(monkeypatch):
    monkeypatch.setattr("pipelines.hosts.backlog.BACKLOG_BYTES", 1)
    chain, waiting, ahead = chain_with("keep"), list(SCAN), {}

    def sink(message):
        for frame in frames_of([message]):
            ahead[frame] = chain.facts()["frames_measured"] - (frame or 0)

    live.feed_live(lambda: [waiting.pop(0)], chain, sink)
    assert list(ahead) == [None, *range(10)]
    assert max(ahead.values()) <= 3


def test_a_failure_on_either_thread_ends_both():
    def fail(*_):
        raise InputError("broken")

    batches = iter([SCAN[:30]])
    for receive, sink in ((fail, print), (lambda: next(batches, []), fail)):
        with pytest.raises(InputError, match="broken"):
            live.feed_live(receive, chain_with("keep"), sink)
        assert "intake" not in [thread.name for thread in threading.enumerate()]


def test_age_counts_the_window_the_queue_and_a_late_arrival():
    transit, (lead_in, *_) = live.Transit(), accumulate(readouts(16))
    transit.timed(replace(lead_in, timing=Timing(0, 0.9, 1.0, arrived_s=501.0)))
    late = transit.timed(replace(lead_in, timing=Timing(1, 1.1, 1.2, arrived_s=501.5))).timing
    assert late.compute_ms(501.55) == pytest.approx(50)
    assert late.age_ms(501.55) == pytest.approx(100 + 300 + 50, abs=0.1)
