"""The signal model on the working grid: what the spokes would be, were the prior deformed in a given way.

    spokes = gain × NUFFT(maps × (shading × warped prior + correction))

Coil maps, shading and the smooth part of the phase stay where they are; the rest moves with the tissue. Every tensor
leads with a batch axis, which is 1 outside training.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ksregnet_core.encoding.operator import Encoding
from ksregnet_core.methods.iterated.formulas import TINY, Value, split
from ksregnet_core.motion.filters import blur, resize

PHASE_SIGMA = 6.0  # working pixels: phase that is smoother than this belongs to the scanner, not the tissue


class Anatomy(NamedTuple):
    table: Tensor  # (batch, [real, imaginary, ...], z, 2 y, 2 x): oversampled, so that linear lookups stay sharp
    maps: Tensor  # (batch, z, coil, y, x), of unit root sum of squares
    conjugates: Tensor  # of the maps
    shading: Tensor  # (batch, z, y, x); 0 outside the field of view


class Measurement(NamedTuple):
    """One frame. K-space has the shape that the encoding gives, with the batch folded into its first axis."""

    trajectory: Tensor  # cycles per working voxel
    kspace: Tensor  # already multiplied by `roots`
    roots: Tensor  # square roots of the sample weights
    streaks: Tensor  # (batch,): how much streaking to expect, from about -1 to 1


class View(NamedTuple):
    """A warped prior, split into magnitude and phase."""

    magnitude: Tensor  # (batch, z, y, x)
    cosine: Tensor  # of the tissue's phase
    sine: Tensor


def split_anatomy(table: Tensor, maps: Tensor) -> tuple[Anatomy, Tensor]:
    """From a complex (batch, z, 2 y, 2 x) prior and its maps; and the (batch,) brightness that it was divided by."""
    shading = torch.view_as_real(maps).square().sum((2, 5)).sqrt()
    parts = torch.stack([table.real, table.imag], 1)
    coarse = resize(parts, shading.shape[1:])
    seen = coarse.square().sum(1).sqrt() * shading
    brightness = 1.5 * seen.pow(3).sum((1, 2, 3)) / seen.square().sum((1, 2, 3))
    smooth = blur(coarse, PHASE_SIGMA) + 0.1 * blur(coarse, 3 * PHASE_SIGMA)  # the wide one reaches into the air
    fine_phase, phase = (_unit(x) for x in (resize(smooth, table.shape[1:]), smooth))
    moving = table * fine_phase.conj() / brightness[:, None, None, None]
    maps = maps * (phase / (shading + TINY))[:, :, None]
    return Anatomy(sharpen(torch.stack([moving.real, moving.imag], 1)), maps, maps.conj_physical(), shading), brightness


def sharpen(volume: Tensor) -> Tensor:
    """Undo in advance the blur that linear interpolation within a slice brings, on average."""
    edged = F.pad(volume, (1, 1, 1, 1, 0, 0), "replicate")
    around = edged[..., 2:, 1:-1] + edged[..., :-2, 1:-1] + edged[..., 1:-1, 2:] + edged[..., 1:-1, :-2]
    return (16 * volume - around) / 12


def view(anatomy: Anatomy, warped: Tensor) -> View:
    return View(*split(warped[:, 0], warped[:, 1], anatomy.shading))


def unexplained(
    anatomy: Anatomy, real: Tensor, imaginary: Tensor, measured: Measurement, encoding: Encoding[Tensor]
) -> tuple[Tensor, Tensor]:
    """What a (batch, z, y, x) image leaves of the weighted spokes, after fitting a gain; and what it explains."""
    coil_images = (anatomy.maps * torch.complex(real, imaginary)[:, :, None]).flatten(0, 1)
    expected = encoding.forward(coil_images) * measured.roots
    return leftover(measured.kspace, expected, len(real)), expected.reshape(len(real), -1)


def leftover(kspace: Value, expected: Value, batch: int) -> Value:
    """Of tensors or NumPy arrays: the measured spokes, divided by the gain that fits best, less the expected ones."""
    measured, expected = kspace.reshape(batch, -1), expected.reshape(batch, -1)
    conjugate = expected.conj()
    scale = (conjugate * expected).sum(1) / (conjugate * measured).sum(1)
    return (measured * scale[:, None] - expected).reshape(kspace.shape)


def as_image(anatomy: Anatomy, left: Tensor, measured: Measurement, encoding: Encoding[Tensor]) -> Tensor:
    """The model's adjoint: from weighted spokes to a complex (batch, z, y, x) image."""
    coil_images = encoding.adjoint(left * measured.roots).unflatten(0, anatomy.maps.shape[:2]) * anatomy.conjugates
    return coil_images.sum(2) if coil_images.shape[2] > 1 else coil_images[:, :, 0]


def residual(
    anatomy: Anatomy, warped: Tensor, correction: Tensor, measured: Measurement, encoding: Encoding[Tensor]
) -> tuple[Tensor, Tensor]:
    """The warped prior's magnitude, and what it and the correction leave unexplained, as real (batch, z, y, x) images.

    The prior is undersampled just as the frame was, so their difference holds misalignment and few streaks.
    """
    magnitude, cosine, sine = view(anatomy, warped)
    real = torch.addcmul(correction * cosine, warped[:, 0], anatomy.shading)
    imaginary = torch.addcmul(correction * sine, warped[:, 1], anatomy.shading)
    left, _ = unexplained(anatomy, real, imaginary, measured, encoding)
    image = as_image(anatomy, left, measured, encoding)
    return magnitude, torch.addcmul(image.real * cosine, image.imag, sine)


def _unit(parts: Tensor) -> Tensor:
    return torch.polar(parts.new_ones(()), torch.atan2(parts[:, 1], parts[:, 0]))
