"""When each readout was measured."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Self

from ksregnet_core.errors import ScanError
from ksregnet_core.formats.header import ScanHeader
from ksregnet_core.formats.messages import TICK_S

DAY_S = 86_400  # scanners count from midnight
TICKS_A_DAY = round(DAY_S / TICK_S)
TICKS_S = (TICK_S, 1e-3, 1e-4, 1e-6)  # MRD leaves the unit open: Siemens' comes first, and MRD's own example next
SHORTEST_TR_S = 2.5e-4
TR_TOLERANCE = 0.03
FEWEST_STEPS = 7  # between time stamps, that tell their unit


class Clock:
    """Seconds since the first spoke: from time stamps, or from the TR for as long as the stamps stand still.

    With a `tick_s` of 0 the stamps are not read.
    """

    def __init__(self, tr_ms: float | None, tick_s: float = TICK_S) -> None:
        tr_s = (tr_ms or 0) / 1000
        self.tr_s, self.tick_s = tr_s if tr_s >= SHORTEST_TR_S else 0, tick_s
        self._stamp: int | None = None
        self._ticks = 0

    @classmethod
    def of(cls, header: ScanHeader, stamps: Sequence[int], tr_ms: float | None = None) -> Self:
        """The clock of a scan whose first spokes have these `stamps`. They count 2.5 ms unless the TR shows otherwise.

        Stamps that move slower than any scanner measures are not the scanner's: GE's converter writes its own time.
        """
        tr_ms, steps = tr_ms or header.tr_ms, [abs(_ticks_between(*pair, TICK_S)) for pair in pairwise(stamps)]
        if len(steps) < FEWEST_STEPS:
            return cls(tr_ms)
        steps.remove(max(steps))  # a pause, a loss or midnight
        ticks = sum(steps) / len(steps)
        if ticks * TICK_S < SHORTEST_TR_S:
            return cls(tr_ms, 0)
        periods_s = [ms / 1000 for ms in (tr_ms, header.echo_spacing_ms) if ms]
        slack = TR_TOLERANCE * ticks + 2 / len(steps)
        fitting = (tick_s for tick_s in TICKS_S for period_s in periods_s if abs(period_s / tick_s - ticks) <= slack)
        return cls(tr_ms, next(fitting, TICK_S))

    def read(self, stamp: int, readouts_before: int) -> float:
        if self._stamp is not None and self.tick_s:
            self._ticks += _ticks_between(self._stamp, stamp, self.tick_s)
        self._stamp = stamp
        return self._ticks * self.tick_s if self._ticks else readouts_before * self.tr_s

    def check_running(self) -> None:
        if not self._ticks and not self.tr_s:
            raise ScanError("the scan has neither time stamps nor a TR in its header: give the setting tr_ms")


def _ticks_between(before: int, after: int, tick_s: float) -> int:
    """The short way round, over midnight or the end of 32 bits."""
    day = round(DAY_S / tick_s)
    period = day if max(before, after) < day < 2**32 else 2**32
    return (after - before + period // 2) % period - period // 2
