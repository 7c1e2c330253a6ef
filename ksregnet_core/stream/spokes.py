"""What the stream becomes: windows of clean spokes."""

import math
from dataclasses import dataclass

import numpy as np

from ksregnet_core.geometry import Geometry, Shape

DUE_S = 0.08  # after its last spoke, an urgent frame's position matters more than its last tenth of a millimetre


@dataclass(frozen=True)
class Timing:
    """When a window was measured, on the scan's clock (seconds since its first spoke), and when it got here."""

    frame: int | None  # from 0; None for the lead-in
    time_s: float  # the middle of the window
    end_s: float  # its last spoke
    arrived_s: float  # `time.monotonic()` as the last spoke came in
    lost: int = 0  # readouts missing from the window
    transit_s: float = 0.0  # how much longer than usual the last spoke took to get here
    readouts: int = 0  # in the window
    offline: bool = False  # read from a file, so that the wall clock says nothing about it
    replayed: bool = False  # it came faster than a scanner measures, so it is not happening now
    overtaken: bool = False  # much newer frames are waiting behind it, and the tracker is catching up
    urgent: bool = False  # frames that it holds up would be skipped

    @property
    def due_s(self) -> float:
        """The `time.monotonic()` from which registration should hurry."""
        return self.arrived_s + DUE_S if self.urgent else math.inf

    def compute_ms(self, now_s: float) -> float:
        return 1000 * (now_s - self.arrived_s)

    def age_ms(self, now_s: float) -> float:
        return self.compute_ms(now_s) + 1000 * (self.end_s - self.time_s + self.transit_s)

    def scan_time_s(self, now_s: float) -> float:
        """The scan's clock at the moment `now_s`. Offline it stands at the last spoke, however slow the machine."""
        return self.end_s if self.offline else self.time_s + self.age_ms(now_s) / 1000


@dataclass(frozen=True, eq=False)
class Spokes:
    """One window of whitened spokes, with their trajectory in cycles per voxel.

    Slices, in order of position: `kspace` (z, coil, spoke, sample), `trajectory` ([z,] spoke, sample, 2) and
    `times_s` (z, spoke).
    3D encoding: `kspace` (coil, spoke, sample), `trajectory` (spoke, sample, 3) and `times_s` (spoke,).
    """

    kspace: np.ndarray
    trajectory: np.ndarray
    times_s: np.ndarray
    timing: Timing
    geometry: Geometry  # of the image that the header asks for
    encoded_shape: Shape  # how many of its voxels the sampling covers without aliasing

    @property
    def is_lead_in(self) -> bool:
        return self.timing.frame is None
