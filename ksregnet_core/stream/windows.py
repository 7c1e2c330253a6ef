"""Where the lead-in ends and each frame begins.

Windows are stretches of the stream, counted in readouts with the lost ones included, so a loss never shifts what
follows it. A frame holds each lane's latest spokes: in place of a lost one stands the one before the window.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ksregnet_core.stream.buffer import SpokeBuffer

MOST_LOST = 0.25  # a frame that lost more of its spokes is dropped; a lead-in that did goes on for longer
OLDEST_PASSES = 3  # a frame is dropped if one of its spokes is older than so many windows, or passes over the lanes


@dataclass(frozen=True)
class Window:
    """The first `depth` spokes of each lane in `buffer`. Read them before adding another."""

    buffer: SpokeBuffer
    depth: int
    frame: int | None  # None for the lead-in
    lost: int


def _finite(*arrays: np.ndarray) -> bool:
    return all(np.isfinite(array).all() for array in arrays)


class Windows:
    """Fills `lead_in`, or as much of it as `prior_seconds` takes, then yields `recent` every `stride` spokes a lane.

    A `lead_in` with no room stands for a saved prior: frames start at once.
    """

    def __init__(self, lead_in: SpokeBuffer, recent: SpokeBuffer, stride: int, prior_seconds: float | None) -> None:
        self.lead_in: SpokeBuffer | None = lead_in if lead_in.depth else None
        self.prior_spokes, self._prior_seconds = lead_in.depth, prior_seconds
        self.place = self.frames = self.dropped = self.left_over = 0
        self._recent, self._lanes = recent, len(recent.counts)
        self._length, self._stride = self._lanes * recent.depth, self._lanes * stride
        self._end = self._length  # the place at which the next frame is complete
        self._gaps: deque[range] = deque()
        self._lane, self._run, self._last_run = 0, 0, 1  # a run: readouts in a row of one lane

    def skip(self, count: int) -> Iterator[Window]:
        """`count` readouts were lost."""
        self._gaps.append(range(self.place, self.place + count))
        self.place += count
        yield from self._complete()

    def add(self, lane: int, data: np.ndarray, trajectory: np.ndarray, time_s: float) -> Iterator[Window]:
        run_ends = lane != self._lane or self._lanes == 1
        if run_ends:
            self._lane, self._run, self._last_run = lane, 0, self._run
        self._run += 1
        if run_ends and self.lead_in and self._prior_seconds and time_s >= self._prior_seconds:
            self.prior_spokes, self._prior_seconds = max(self.lead_in.counts), None  # finish this pass over the lanes
            yield from self._complete()
        if self.lead_in and self.lead_in.counts[lane] < self.prior_spokes and _finite(data, trajectory):
            self.lead_in.put(lane, data, trajectory, time_s, self.place)
        self._recent.put(lane, data, trajectory, time_s, self.place)
        self.place += 1
        self.left_over += 1
        yield from self._complete()

    def _complete(self) -> Iterator[Window]:
        if self.lead_in and self.place >= self._lanes * self.prior_spokes:
            yield from self._end_lead_in(self.lead_in)
        if not self.lead_in and self.place >= self._end:
            yield from self._end_frames()

    def _end_lead_in(self, lead_in: SpokeBuffer) -> Iterator[Window]:
        depth = min(lead_in.counts)
        if depth >= (1 - MOST_LOST) * self.prior_spokes:
            self.lead_in, self.left_over = None, 0
            self._end = max(self._lanes * self.prior_spokes, int(self._recent.places.max()) + 1) + self._length
            yield Window(lead_in, depth, None, self._lost(0, self.place))

    def _end_frames(self) -> Iterator[Window]:
        """More than one frame ends at once only in a gap, and then all but the first have no spoke of their own."""
        frame, ended = self.frames + self.dropped, (self.place - self._end) // self._stride + 1
        lost = self._lost(self._end - self._length, self._end)
        reach = OLDEST_PASSES * max(self._length, self._lanes * self._last_run)
        usable = lost <= MOST_LOST * self._length and bool(self._recent.places.min() >= self._end - reach)
        self.frames, self.dropped, self.left_over = self.frames + usable, self.dropped + ended - usable, 0
        self._end += ended * self._stride
        if usable:
            yield Window(self._recent, self._recent.depth, frame, lost)

    def _lost(self, start: int, stop: int) -> int:
        while self._gaps and self._gaps[0].stop <= start:
            self._gaps.popleft()
        return sum(max(min(gap.stop, stop) - max(gap.start, start), 0) for gap in self._gaps)
