"""Pulling volumes through fields, and integrating velocities. `motion.fields` has the conventions."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ksregnet_core.geometry import Vector
from ksregnet_core.motion import cpu_warp
from ksregnet_core.motion.fields import components, identity
from ksregnet_core.motion.filters import along_axes, interpolation, resize
from ksregnet_core.parallel import VOXELS_A_THREAD, in_parts


class Box(NamedTuple):
    """What a grid covers: its outer corner and size, as (z, y, x) millimetres from the prior's first voxel's centre."""

    corner_mm: np.ndarray
    size_mm: np.ndarray

    @classmethod
    def around(cls, shape: Sequence[int], spacing_mm: Vector | np.ndarray, start: Sequence[int] = (0, 0, 0)) -> "Box":
        """The box of a block of the prior's voxels, the first of which has the index `start`."""
        return cls((np.asarray(start) - 0.5) * spacing_mm, np.multiply(shape, spacing_mm, dtype=float))


class Grid(NamedTuple):
    shape: tuple[int, ...]
    box: Box

    @classmethod
    def of(cls, shape: Sequence[int], spacing_mm: Vector | np.ndarray, start: Sequence[int] = (0, 0, 0)) -> "Grid":
        """The prior's own voxels: all of them, or a block as for `Box.around`."""
        return cls(tuple(shape), Box.around(shape, spacing_mm, start))

    def indices_in(self, other: "Grid", device: torch.device | None = None) -> list[Tensor]:
        """For each of z, y and x, where this grid's voxels lie among another's."""
        lines = zip(self.shape, *cpu_warp.place(*map(_plain, (other, other, self)))[:2].tolist(), strict=True)
        return [first + step * torch.arange(count, device=device) for count, first, step in lines]


def sample(volume: Tensor, at: Tensor, outside: str = "border") -> Tensor:
    """Interpolate linearly at the positions `at`. Beyond its faces the volume is its "border", or "zeros"."""
    if at.requires_grad or volume.requires_grad:  # at a position that is NaN, grid_sample's backward pass crashes
        at = at.nan_to_num(0)
    # grid_sample wants (x, y, z) positions: it costs less to turn the volume round than to copy them.
    if at.shape[1] == 2:
        flat = F.grid_sample(volume[:, :, 0].mT, at[:, :, 0].movedim(1, -1), "bilinear", outside, False)
        return flat[:, :, None]
    return F.grid_sample(volume.transpose(2, 4), at.movedim(1, -1), "bilinear", outside, False)


def warp(volume: Tensor, field: Tensor, shape: tuple[int, ...]) -> Tensor:
    """The volume pulled through a field, on a (z, y, x) grid. All three cover the same box."""
    if _can_be_compiled(field):
        return _compiled(volume, field, shape, _placing_in_one_box(volume.shape[2:], field.shape[2:], shape))
    return sample(volume, resize(field, shape) + identity(shape, field.device))


def warp_between(volume: Tensor, volume_box: Box, field: Tensor, field_box: Box, onto: Grid) -> Tensor:
    """The same for a batch of 1, when each covers a box of its own."""
    source = Grid(volume.shape[2:], volume_box)
    if field.is_cpu:
        return _compiled(volume, field, onto.shape, _placing(source, Grid(field.shape[2:], field_box), onto))
    at, indices = regrid(field, field_box, onto), onto.indices_in(source, field.device)
    for component, axis in zip(at[0], range(3 - components(source.shape), 3), strict=True):
        component *= field_box.size_mm[axis] / volume_box.size_mm[axis]
        component += ((2 * indices[axis] + 1) / source.shape[axis] - 1).view(-1, *[1] * (2 - axis))
    return sample(volume, at)


def regrid(volume: Tensor, box: Box, onto: Grid) -> Tensor:
    """A smooth (..., z, y, x) volume, interpolated on another grid."""
    shape = volume.shape[-3:]
    lines = zip(onto.indices_in(Grid(shape, box), volume.device), shape, strict=True)
    return along_axes(volume, [interpolation(index, count) for index, count in lines])


def integrate(velocity: Tensor, squarings: int) -> Tensor:
    """The displacement that a stationary velocity makes in unit time, by scaling and squaring (Arsigny et al. 2006).

    Integrating the negated velocity gives the inverse.
    """
    field = velocity / 2**squarings
    if _can_be_compiled(field) and field.numel() < 2 * VOXELS_A_THREAD:
        field = field.contiguous()
        cpu_warp.square(field.numpy()[0], _placing_in_one_box(*[field.shape[2:]] * 3), squarings)
        return field
    for _ in range(squarings):
        field = field + warp(field, field, field.shape[2:])
    return field


def _can_be_compiled(field: Tensor) -> bool:
    return field.is_cpu and len(field) == 1 and not torch.is_grad_enabled()


def _compiled(volume: Tensor, field: Tensor, shape: tuple[int, ...], placing: np.ndarray) -> Tensor:
    out = np.empty((1, volume.shape[1], *shape), np.float32)
    source, shifts = (np.ascontiguousarray(x.numpy()[0]) for x in (volume, field))
    threads = min(torch.get_num_threads(), out.size // VOXELS_A_THREAD)
    in_parts(lambda first, stop: cpu_warp.pull(source, shifts, placing, out[0], first, stop), shape[0], threads)
    return torch.from_numpy(out)


def _placing(volume: Grid, field: Grid, onto: Grid) -> np.ndarray:
    return cpu_warp.place(_plain(volume), _plain(field), _plain(onto)).astype(np.float32)


def _plain(grid: Grid) -> cpu_warp.PlainGrid:
    return tuple(grid.shape), *grid.box


@cache
def _placing_in_one_box(*shapes: tuple[int, ...]) -> np.ndarray:
    return _placing(*(Grid(shape, Box(np.zeros(3), np.ones(3))) for shape in shapes))
