"""Warping and integration, on batches of tensors.

Volumes are (batch, channel, z, y, x). A field is a volume whose channels are its components: (z, y, x), or (y, x) when
there is one slice. Positions and fields are in box units, in which a grid's outer faces lie at -1 and 1, so one field
serves every resolution of the same box. Fields pull: warped(r) = volume(r + field(r)).
"""

from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor


def components(shape: tuple[int, ...]) -> int:
    """How many directions things can move in, on a (z, y, x) grid."""
    return 2 if shape[0] == 1 else 3


def centres(count: int, device: torch.device | None = None) -> Tensor:
    """The voxel centres along one axis."""
    return (2 * torch.arange(count, device=device) + 1) / count - 1


@lru_cache(maxsize=64)
@torch.inference_mode(False)
def identity(shape: tuple[int, ...], device: torch.device) -> Tensor:
    """The position of every voxel, as a field of batch 1."""
    axes = torch.meshgrid(*(centres(count, device) for count in shape), indexing="ij")
    return torch.stack(axes[-components(shape) :])[None]


def sample(volume: Tensor, at: Tensor, outside: str = "border") -> Tensor:
    """Interpolate linearly at the positions `at`. Beyond its faces the volume is its "border", or "zeros"."""
    # grid_sample wants (x, y, z) positions: it costs less to turn the volume round than to copy them.
    if at.shape[1] == 2:
        flat = F.grid_sample(volume[:, :, 0].mT, at[:, :, 0].movedim(1, -1), "bilinear", outside, False)
        return flat[:, :, None]
    return F.grid_sample(volume.transpose(2, 4), at.movedim(1, -1), "bilinear", outside, False)


def warp(volume: Tensor, field: Tensor) -> Tensor:
    """The volume pulled through a field that covers the same box, on the field's grid."""
    return sample(volume, field + identity(field.shape[2:], field.device))


def integrate(velocity: Tensor, squarings: int) -> Tensor:
    """The displacement that a stationary velocity makes in unit time, by scaling and squaring (Arsigny et al. 2006).

    Integrating the negated velocity gives the inverse.
    """
    field = velocity / 2**squarings
    for _ in range(squarings):
        field = field + warp(field, field)
    return field


def jacobian(field: Tensor) -> Tensor:
    """The volume ratio of r + field(r) between neighbouring voxels, (batch, z, y, x). It folds where that is <= 0."""
    axes = range(5 - field.shape[1], 5)
    inner = field[(..., *[slice(-1)] * len(axes))]
    rows = []
    for index, axis in enumerate(axes):
        ahead = field[(..., *[slice(1, None) if other == axis else slice(-1) for other in axes])]
        row = list(((ahead - inner) * (field.shape[axis] / 2)).unbind(1))
        row[index] = row[index] + 1
        rows.append(row)
    if len(rows) == 2:
        return rows[0][0] * rows[1][1] - rows[0][1] * rows[1][0]
    (a, b, c), (d, e, f), (g, h, i) = rows
    return a * (e * i - f * h) - b * (d * i - f * g) + c * (d * h - e * g)
