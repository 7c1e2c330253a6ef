"""The pulse sequence: when each readout is measured, in which slice, and where in k-space."""

import math
from dataclasses import dataclass

import numpy as np

from ksregnet_core.encoding.trajectories import GOLDEN_ANGLE, golden_means, planar, readout
from ksregnet_core.errors import InputError
from ksregnet_core.geometry import Shape
from ksregnet_core.stream.counts import spoke_counts
from simulators.settings import ScanSettings

SLICE_TURN = 1.0  # radians from one slice's own angles to the next's: no multiple of it repeats a spoke


@dataclass(frozen=True)
class Readouts:
    """A run of readouts, in the order measured."""

    numbers: np.ndarray  # (readout,), from 0
    times_s: np.ndarray  # (readout,), from the first spoke
    spokes: np.ndarray  # (readout,): the count of earlier spokes in the same slice or partition
    planes: np.ndarray  # (readout,): the slice's z index or the partition's number; 0 in a koosh ball
    trajectory: np.ndarray  # (readout, sample, [kx, ky(, kz)]), cycles per voxel


class Sampler:
    """Radial sampling of a (z, y, x) grid: a lead-in, then whole frames, one readout each TR.

    Spoke counts that the settings leave open are those that the tracker expects of such a scan.
    """

    def __init__(self, shape: Shape, settings: ScanSettings) -> None:
        self.settings, self.volumetric = settings, settings.acquisition != "slices"
        if self.volumetric and shape[0] < 2:
            raise InputError(f"A {settings.acquisition} acquisition needs 2 slices or more, and there is 1.")
        self._ball = settings.acquisition == "koosh-ball"
        self.partitions = math.ceil(round(shape[0] * (1 + settings.slice_oversampling), 6))
        self.samples = round(max(shape[1:]) * settings.readout_oversampling)
        if self._ball:  # some spokes run along the diagonal of the slab, and must not alias there
            self.samples = max(self.samples, 2 * math.ceil(math.hypot(self.partitions, *shape[1:]) / 2))
        self.order = self._order()

        ball = shape if self._ball else None
        self.spokes, self.prior_spokes, _ = spoke_counts(settings.spokes, settings.prior_spokes, ball)
        self.lead_in_readouts, self.frame_readouts = self.prior_spokes * len(self.order), self.spokes * len(self.order)
        self.tr_s = settings.tr_ms / 1000
        self.frames = max(1, math.ceil(round(settings.duration / (self.frame_readouts * self.tr_s), 6)))

    def __len__(self) -> int:
        return self.lead_in_readouts + self.frames * self.frame_readouts

    @property
    def lead_in_s(self) -> float:
        return self.lead_in_readouts * self.tr_s

    @property
    def frame_times_s(self) -> np.ndarray:
        """The middle of each frame's window."""
        return (
            self.lead_in_s + (np.arange(self.frames) * self.frame_readouts + (self.frame_readouts - 1) / 2) * self.tr_s
        )

    def readouts(self, start: int, stop: int) -> Readouts:
        numbers = np.arange(start, stop)
        spokes, turns = self._loops(numbers)
        planes = self.order[turns]
        return Readouts(numbers, numbers * self.tr_s, spokes, planes, self._trajectory(spokes, planes))

    def _order(self) -> np.ndarray:
        """The slices or partitions, in the order measured. Partial Fourier leaves out the lowest partitions."""
        if self._ball:
            return np.zeros(1, int)
        planes = np.arange(
            self.partitions - math.ceil(self.partitions * self.settings.partial_fourier), self.partitions
        )
        orders = {"ascending": planes, "descending": planes[::-1], "interleaved": np.r_[planes[::2], planes[1::2]]}
        return orders[self.settings.slice_order]

    def _loops(self, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each readout's spoke and its place in `order`.

        Each plane in turn takes a burst of spokes. The lead-in's last burst is cut short, so that frames start afresh.
        """
        planes, burst = len(self.order), self.spokes if self.settings.slice_loop == "outside" else 1
        lead_in = numbers < self.lead_in_readouts
        sweep, within = np.divmod(np.where(lead_in, numbers, numbers - self.lead_in_readouts), burst * planes)
        first = sweep * burst + np.where(lead_in, 0, self.prior_spokes)
        turns, spokes = np.divmod(within, np.where(lead_in, np.minimum(burst, self.prior_spokes - first), burst))
        return first + spokes, turns

    def _trajectory(self, spokes: np.ndarray, planes: np.ndarray) -> np.ndarray:
        if self._ball:
            return golden_means(spokes, self.samples)
        turn = SLICE_TURN if self.settings.slice_angles == "own" else 0
        star = planar(spokes * GOLDEN_ANGLE + planes * turn, readout(self.samples))
        if not self.volumetric:
            return star
        kz = readout(self.partitions)[planes, None, None].astype(np.float32)
        return np.concatenate([star, np.broadcast_to(kz, (*star.shape[:2], 1))], -1)
