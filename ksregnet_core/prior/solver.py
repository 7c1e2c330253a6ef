"""The image that best explains a lead-in, by conjugate gradients on the density-weighted normal equations.

The spokes are gridded once. After that, sampling and gridding again is a convolution (a Toeplitz operator), which
costs two FFTs however many spokes there are. A volume is transformed along z first, which leaves a convolution within
each plane: those fit the processor's cache.
"""

from collections.abc import Callable
from functools import partial
from itertools import islice, product
from operator import call
from typing import NamedTuple

import numpy as np
from scipy import fft

from ksregnet_core.encoding.finufft_backend import Finufft
from ksregnet_core.geometry import Shape
from ksregnet_core.parallel import in_threads
from ksregnet_core.prior.lead_in import LeadIn, Star, threads
from ksregnet_core.prior.model import combine
from ksregnet_core.prior.weights import star_weights

CONVERGED = 1e-5  # of the first residual's power
ALL = slice(None)


class Sampling(NamedTuple):
    """The samples of a star that a grid can hold."""

    held: np.ndarray  # boolean (spoke × sample,)
    points: np.ndarray  # (1, held sample, axis)
    weights: np.ndarray  # (held sample,)


class NormalEquations:
    """A lead-in, gridded onto `shape`. Samples beyond that grid's Nyquist limit are left out."""

    def __init__(self, lead_in: LeadIn, shape: Shape) -> None:
        stars = lead_in.stars
        self._block = shape if lead_in.axes == 3 else (1, *shape[1:])  # what one star encodes
        z, y, x = (fft.next_fast_len(2 * n - 1, real=True) for n in self._block)
        self._padded = z, y, x
        kz = fft.fftfreq(z) if lead_in.axes == 3 else lead_in.kz
        self._to_planes = None if kz is None else _partition_encoding(kz, shape[0])
        self._thickness = 1.0 if lead_in.kz is None else float(np.diff(lead_in.kz).min(initial=1))
        self._parts = [slice(z, z + 1) for z in range(len(stars))] if lead_in.is_sliced else [ALL]  # that do not mix
        self._threads = threads()
        alike = all(np.array_equal(star.trajectory, stars[0].trajectory) for star in stars[1:])
        copies = len(stars) if alike else 1
        samplings = list(in_threads(self._sampling, stars[::copies], self._threads))
        jobs = [partial(self._spectrum, sampling) for sampling in samplings]
        jobs += [partial(self._grid, *pair) for pair in zip(stars, samplings * copies, strict=True)]
        done = in_threads(call, jobs, self._threads)
        self._kernels = [plane for spectrum in islice(done, len(samplings)) for plane in spectrum] * copies
        depth, coils = self._block[0], len(stars[0].spokes(slice(1)).kspace)
        self._gridded = np.empty((len(stars) * depth, coils, *shape[1:]), np.complex64)
        for index, images in enumerate(done):
            self._gridded[index * depth : (index + 1) * depth] = images
        if lead_in.kz is not None:
            self._gridded = self._from_planes(self._gridded)

    def coil_images(self, iterations: int) -> np.ndarray:
        """Each coil's own image, (z, coil, y, x)."""
        coils = self._gridded.swapaxes(0, 1)
        images = in_threads(lambda coil: _conjugate_gradients(self._blur, coil, iterations), coils, self._threads)
        return np.stack(list(images), 1)

    def image(self, coil_maps: np.ndarray | None, iterations: int) -> np.ndarray:
        """The one image (z, y, x) that explains all coils through their maps."""
        jobs = list(product(self._parts, range(self._gridded.shape[1])))

        def blur(image: np.ndarray) -> np.ndarray:
            def seen(job: tuple[slice, int]) -> np.ndarray:
                part = job[0]
                if coil_maps is None:
                    return self._blur(image[part], part)
                return coil_maps[job].conj() * self._blur(coil_maps[job] * image[part], part)

            total = np.zeros_like(image)
            for (part, _), share in zip(jobs, in_threads(seen, jobs, self._threads), strict=True):
                total[part] += share
            return total

        return _conjugate_gradients(blur, combine(self._gridded, coil_maps), iterations)

    def _sampling(self, star: Star) -> Sampling:
        held = np.logical_and.reduce([abs(k) <= 0.5 for k in np.moveaxis(star.trajectory, -1, 0)]).ravel()
        points = star.trajectory.reshape(1, len(held), -1).compress(held, 1)
        return Sampling(held, points, star_weights(star).compress(held) * self._thickness)

    def _spectrum(self, sampling: Sampling) -> np.ndarray:
        """Of the point spread function: (plane, y, x)."""
        spread = Finufft(self._padded).aim(sampling.points).adjoint(sampling.weights[None, None])
        spectrum = fft.fftn(fft.ifftshift(spread.reshape(self._padded)), overwrite_x=True)
        return spectrum.real / len(spectrum)

    def _grid(self, star: Star, sampling: Sampling) -> np.ndarray:
        """The star's images (z, coil, y, x)."""
        sharing = self._threads if star.trajectory.shape[-1] == 3 else 1  # a koosh ball is the only star
        samples = star.kspace.reshape(-1, 1, len(sampling.held)).compress(sampling.held, 2)
        samples *= sampling.weights
        images = Finufft(self._block, threads=sharing).aim(sampling.points).adjoint(samples)
        return images.reshape(self._block[0], -1, *self._block[1:])

    def _blur(self, image: np.ndarray, part: slice = ALL) -> np.ndarray:
        """Sample one coil's image (z, y, x), of the slices `part`, on all the spokes, and grid it again."""
        planes = image if self._to_planes is None else np.tensordot(self._to_planes, image, 1)
        blurred = np.empty_like(planes)
        for index, kernel in enumerate(self._kernels[part]):
            blurred[index] = _convolve(planes[index], kernel)
        return self._from_planes(blurred)

    def _from_planes(self, planes: np.ndarray) -> np.ndarray:
        return planes if self._to_planes is None else np.tensordot(self._to_planes.conj().T, planes, 1)


def _convolve(plane: np.ndarray, kernel: np.ndarray) -> np.ndarray:
    """Axis by axis, so that no FFT runs over mere padding."""
    rows, columns = plane.shape
    spectrum = fft.fft(fft.fft(plane, kernel.shape[0], 0), kernel.shape[1], 1)
    spectrum *= kernel
    return fft.ifft(fft.ifft(spectrum, overwrite_x=True)[:, :columns], axis=0, overwrite_x=True)[:rows]


def _partition_encoding(kz: np.ndarray, slices: int) -> np.ndarray:
    """The DFT (partition, z) from slices to partitions."""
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
