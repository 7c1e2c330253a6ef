"""The image that best explains a lead-in, by conjugate gradients on the density-weighted normal equations.

The spokes are gridded once. After that, sampling and gridding again is a convolution (a Toeplitz operator), which
costs two FFTs however many spokes there are.
"""

from collections.abc import Callable

import numpy as np
from scipy import fft

from ksregnet_core.encoding.finufft_backend import Finufft
from ksregnet_core.geometry import Shape
from ksregnet_core.parallel import allowed_threads, in_threads
from ksregnet_core.prior.lead_in import LeadIn, Star
from ksregnet_core.prior.model import combine
from ksregnet_core.prior.weights import star_weights

MOST_THREADS = 4
CONVERGED = 1e-5  # of the first residual's power


class NormalEquations:
    """A lead-in, gridded onto `shape`. Samples beyond that grid's Nyquist limit are left out."""

    def __init__(self, lead_in: LeadIn, shape: Shape) -> None:
        self._block = shape if lead_in.axes == 3 else (1, *shape[1:])  # what one star encodes
        self._axes = range(-lead_in.axes, 0)
        z, y, x = (fft.next_fast_len(2 * n - 1, real=True) for n in self._block)
        self._padded = z, y, x
        self._to_partitions = None if lead_in.kz is None else _partition_encoding(lead_in.kz, shape[0])
        self._thickness = 1.0 if lead_in.kz is None else float(np.diff(lead_in.kz).min(initial=1))
        self._threads, self._kernels = min(allowed_threads(), MOST_THREADS), []
        depth, coils = self._block[0], len(lead_in.stars[0].kspace)
        self._gridded = np.empty((len(lead_in.stars) * depth, coils, *shape[1:]), np.complex64)
        for index, (images, kernel) in enumerate(in_threads(self._grid, lead_in.stars, self._threads)):
            self._gridded[index * depth : (index + 1) * depth] = images
            self._kernels.append(kernel)
        self._gridded = self._from_stars(self._gridded)

    def coil_images(self, iterations: int) -> np.ndarray:
        """Each coil's own image, (z, coil, y, x)."""
        coils = self._gridded.swapaxes(0, 1)
        images = in_threads(lambda coil: _conjugate_gradients(self._blur, coil, iterations), coils, self._threads)
        return np.stack(list(images), 1)

    def image(self, coil_maps: np.ndarray | None, iterations: int) -> np.ndarray:
        """The one image (z, y, x) that explains all coils through their maps."""
        if coil_maps is None:
            return self.coil_images(iterations)[:, 0]

        def blur(image: np.ndarray) -> np.ndarray:
            coils = coil_maps.swapaxes(0, 1)
            seen = in_threads(lambda coil: coil.conj() * self._blur(coil * image), coils, self._threads)
            return sum(seen, np.zeros_like(image))

        return _conjugate_gradients(blur, combine(self._gridded, coil_maps), iterations)

    def _grid(self, star: Star) -> tuple[np.ndarray, np.ndarray]:
        """The star's coil images, and the spectrum of its point spread function."""
        weights = star_weights(star) * self._thickness
        if abs(star.trajectory).max() > 0.5:
            weights *= abs(star.trajectory).max(-1) <= 0.5
        threads = self._threads if len(self._axes) == 3 else 1  # a koosh ball has no other star to share them
        images = Finufft(self._block, threads=threads).aim(star.trajectory).adjoint(star.kspace * weights)
        spread = Finufft(self._padded, threads=threads).aim(star.trajectory).adjoint(weights[None])
        kernel = fft.fftn(fft.ifftshift(spread.reshape(self._padded))).real.copy()
        return images.reshape(self._block[0], -1, *self._block[1:]), kernel

    def _blur(self, image: np.ndarray) -> np.ndarray:
        """Sample one coil's (z, y, x) image on all the spokes, and grid it again."""
        if self._to_partitions is not None:
            image = np.tensordot(self._to_partitions, image, 1)
        blocks = image.reshape(-1, *self._block)
        return self._from_stars(
            np.concatenate([self._convolve(*pair) for pair in zip(blocks, self._kernels, strict=True)])
        )

    def _convolve(self, block: np.ndarray, kernel: np.ndarray) -> np.ndarray:
        """Axis by axis, so that no FFT runs over mere padding."""
        for axis in self._axes:
            block = fft.fft(block, self._padded[axis], axis)
        block *= kernel
        for axis in reversed(self._axes):
            crop = (..., slice(self._block[axis]), *[slice(None)] * (-1 - axis))
            block = fft.ifft(block, axis=axis, overwrite_x=True)[crop]
        return block

    def _from_stars(self, images: np.ndarray) -> np.ndarray:
        return images if self._to_partitions is None else np.tensordot(self._to_partitions.conj().T, images, 1)


def _partition_encoding(kz: np.ndarray, slices: int) -> np.ndarray:
    """The DFT (partition, z) from slices to the measured partitions."""
    return np.exp(-2j * np.pi * np.outer(kz, np.arange(slices) - slices // 2)).astype(np.complex64)


def _conjugate_gradients(
    operator: Callable[[np.ndarray], np.ndarray], target: np.ndarray, iterations: int
) -> np.ndarray:
    solution, residual, direction = np.zeros_like(target), target.copy(), target.copy()
    first = power = np.vdot(residual, residual).real
    for _ in range(iterations):
        if power <= CONVERGED * first:
            break
        response = operator(direction)
        length = power / np.vdot(direction, response).real
        solution += length * direction
        residual -= length * response
        previous, power = power, np.vdot(residual, residual).real
        direction = residual + power / previous * direction
    return solution
