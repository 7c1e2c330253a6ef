"""One form for the lead-in of every acquisition: groups of spokes that share a centre of k-space."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np

from ksregnet_core.encoding.trajectories import is_volumetric, partitions
from ksregnet_core.errors import InputError
from ksregnet_core.parallel import allowed_threads, in_threads

FEWEST_SAMPLES = 8
MOST_THREADS = 8


@dataclass(frozen=True, eq=False)
class Star:
    """The spokes of one slice, of one partition, or of a whole koosh ball."""

    received: np.ndarray  # (coil, spoke, sample)
    trajectory: np.ndarray  # (spoke, sample, [kx, ky]); with kz for a koosh ball only
    times_s: np.ndarray  # (spoke,)
    mixing: np.ndarray | None = None  # (virtual, coil)
    rows: np.ndarray | None = None  # (spoke,): where in `received` the spokes are, if it holds others too

    @property
    def kspace(self) -> np.ndarray:
        """(virtual, spoke, sample), made anew each time: most of a gated lead-in is never needed, so choose first."""
        own = self.received if self.rows is None else self.received[np.ix_(np.arange(len(self.received)), self.rows)]
        return own if self.mixing is None else mix_coils(self.mixing, own)

    @property
    def coils(self) -> int:
        return len(self.received if self.mixing is None else self.mixing)

    @property
    def steps(self) -> np.ndarray:
        """(spoke, axis): from one sample to the next."""
        return (self.trajectory[:, -1] - self.trajectory[:, 0]).astype(float) / (self.trajectory.shape[1] - 1)

    @property
    def directions(self) -> np.ndarray:
        """(spoke, axis), of unit length."""
        steps = self.steps
        return steps / np.linalg.norm(steps, axis=1, keepdims=True)

    @property
    def centres(self) -> np.ndarray:
        """(spoke,): the fractional sample at which each spoke comes nearest to k = 0."""
        steps = self.steps
        return -np.sum(self.trajectory[:, 0] * steps, 1) / np.sum(steps**2, 1)

    def mixed(self) -> "Star":
        """Once and for all."""
        return Star(self.kspace, self.trajectory, self.times_s)

    def spokes(self, which: np.ndarray | slice) -> "Star":
        """No samples are copied."""
        chosen = replace(self, trajectory=self.trajectory[which], times_s=self.times_s[which])
        if self.rows is None and isinstance(which, slice):
            return replace(chosen, received=self.received[:, which])
        return replace(chosen, rows=(np.arange(len(self.times_s)) if self.rows is None else self.rows)[which])

    def samples(self, which: slice) -> "Star":
        return replace(self, received=self.received[..., which], trajectory=self.trajectory[:, which])

    def first_coils(self, count: int) -> "Star":
        """Of virtual coils, these are the strongest."""
        if self.mixing is None:
            return replace(self, received=self.received[:count])
        return replace(self, mixing=self.mixing[:count])


@dataclass(frozen=True, eq=False)
class LeadIn:
    stars: list[Star]
    kz: np.ndarray | None = None  # of each star of a stack-of-stars, ascending

    @property
    def axes(self) -> int:
        """How many axes the spokes run along: 3 for a koosh ball, else 2."""
        return self.stars[0].trajectory.shape[-1]

    @property
    def is_sliced(self) -> bool:
        """Whether each star is a slice of the image."""
        return self.axes == 2 and self.kz is None

    def each(self, change: Callable[[Star], Star]) -> "LeadIn":
        return replace(self, stars=list(in_threads(change, self.stars, threads())))

    def first_coils(self, count: int) -> "LeadIn":
        return replace(self, stars=[star.first_coils(count) for star in self.stars])

    def spokes(self, chosen: Iterable[np.ndarray]) -> "LeadIn":
        """Keep the `chosen` spokes of each star."""
        return replace(self, stars=[star.spokes(which) for star, which in zip(self.stars, chosen, strict=True)])


def threads() -> int:
    """How many work on the prior. No result depends on it."""
    return min(allowed_threads(), MOST_THREADS)


def mix_coils(matrix: np.ndarray, kspace: np.ndarray) -> np.ndarray:
    """Apply a (virtual, coil) matrix to (..., coil, spoke, sample)."""
    flat = kspace.astype(np.complex64, copy=False).reshape(*kspace.shape[:-2], -1)
    return (matrix @ flat).reshape(*kspace.shape[:-3], len(matrix), *kspace.shape[-2:])


def split(kspace: np.ndarray, trajectory: np.ndarray, times_s: np.ndarray, slices: int) -> LeadIn:
    """Sort spokes into stars, as views of the input wherever they are evenly spaced in it."""
    _check_shapes(kspace, trajectory, times_s, slices)
    if not is_volumetric(trajectory):
        trajectories = np.broadcast_to(trajectory, (slices, *trajectory.shape[-3:]))
        times = np.broadcast_to(times_s, (slices, times_s.shape[-1]))
        return LeadIn([Star(*star) for star in zip(kspace, trajectories, times, strict=True)])
    if not (stars := partitions(trajectory)):
        return LeadIn([Star(kspace, trajectory, times_s)])
    kz, partition, _ = stars
    whole = Star(kspace, trajectory[..., :2], times_s)
    return LeadIn([whole.spokes(_as_slice(np.flatnonzero(partition == p))) for p in range(len(kz))], kz.astype(float))


def _as_slice(indices: np.ndarray) -> np.ndarray | slice:
    strides = np.unique(np.diff(indices))
    return slice(indices[0], indices[-1] + 1, strides[0]) if len(strides) == 1 else indices


def _check_shapes(kspace: np.ndarray, trajectory: np.ndarray, times_s: np.ndarray, slices: int) -> None:
    spokes = kspace.shape[-2:]
    if kspace.ndim == 3:
        fits = trajectory.shape == (*spokes, 3) and times_s.shape == spokes[:1]
    else:
        fits = (
            kspace.ndim == 4
            and len(kspace) == slices
            and trajectory.shape in [(*spokes, 2), (slices, *spokes, 2)]
            and times_s.shape in [spokes[:1], (slices, spokes[0])]
        )
    if not fits or not kspace.size or kspace.shape[-1] < FEWEST_SAMPLES:
        raise InputError(
            f"The lead-in's k-space {kspace.shape}, trajectory {trajectory.shape} and times {times_s.shape} "
            f"do not make radial spokes of an image with {slices} slices."
        )
    ends = trajectory[..., [0, -1], :]
    if not (np.isfinite(trajectory).all() and np.isfinite(times_s).all() and np.ptp(ends, axis=-2).any(-1).all()):
        raise InputError("The lead-in has a spoke with no length, or with a trajectory or time that is not finite.")
