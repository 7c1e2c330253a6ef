"""Whether readouts went missing, or came twice."""

from collections import deque

from ksregnet_core.stream.clock import FEWEST_STEPS, TICKS_A_DAY

WAVEFORMS_KEPT = 64
READOUTS_A_TICK = 4  # at most
SHORT_COUNTER = 2**16  # Philips counts readouts in 16 bits
LONGEST_WRAPPED_GAP = 1024


class ScanCounter:
    """Follows `scan_counter`. A counter that is 0, stands still, restarts, or outruns the clock tells of no loss."""

    def __init__(self) -> None:
        self._counter: int | None = None
        self._stamp = 0
        self._counting = False
        self._excused: deque[int] = deque(maxlen=WAVEFORMS_KEPT)
        self._paces: list[int] = []  # the fewest ticks seen from one readout to the next

    def excuse(self, counter: int) -> None:
        """No readout need have this number: some scanners count waveforms in with their readouts."""
        self._excused.append(counter)

    def forget_pace(self) -> None:
        """The spokes begin, and noise scans had a pace of their own."""
        self._paces = []

    def is_repeat(self, counter: int, stamp: int) -> bool:
        """Whether this readout has come before, or was given up for lost."""
        if self._counter is None or not self._counting or not counter:
            return False
        reach = READOUTS_A_TICK if stamp == self._stamp else 2**15  # with no clock, a long way back is a restart
        return 0 <= self._counter - counter < reach and 0 <= self._stamp - stamp < TICKS_A_DAY // 2

    def advance(self, counter: int, stamp: int) -> int:
        """The number of readouts that are missing just before this one."""
        last, ticks = self._counter, stamp - self._stamp
        if not counter and last != SHORT_COUNTER - 1:
            return 0
        self._counter, self._stamp = counter, stamp
        if last is None:
            return 0
        self._counting |= counter > last
        if counter < last < SHORT_COUNTER and counter + SHORT_COUNTER - last <= LONGEST_WRAPPED_GAP:
            counter += SHORT_COUNTER
        if counter == last + 1 and ticks >= 0:
            self._paces = sorted([*self._paces, ticks])[:FEWEST_STEPS]
        gap = range(last + 1, counter)
        if not gap:
            return 0
        lost = len(gap) - sum(excused in gap for excused in set(self._excused))
        if len(self._paces) == FEWEST_STEPS and self._paces[0] and ticks >= 0:  # no more than there was time for
            lost = min(lost, max((ticks + 1) // self._paces[0] - 1, 0))
        return lost
