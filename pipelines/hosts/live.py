"""Feed a chain from a source that does not wait.

The first gadget runs on an intake thread, so each readout is dealt with, and each window timed, as it arrives. The
other gadgets take windows from a `Backlog`.
"""

import math
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace

from ksregnet_core.formats.messages import Close
from ksregnet_core.stream.spokes import Spokes
from pipelines.chain import Chain, Sink, flow
from pipelines.collector import hide_libraries
from pipelines.hosts.backlog import Backlog

CLOCK_DRIFT = 1e-4  # how much faster our clock may run than the scanner's


def feed_live(receive: Callable[[], Sequence[object]], chain: Chain, sink: Sink, replays: bool = False) -> None:
    """Run the scan to its `Close`. `receive` gives the waiting messages, and returns soon if there are none.

    With `replays`, the source may be a client that sends a file flat out. Unless `late_frames` is set, that loses none.
    """
    hide_libraries()
    backlog = Backlog(chain, replays and not chain.pipeline.settings.late_frames)
    intake = threading.Thread(target=_take_in, args=(receive, chain, backlog), name="intake", daemon=True)
    intake.start()
    try:
        while _pass_on(backlog.get(), chain, sink):
            pass
    finally:
        backlog.abandon()
        intake.join()


def _pass_on(message: object, chain: Chain, sink: Sink) -> bool:
    for output in flow(chain.gadgets[1:], message):
        sink(output)
    return not isinstance(message, Close)


def _take_in(receive: Callable[[], Sequence[object]], chain: Chain, backlog: Backlog) -> None:
    transit = Transit()
    try:
        while not backlog.abandoned:
            for message in receive():
                for output in chain.gadgets[0].process(message):
                    backlog.put(transit.timed(output) if isinstance(output, Spokes) else output)
                    del output  # it may be the lead-in
                if isinstance(message, Close):
                    return
    except Exception as error:
        backlog.fail(error)


class Transit:
    """Finds time spent in queues before this process, by comparing arrivals with the scanner's own clock."""

    def __init__(self) -> None:
        self._least_lag_s = math.inf

    def timed(self, spokes: Spokes) -> Spokes:
        lag_s = spokes.timing.arrived_s - spokes.timing.end_s * (1 + CLOCK_DRIFT)
        self._least_lag_s = min(self._least_lag_s, lag_s)
        transit_s = max(lag_s - self._least_lag_s, spokes.timing.transit_s)  # an earlier node may know of more
        return replace(spokes, timing=replace(spokes.timing, transit_s=transit_s))
