"""The image that best explains a lead-in, by conjugate gradients on the density-weighted normal equations.

The spokes are gridded once. After that, sampling and gridding again is a convolution (a Toeplitz operator), which
costs two FFTs however many spokes there are. A volume is transformed along z first, which leaves a convolution within
each plane: those fit the processor's cache.
"""

from collections.abc import Callable
from functools import partial, reduce
from operator import call, iadd
from typing import NamedTuple

import numpy as np
from scipy import fft

from ksregnet_core.encoding.coils import root_sum_of_squares
from ksregnet_core.encoding.finufft_backend import Finufft
from ksregnet_core.geometry import Shape
from ksregnet_core.parallel import in_threads
from ksregnet_core.prior.lead_in import LeadIn, Star, threads
from ksregnet_core.prior.model import combine
from ksregnet_core.prior.weights import star_weights

CONVERGED = 1e-5  # of the first residual's power
EMPTY = 1e-28  # a power that single precision cannot work with, as in a slice past the end of the body
FAINTEST_MAPS = 0.5  # a voxel that the coils see more faintly is not made up for in full: it would be noise
BLOCK = 256  # spokes whose coils are mixed at once
ALL = slice(None)


class Sampling(NamedTuple):
    """The samples of a star that a grid can hold."""

    held: np.ndarray  # boolean (spoke, sample)
    points: np.ndarray  # (1, held sample, axis)
    weights: np.ndarray  # (held sample,)


class NormalEquations:
    """A lead-in, gridded onto `shape`. Samples beyond that grid's Nyquist limit are left out.

    If `tapered`, the samples fade out towards that limit, so that edges do not ring.
    """

    def __init__(self, lead_in: LeadIn, shape: Shape, tapered: bool = False) -> None:
        stars, self._tapered = lead_in.stars, tapered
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
        self._gridded = np.empty((len(stars) * self._block[0], stars[0].coils, *shape[1:]), np.complex64)
        jobs = [partial(self._spectrum, sampling) for sampling in samplings]
        places = np.split(self._gridded, len(stars))
        jobs += [partial(self._grid, *each) for each in zip(stars, samplings * copies, places, strict=True)]
        done = list(in_threads(call, jobs, self._threads))
        self._kernels = [plane for spectrum in done[: len(samplings)] for plane in spectrum] * copies
        if lead_in.kz is not None:
            self._gridded = self._from_planes(self._gridded)

    def coil_images(self, iterations: int) -> np.ndarray:
        """Each coil's own image, (z, coil, y, x)."""
        coils = self._gridded.swapaxes(0, 1)
        images = in_threads(lambda coil: _conjugate_gradients(self._blur, coil, iterations), coils, self._threads)
        return np.stack(list(images), 1)

    def image(self, coil_maps: np.ndarray | None, iterations: int) -> np.ndarray:
        """The one image (z, y, x) that explains all coils through their maps. Maps of further coils are not used."""
        solve = partial(self._solve, coil_maps=coil_maps, iterations=iterations)
        return np.concatenate(list(in_threads(solve, self._parts, self._threads)))

    def _solve(self, part: slice, coil_maps: np.ndarray | None, iterations: int) -> np.ndarray:
        gridded = self._gridded[part]
        if coil_maps is None:
            return _conjugate_gradients(partial(self._blur, part=part), gridded[:, 0], iterations)
        maps = coil_maps[part, : gridded.shape[1]]
        gain = 1 / np.maximum(root_sum_of_squares(maps), FAINTEST_MAPS)  # so that all voxels converge alike
        sharing = self._threads if len(self._parts) == 1 else 1

        def blur(image: np.ndarray) -> np.ndarray:
            def seen(coil_map: np.ndarray) -> np.ndarray:
                return coil_map.conj() * self._blur(coil_map * scaled, part)

            scaled = gain * image
            return gain * reduce(iadd, in_threads(seen, maps.swapaxes(0, 1), sharing))

        return gain * _conjugate_gradients(blur, gain * combine(gridded, maps), iterations)

    def _sampling(self, star: Star) -> Sampling:
        held = np.logical_and.reduce([abs(k) <= 0.5 for k in np.moveaxis(star.trajectory, -1, 0)])
        points = star.trajectory.reshape(1, held.size, -1).compress(held.ravel(), 1)
        return Sampling(held, points, star_weights(star, self._block)[held] * self._thickness)

    def _spectrum(self, sampling: Sampling) -> np.ndarray:
        """Of the point spread function: (plane, y, x). That function is Hermitian, so its half at x ≥ 0 is enough."""
        z, y, x = self._padded
        half = z, y, x // 2 + 1
        turn = np.float32(2 * np.pi * (half[2] // 2)) * sampling.points[..., 0]  # puts x = 0 in the first column
        samples = sampling.weights * (np.cos(turn) + 1j * np.sin(turn))
        spread = Finufft(half).aim(sampling.points).adjoint(samples[None])
        return fft.hfftn(fft.ifftshift(spread.reshape(half), (0, 1)), self._padded, overwrite_x=True) / z

    def _grid(self, star: Star, sampling: Sampling, images: np.ndarray) -> np.ndarray:
        """Fills the star's `images` (z, coil, y, x)."""
        sharing = self._threads if star.trajectory.shape[-1] == 3 else 1  # a koosh ball is the only star
        samples = _held_samples(star, sampling.held)[:, None]
        samples *= sampling.weights * _taper(sampling.points) if self._tapered else sampling.weights
        images[:] = Finufft(self._block, threads=sharing).aim(sampling.points).adjoint(samples).reshape(images.shape)
        return images

    def _blur(self, image: np.ndarray, part: slice = ALL) -> np.ndarray:
        """Sample one coil's image (z, y, x), of the slices `part`, on all the spokes, and grid it again."""
        planes = image if self._to_planes is None else np.tensordot(self._to_planes, image, 1)
        blurred = np.empty_like(planes)
        for index, kernel in enumerate(self._kernels[part]):
            blurred[index] = _convolve(planes[index], kernel)
        return self._from_planes(blurred)

    def _from_planes(self, planes: np.ndarray) -> np.ndarray:
        return planes if self._to_planes is None else np.tensordot(self._to_planes.conj().T, planes, 1)


def _held_samples(star: Star, held: np.ndarray) -> np.ndarray:
    """(coil, held sample). In blocks, so that a koosh ball is never copied whole."""
    samples, filled = np.empty((star.coils, np.count_nonzero(held)), np.complex64), 0
    for first in range(0, len(held), BLOCK):
        block = slice(first, first + BLOCK)
        own = star.spokes(block).kspace.reshape(star.coils, -1).compress(held[block].ravel(), 1)
        samples[:, filled : filled + own.shape[1]] = own
        filled += own.shape[1]
    return samples


def _taper(k: np.ndarray) -> np.ndarray:
    return np.cos(np.pi * np.minimum(np.sqrt(np.einsum("...i,...i", k, k)), 0.5)) ** 2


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
        if power <= CONVERGED * first + EMPTY:
            break
        response = operator(direction)
        length = power / np.vdot(direction, response).real
        solution += length * direction
        residual -= length * response
        previous, power = power, np.vdot(residual, residual).real
        direction = residual + power / previous * direction
    return solution
