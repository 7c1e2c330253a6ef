"""Whether frames that wait are worked off or skipped."""

import statistics
from collections import deque
from collections.abc import Sequence

from ksregnet_core.stream.spokes import Timing

LONGEST_STEP_S = 0.1  # from frame to frame: a slower scan's late frame would delay the newest by too much
MOST_BEHIND_S = 1.0
HELD_BEHIND_S = 0.1  # further behind the newest frame than this, the beam holds
BUSIEST = 0.85  # of the time from frame to frame: a tracker that needs more would hold too long while it caught up
FEWEST_TIMED, MOST_TIMED = 5, 15  # frames. The first start cold, and say little.


class CatchingUp:
    """A tracker that is faster than the scanner loses no frame to the prior, or to a pause."""

    def __init__(self) -> None:
        self._taken_s: deque[float] = deque(maxlen=MOST_TIMED)

    def tracked(self, seconds: float) -> None:
        """A frame took so long."""
        self._taken_s.append(seconds)

    def is_worthwhile(self, waiting: Sequence[Timing]) -> bool:
        """For two or more frames, oldest first."""
        behind_s = waiting[-1].end_s - waiting[0].end_s
        step_s = behind_s / (len(waiting) - 1)
        allowed_s = step_s * (BUSIEST if behind_s > HELD_BEHIND_S else 1)
        fast = len(self._taken_s) < FEWEST_TIMED or statistics.median(self._taken_s) <= allowed_s
        return fast and step_s <= LONGEST_STEP_S and behind_s <= MOST_BEHIND_S
