"""What lies in the scanner: a sum of moving layers, whose k-space is known at any instant."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import fft, ndimage

from ksregnet_core.geometry import Geometry
from simulators.coils import Coils
from simulators.sampler import Readouts
from simulators.spectrum import Spectra

Course = Callable[[np.ndarray], np.ndarray]  # from times in seconds to a value at each


@dataclass(frozen=True)
class Layer:
    """An image that blends from one state into the next, while it slides along y.

    The slide carries the large motion, as an exact phase ramp. The states hold the deformation that is left, in steps
    small enough for a blend of two to be a movement and not a double image.
    """

    states: np.ndarray  # (state, channel, z, y, x)
    level: Course = np.zeros_like  # 0 to the last state's number
    slide_px: Course = np.zeros_like
    looped: bool = False  # whether the level runs on past the last state, which then blends into the first

    def image(self, time_s: float) -> np.ndarray:
        """(channel, z, y, x)."""
        level, slide_px = (float(course(np.array([time_s], float))[0]) for course in (self.level, self.slide_px))
        lower, upper = self.states[int(level)], self.states[int(np.ceil(level)) % len(self.states)]
        blend = lower + (level % 1) * (upper - lower)
        return slid(blend, slide_px) if slide_px else blend


@dataclass(frozen=True)
class Subject:
    """Layers of one channel under `coils`; or, with no `coils`, layers whose channels are coil images already."""

    geometry: Geometry
    thickness_mm: float
    layers: Sequence[Layer]
    coils: Coils | None
    noise_covariance: np.ndarray  # (coil, coil), at any scale
    shift_px: Course | None = None  # (..., [y, x]) of all the layers together
    gain: Course | None = None  # of the signal that reaches the coils

    def image(self, time_s: float) -> np.ndarray:
        """The true (z, y, x) image: the tissue under `coils`, or the root sum of squares of coil images."""
        total = np.sum([layer.image(time_s) for layer in self.layers], axis=0)
        return self.shifted(total[0], time_s) if self.coils else np.linalg.norm(total, axis=0)

    def shifted(self, image: np.ndarray, time_s: float) -> np.ndarray:
        """A real (z, y, x) image, moved as the whole subject has."""
        if self.shift_px is None:
            return image
        down, across = self.shift_px(np.array([time_s], float))[0].tolist()
        return slid(slid(image, down).swapaxes(1, 2), across).swapaxes(1, 2) if down or across else image


class Signal:
    """The noiseless k-space of a subject."""

    def __init__(self, subject: Subject, volumetric: bool) -> None:
        self._subject, self._volumetric = subject, volumetric
        self._spectra = [Spectra(layer.states, volumetric, layer.looped) for layer in subject.layers]
        self._waves = subject.coils.waves if subject.coils else np.zeros((1, 3), np.float32)

    def __call__(self, readouts: Readouts) -> np.ndarray:
        """complex64 (readout, coil, sample). Each of the coils' waves shifts k-space, so each is sampled apart."""
        count, samples, dims = readouts.trajectory.shape
        spokes, waves = (2 * np.pi * k[..., dims - 1 :: -1] for k in (readouts.trajectory, self._waves))
        # A sample's waves lie side by side in k-space: taking them together spares the cache.
        points = np.subtract(np.moveaxis(spokes, -1, 0)[..., None], waves.T[:, None, None], order="C")
        planes = np.zeros(count, int) if self._volumetric else readouts.planes
        total: np.ndarray | int = 0
        for layer, spectra in zip(self._subject.layers, self._spectra, strict=True):
            values = spectra.sample(points.reshape(dims, count, -1), planes, layer.level(readouts.times_s))
            values = values.reshape(count, -1, samples, len(waves))
            slide = layer.slide_px(readouts.times_s).astype(np.float32)[:, None, None, None]
            if slide.any():
                values *= np.exp(-1j * slide * spokes[:, None, :, -2, None]) * np.exp(1j * slide * waves[:, -2])
            total = total + values
        if self._subject.shift_px:
            shift = self._subject.shift_px(readouts.times_s).astype(np.float32)
            total = total * np.exp(-1j * np.einsum("ra,arsw->rsw", shift, points[-2:]))[:, None]
        if self._subject.gain:
            total = total * self._subject.gain(readouts.times_s)[:, None, None, None]
        return self._received(np.asarray(total), planes)

    def _received(self, values: np.ndarray, planes: np.ndarray) -> np.ndarray:
        """From (readout, channel, sample, wave) to (readout, coil, sample)."""
        coils = self._subject.coils
        if not coils:
            return values[..., 0]
        z = np.zeros(1) if self._volumetric else planes - self._subject.geometry.shape[0] // 2
        at_slice = np.exp(2j * np.pi * z[:, None, None] * coils.waves[:, 2]).astype(np.complex64)
        return (coils.weights * at_slice) @ values[:, 0].swapaxes(1, 2)


def slid(image: np.ndarray, pixels: float) -> np.ndarray:
    """A real (..., y, x) image moved along y, by the Fourier shift theorem."""
    rows = image.shape[-2]
    shift = [0.0] * (image.ndim - 2) + [pixels, 0.0]
    return fft.irfft(ndimage.fourier_shift(fft.rfft(image, axis=-2), shift, rows, image.ndim - 2), rows, axis=-2)
