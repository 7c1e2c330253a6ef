"""Random pairs of phases from cines, with the paper's augmentations, and a breath of our own."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ksregnet.training.cines import SubjectCine, synthetic_phase
from ksregnet_core.geometry import Shape
from ksregnet_core.methods.paper.network import peak
from ksregnet_core.motion.fields import identity
from ksregnet_core.motion.warping import sample

FURTHEST_SHIFT = 0.15  # box units
NOISE = (3e-3, 5e-3)  # the range of its standard deviation
BREATHING_SHARE, DEEPEST_BREATH_MM, BREATH_KNOTS = 0.5, 14.0, 6


class Pairs:
    """`phase_maps` is how many synthetic ones a magnitude cine has; None for a new one each time."""

    def __init__(self, cines: Sequence[SubjectCine], phase_maps: int | None, device: torch.device) -> None:
        self._cines, self._phase_maps, self._device = cines, phase_maps, device

    def draw(self, shape: Shape, rng: np.random.Generator) -> Tensor:
        """Complex ([source, target], z, y, x): a whole field of view on a square matrix. Slices keep their spacing."""
        which = int(rng.integers(len(self._cines)))
        cine = self._cines[which]
        first = rng.integers(max(1, cine.images.shape[1] - shape[0] + 1))
        breathes = rng.random() < BREATHING_SHARE
        phases = rng.choice(len(cine.images), 1 if breathes and rng.random() < 0.5 else 2, replace=False)
        images = cine.images[phases[[0, -1]], first : first + shape[0]]
        pair = torch.from_numpy(images * self._phase(which, images, rng)).to(self._device)
        pair = torch.view_as_real(pair / peak(pair[0]).clamp(min=1e-20)).movedim(-1, 1)

        extent_mm = np.multiply(images.shape[1:], cine.spacing_mm)
        placed = _placed(pair, extent_mm, shape[1], breathes, rng)
        placed = placed + rng.uniform(*NOISE) * torch.randn_like(placed)
        return F.pad(torch.complex(*placed.unbind(1)), (0, 0, 0, 0, 0, shape[0] - images.shape[1]))

    def _phase(self, which: int, images: np.ndarray, rng: np.random.Generator) -> np.ndarray | np.complex64:
        """Measured phase is turned by a random angle; magnitudes get a map."""
        turn = np.complex64(np.exp(2j * np.pi * rng.random()))
        if np.iscomplexobj(images):
            return turn
        if self._phase_maps:
            rng, turn = np.random.default_rng([which, int(rng.integers(self._phase_maps))]), np.complex64(1)
        return turn * synthetic_phase(images.shape[1:], self._cines[which].spacing_mm, rng)


def _placed(pair: Tensor, extent_mm: np.ndarray, side: int, breathes: bool, rng: np.random.Generator) -> Tensor:
    """Both images, (2, channel, z, y, x), reflected and shifted alike. The target may also take a breath."""
    shape, extent_mm = (pair.shape[2], side, side), extent_mm[1:]
    at = identity(shape, pair.device).repeat(2, 1, 1, 1, 1)
    if breathes:
        at[1, -2:] += _breath_mm(side, rng).to(at)[:, None] * (2 / extent_mm.max())
    gain, shift = rng.choice([-1, 1], 2) * extent_mm.max() / extent_mm, rng.uniform(-1, 1, 2) * FURTHEST_SHIFT
    at[:, -2:] = at[:, -2:] * at.new_tensor(gain).view(2, 1, 1, 1) + at.new_tensor(shift).view(2, 1, 1, 1)
    return sample(pair, at.mT if rng.random() < 0.5 else at, "zeros")


def _breath_mm(side: int, rng: np.random.Generator) -> Tensor:
    """([y, x], y, x): mostly along one direction, and deeper in some places than in others."""
    angle, knots = rng.uniform(0, 2 * np.pi), (BREATH_KNOTS, BREATH_KNOTS)
    along = np.multiply.outer([np.sin(angle), np.cos(angle)], rng.normal(0.7, 0.5, knots).clip(0, 1))
    breath = rng.uniform(0, DEEPEST_BREATH_MM) * (along + rng.normal(0, 0.1, along.shape))
    return F.interpolate(torch.from_numpy(breath).float()[None], (side, side), mode="bicubic")[0]
