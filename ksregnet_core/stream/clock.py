"""When each readout was measured, and whether any went missing."""

from collections import deque

from ksregnet_core.errors import InputError
from ksregnet_core.formats.messages import TICK_S

TICKS_A_DAY = 34_560_000  # scanners count from midnight
WAVEFORMS_KEPT = 64


class Clock:
    """Seconds since the first spoke: from time stamps, or from the TR for as long as the stamps stand still."""

    def __init__(self, tr_ms: float | None) -> None:
        self.tr_s = (tr_ms or 0) / 1000
        self._stamp: int | None = None
        self._ticks = 0

    def read(self, stamp: int, readouts_before: int) -> float:
        if self._stamp is not None:
            period = TICKS_A_DAY if max(stamp, self._stamp) < TICKS_A_DAY else 2**32
            self._ticks += (stamp - self._stamp + period // 2) % period - period // 2
        self._stamp = stamp
        return self._ticks * TICK_S if self._ticks else readouts_before * self.tr_s

    def check_running(self) -> None:
        if not self._ticks and not self.tr_s:
            raise InputError("the scan has neither time stamps nor a TR in its header: give the setting tr_ms")


class Sequence:
    """Follows `scan_counter`. A counter that is 0, stands still, or restarts as time goes on, tells of no loss."""

    def __init__(self) -> None:
        self._counter: int | None = None
        self._stamp = 0
        self._counting = False
        self._excused: deque[int] = deque(maxlen=WAVEFORMS_KEPT)

    def excuse(self, counter: int) -> None:
        """No readout need have this number: some scanners count waveforms in with their readouts."""
        self._excused.append(counter)

    def is_repeat(self, counter: int, stamp: int) -> bool:
        """Whether this readout has come before, or was given up for lost."""
        if self._counter is None or not self._counting or not counter:
            return False
        return 0 <= self._counter - counter < 2**15 and 0 <= self._stamp - stamp < TICKS_A_DAY // 2

    def advance(self, counter: int, stamp: int) -> int:
        """The number of readouts that are missing just before this one."""
        if not counter:
            return 0
        last = self._counter or counter
        self._counting |= counter > last
        self._counter, self._stamp = counter, stamp
        gap = range(last + 1, counter)
        return len(gap) - sum(excused in gap for excused in set(self._excused)) if gap else 0
