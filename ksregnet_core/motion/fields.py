"""Conventions, and what can be said of a field by itself.

Volumes are (batch, channel, z, y, x). A field is a volume whose channels are its components: (z, y, x), or (y, x) when
there is one slice. Positions and fields are in box units, in which a grid's outer faces lie at -1 and 1, so one field
serves every resolution of the same box. Fields pull: warped(r) = volume(r + field(r)).
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

from ksregnet_core.compiled import formula

Maker = TypeVar("Maker", bound=Callable[..., object])


def constant(make: Maker) -> Maker:
    """Keep the small tensors that a function makes for good: a recorded CUDA graph goes on reading them."""
    return cast(Maker, cache(torch.inference_mode(False)(make)))


def components(shape: tuple[int, ...]) -> int:
    """How many directions things can move in, on a (z, y, x) grid."""
    return 2 if shape[0] == 1 else 3


def centres(count: int, device: torch.device | None = None) -> Tensor:
    """The voxel centres along one axis."""
    return (2 * torch.arange(count, device=device) + 1) / count - 1


@constant
def identity(shape: tuple[int, ...], device: torch.device) -> Tensor:
    """The position of every voxel, as a field of batch 1."""
    axes = torch.meshgrid(*(centres(count, device) for count in shape), indexing="ij")
    return torch.stack(axes[-components(shape) :])[None]


@constant
def voxel_size(shape: tuple[int, ...], device: torch.device) -> Tensor:
    """One voxel in box units, to broadcast against a field."""
    return torch.tensor([2 / count for count in shape[-components(shape) :]], device=device)[:, None, None, None]


def jacobian(field: Tensor) -> Tensor:
    """The volume ratio of r + field(r) between neighbouring voxels, (batch, z, y, x). It folds where that is <= 0."""
    shape, axes = field.shape[2:], range(5 - field.shape[1], 5)
    moved = (field + identity(shape, field.device)) / voxel_size(shape, field.device)
    inner = [slice(-1) if axis in axes else slice(None) for axis in range(5)]
    rows = [moved.diff(dim=axis)[(*inner[:axis], slice(None), *inner[axis + 1 :])].unbind(1) for axis in axes]
    if len(rows) == 2:
        return rows[0][0] * rows[1][1] - rows[0][1] * rows[1][0]
    return determinant(*rows)


@formula
def determinant(first: Sequence[Any], second: Sequence[Any], third: Sequence[Any]) -> Any:
    (a, b, c), (d, e, f), (g, h, i) = first, second, third
    return a * (e * i - f * h) - b * (d * i - f * g) + c * (d * h - e * g)
