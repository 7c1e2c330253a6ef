"""The paper's three losses (its equations 5 to 8). They need no reference image and no true motion."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from ksregnet_core.encoding.pipe import OVERSAMPLING
from ksregnet_core.methods.gridding import Gridding
from ksregnet_core.methods.paper.method import SQUARINGS
from ksregnet_core.motion.fields import voxel_size
from ksregnet_core.motion.filters import resize
from ksregnet_core.motion.warping import integrate, warp

INVERSE_WEIGHT, SMOOTHNESS_WEIGHT = 4.0, 0.04  # the paper's for the heart; the similarity's is 1


class Losses(NamedTuple):
    similarity: Tensor  # of the deformed prior to the frame
    inverse: Tensor  # of the prior, deformed there and back, to itself
    smoothness: Tensor

    @property
    def total(self) -> Tensor:
        return self.similarity + INVERSE_WEIGHT * self.inverse + SMOOTHNESS_WEIGHT * self.smoothness


def kspace_losses(gridding: Gridding, prior: Tensor, kspace: Tensor, velocity: Tensor) -> Losses:
    """Against spokes, measured or simulated, for which `gridding` is aimed and holds the coil maps.

    `prior` is complex (batch, z, y, x) with a peak of 1, and its batch lies along `gridding`'s z. `velocity` is the
    network's. k-space is scaled as TorchKbNufft's orthonormal transform scales it.
    """
    encoded = gridding.shape if kspace.ndim == 3 else gridding.shape[1:]
    scale = math.prod(OVERSAMPLING * count for count in encoded) ** -0.5
    return _losses(lambda image: scale * gridding.sample(image.flatten(0, 1)), prior, scale * kspace, velocity)


def image_losses(source: Tensor, target: Tensor, velocity: Tensor, window: Tensor | float) -> Losses:
    """RegNet's: the same between two undersampled images, each pixel counting by `window`."""
    return _losses(lambda image: window * image, source, window * target, velocity)


def _losses(seen: Callable[[Tensor], Tensor], source: Tensor, target: Tensor, velocity: Tensor) -> Losses:
    shape = source.shape[1:]
    halved = (shape[0], *(max(2, count // 2) for count in shape[1:]))  # as VoxelMorph integrates
    coarse = resize(velocity * voxel_size(shape, velocity.device), halved)
    field, inverse = integrate(torch.cat([coarse, -coarse]), SQUARINGS).chunk(2)
    there = warp(torch.stack([source.real, source.imag], 1), field, shape)
    back = warp(there, inverse, shape)
    return Losses(
        similarity=_mean_square(seen(torch.complex(*there.unbind(1))) - target),
        inverse=_mean_square(seen(torch.complex(*back.unbind(1)) - source)),
        smoothness=torch.stack(
            [velocity.diff(dim=axis).square().mean() for axis in range(-velocity.shape[1], 0)]
        ).sum(),
    )


def _mean_square(values: Tensor) -> Tensor:
    return 2 * torch.view_as_real(values).square().mean()
