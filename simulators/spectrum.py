"""k-space held on a fine grid, so that a spoke costs an interpolation and no FFT."""

import finufft
import numpy as np
from scipy import fft

from ksregnet_core.geometry import central

OVERSAMPLING, TOLERANCE = 1.5, 2e-3
SMALLEST_GRID = 16  # cells: FINUFFT needs room for two of its kernels
KERNEL_OFFSETS = np.linspace(-4, 4, 257)  # cells: where that kernel is measured


class Spectra:
    """The Fourier transforms of the (state, channel, z, y, x) images of a moving thing, by slice or as volumes.

    This is a NUFFT cut in two. Padding, deapodisation and the FFT are done once; FINUFFT's interpolation is left.
    """

    def __init__(self, states: np.ndarray, volumetric: bool, looped: bool) -> None:
        images = states[None] if volumetric else np.moveaxis(states, 2, 0)  # (plane, state, channel, ...)
        shape = images.shape[3:]
        fine = tuple(max(2 * fft.next_fast_len(round(n * OVERSAMPLING / 2)), SMALLEST_GRID) for n in shape)
        self._neighbours = min(len(states), 2)
        self._plan = _interpolator(fine, self._neighbours * states.shape[1])
        self._grids = np.empty((len(images), len(states) + looped, states.shape[1], *fine), np.complex64)
        padded, correction = np.zeros(fine, np.complex64), _deapodisation(shape, fine)
        for index in np.ndindex(images.shape[:3]):
            padded[central(shape, fine)] = images[index] * correction
            self._grids[index] = fft.fftshift(fft.fftn(fft.ifftshift(padded), overwrite_x=True))
        if looped:
            self._grids[:, -1] = self._grids[:, 0]

    def sample(self, points: np.ndarray, planes: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """(readout, channel, point), at `points` ([(kz, )ky, kx], readout, point) in radians per voxel.

        Each readout has its plane (0 for volumes) and its level: 1.25 is three parts of state 1 and one of state 2.
        """
        count, channels = self._grids.shape[1:3]
        lower = np.minimum(levels.astype(int), count - self._neighbours)
        share = (levels - lower).astype(np.float32)[:, None]
        result = np.empty((len(levels), channels, points.shape[-1]), np.complex64)
        for plane, state in set(zip(planes.tolist(), lower.tolist(), strict=True)):
            rows = np.flatnonzero((planes == plane) & (lower == state))
            self._plan.setpts(*points.take(rows, 1).reshape(len(points), -1))
            grids = self._grids[plane, state : state + self._neighbours]
            values = self._plan.execute(grids.reshape(-1, *grids.shape[2:]))
            values = values.reshape(self._neighbours, channels, len(rows), -1)
            result[rows] = (values[0] + share[rows] * (values[-1] - values[0])).swapaxes(0, 1)
        return result


def _interpolator(fine: tuple[int, ...], count: int) -> finufft.Plan:
    options = {"spreadinterponly": 1, "upsampfac": OVERSAMPLING, "spread_sort": 0, "nthreads": 1}
    return finufft.Plan(2, fine, count, TOLERANCE, -1, "complex64", **options)


def _deapodisation(shape: tuple[int, ...], fine: tuple[int, ...]) -> np.ndarray:
    """The inverse of the kernel's transform over the image. The kernel is measured, as FINUFFT's versions differ."""
    dims = len(shape)
    impulse = np.zeros((SMALLEST_GRID,) * dims, np.complex64)
    impulse[(SMALLEST_GRID // 2,) * dims] = 1
    points = np.zeros((dims, len(KERNEL_OFFSETS)), np.float32)
    points[-1] = 2 * np.pi * KERNEL_OFFSETS / SMALLEST_GRID
    plan = _interpolator(impulse.shape, 1)
    plan.setpts(*points)
    kernel = plan.execute(impulse).real.astype(float)
    response = np.array(kernel.max())
    for n, m in zip(shape, fine, strict=True):
        waves = np.cos(2 * np.pi * np.outer(np.arange(n) - n // 2, KERNEL_OFFSETS) / m)
        response = np.multiply.outer(response, np.trapezoid(waves * kernel / kernel.max(), KERNEL_OFFSETS))
    return (1 / response).astype(np.float32)
