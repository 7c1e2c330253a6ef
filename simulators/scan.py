"""A subject under a sampler: noisy radial k-space, as plain arrays."""

import math
from collections.abc import Iterator

import numpy as np

from ksregnet_core.geometry import Geometry, central
from simulators.sampler import Readouts, Sampler
from simulators.subject import Signal, Subject

NOISE_READOUTS = 32
BLOCK, LARGEST_BLOCK = 16, 256  # readouts computed at once
VOXELS_A_READOUT = 6000  # each FINUFFT call clears a buffer as large as the grid, so a volume needs larger blocks
TISSUE_FLOOR = 0.1  # of the brightest voxels: what is darker is air, and does not count as signal


def noise_for_snr(magnitude: np.ndarray, count: int, snr: float) -> float:
    """The noise of one sample that gives tissue this SNR in a fully sampled Cartesian image of `count` samples."""
    tissue = magnitude[magnitude >= TISSUE_FLOOR * np.percentile(magnitude, 99)].mean()
    return float(tissue * np.sqrt(count) / snr)


class Scan:
    """One scan, which comes out the same each time it is read. `geometry` is the image asked for."""

    def __init__(self, subject: Subject, sampler: Sampler, geometry: Geometry | None = None) -> None:
        self.subject, self.sampler, self.geometry = subject, sampler, geometry or subject.geometry
        self.coils = len(subject.noise_covariance)
        self._signal = Signal(subject, sampler.volumetric)
        covariance = subject.noise_covariance / np.diag(subject.noise_covariance).real.mean()
        variances, axes = np.linalg.eigh(covariance)
        self._mixing = (axes * np.sqrt(variances.clip(0) / 2) * self._noise_level()).astype(np.complex64)

    def image(self, time_s: float = 0) -> np.ndarray:
        """The true (z, y, x) image on `geometry`. Time runs from the first spoke."""
        return self.shown(self.subject.image(time_s))

    def shown(self, volume: np.ndarray) -> np.ndarray:
        """A volume on the subject's grid, less the slices that only slice oversampling sees."""
        return volume[central(self.geometry.shape, volume.shape)]

    def noise_readouts(self) -> np.ndarray:
        """(readout, coil, sample), measured before the first spoke."""
        return self._noise(np.random.default_rng([self.sampler.settings.seed, 0]), NOISE_READOUTS)

    def blocks(self, start: int = 0, stop: int | None = None) -> Iterator[tuple[Readouts, np.ndarray]]:
        """The readouts from `start` to `stop`, a few at a time, with their data (readout, coil, sample)."""
        stop = len(self.sampler) if stop is None else stop
        voxels = math.prod(self.subject.geometry.shape) if self.sampler.volumetric else 0
        block = min(max(voxels // VOXELS_A_READOUT, BLOCK), LARGEST_BLOCK)
        for first in range(start, stop, block):
            readouts = self.sampler.readouts(first, min(first + block, stop))
            yield readouts, self._signal(readouts) + self._noise_at(first, len(readouts.numbers))

    def lead_in(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The lead-in's (kspace, trajectory, times_s), shaped as `reconstruct_prior` takes them."""
        return self._window(0, self.sampler.lead_in_readouts)

    def frame(self, number: int) -> tuple[np.ndarray, np.ndarray]:
        """A frame's (kspace, trajectory), shaped as `Tracker.step` takes them."""
        start = self.sampler.lead_in_readouts + number * self.sampler.frame_readouts
        return self._window(start, start + self.sampler.frame_readouts)[:2]

    def _window(self, start: int, stop: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        readouts = self.sampler.readouts(start, stop)
        data = np.concatenate([data for _, data in self.blocks(start, stop)])
        if self.sampler.volumetric:
            return data.swapaxes(0, 1), readouts.trajectory, readouts.times_s
        rows = np.argsort(readouts.planes, kind="stable").reshape(self.geometry.shape[0], -1)
        return data[rows].swapaxes(1, 2), readouts.trajectory[rows], readouts.times_s[rows]

    def _noise_level(self) -> float:
        image, sampler = abs(self.image()), self.sampler
        count = sampler.samples * max(image.shape[1:]) * (sampler.partitions if sampler.volumetric else 1)
        return noise_for_snr(image, count, sampler.settings.snr)

    def _noise_at(self, first: int, count: int) -> np.ndarray:
        """Each readout has its own seed, so that its noise does not depend on how the scan is cut into blocks."""
        seeds = ([self.sampler.settings.seed, 1 + number] for number in range(first, first + count))
        return np.concatenate([self._noise(np.random.default_rng(seed), 1) for seed in seeds])

    def _noise(self, rng: np.random.Generator, count: int) -> np.ndarray:
        white = rng.standard_normal((count, self.coils, 2 * self.sampler.samples), np.float32)
        return self._mixing @ white.view(np.complex64)
