"""A scan's first spokes, held back until they have shown which slices or partitions it has.

Headers leave their `encodingLimits` out, give a count for a maximum, or describe a scan that was cut down since.
"""

from collections import Counter
from itertools import pairwise

from ksregnet_core import limits
from ksregnet_core.formats.header import ScanHeader
from ksregnet_core.formats.messages import Acquisition
from ksregnet_core.settings import AccumulatorSettings
from ksregnet_core.stream import shapes
from ksregnet_core.stream.buffer import check_room
from ksregnet_core.stream.counts import spoke_counts
from ksregnet_core.stream.layout import declared_lanes

EVIDENCE = 32  # spokes of a lane that show its trajectory and its clock
FEWEST_GAPS = 7  # equal ones in a row are a habit of the counter, and no loss


class Census:
    """A lane is a slice, a partition or a whole koosh ball. If the header is right, no window waits for this."""

    def __init__(self, settings: AccumulatorSettings, header: ScanHeader, has_lead_in: bool) -> None:
        self.spokes: list[Acquisition] = []
        self.gaps: list[int] = []  # the readouts that were lost before each
        self._header, self._declared = header, declared_lanes(header)
        self._lanes: Counter[tuple[float | None, ...]] = Counter()
        frame, lead_in, _ = spoke_counts(settings.spokes, settings.prior_spokes, None)
        self._first_window = lead_in if has_lead_in else frame
        self._soonest = self._evidence = min(self._first_window, EVIDENCE)
        self._latest = max(self._first_window, frame) + 1  # no lane gets so far before all the others have begun
        if not self._declared:
            self._soonest = max(self._soonest, frame + 1)
        if header.trajectory == "cartesian" and settings.angles:  # a few Cartesian lines can look like spokes
            self._soonest = max(self._soonest, self._first_window)
        self._bytes = 0

    def add(self, spoke: Acquisition, lost: int) -> bool:
        """Hold a spoke, and tell whether enough are held."""
        if not self.spokes:
            check_room((self._declared or 1) * self._first_window, spoke.data.shape)
        self.spokes.append(spoke)
        self.gaps.append(lost)
        self._bytes += spoke.data.nbytes + spoke.trajectory.nbytes
        idx, volume = spoke.head.idx, self._header.recon.shape[0] > 1
        lane = idx.slice, idx.kspace_encode_step_2, shapes.stored_kz(spoke) if volume else None
        self._lanes[lane] += 1
        if volume and len(self.spokes) == self._evidence and shapes.is_ball(shapes.stored_trajectories(self.spokes)):
            return True
        enough = self._soonest if len(self._lanes) >= self._declared else self._latest
        full = len(self._lanes) > limits.SIDE.most or self._bytes > limits.SPOKE_BYTES.most // 2
        return self._lanes[lane] >= enough or full

    def usual_gap(self) -> int:
        """How many numbers `scan_counter` skips before every spoke, as it does once other echoes are taken out."""
        lines = [spoke.head.idx.kspace_encode_step_1 for spoke in self.spokes]
        steps = [after - before for before, after in pairwise(lines)]
        return min(self.gaps[1:]) if len(steps) >= FEWEST_GAPS and any(step in (0, 1) for step in steps) else 0
