"""When each readout was measured, and whether any went missing."""

from ksregnet_core.errors import InputError
from ksregnet_core.formats.messages import TICK_S

TICKS_A_DAY = 34_560_000  # scanners count from midnight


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
    """Follows `scan_counter`. A counter that stands still, or restarts as time goes on, tells of no loss."""

    def __init__(self) -> None:
        self._counter: int | None = None
        self._stamp = 0
        self._counting = False

    def is_repeat(self, counter: int, stamp: int) -> bool:
        """Whether this readout has come before, or was given up for lost."""
        if self._counter is None or not self._counting:
            return False
        return 0 <= self._counter - counter < 2**15 and 0 <= self._stamp - stamp < TICKS_A_DAY // 2

    def advance(self, counter: int, stamp: int) -> int:
        """The number of readouts that are missing just before this one."""
        step = 1 if self._counter is None else counter - self._counter
        self._counting |= self._counter is not None and step > 0
        self._counter, self._stamp = counter, stamp
        return max(step - 1, 0)
