"""One frame's deformation, placed in millimetres on the prior's grid."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from ksregnet_core.geometry import Vector
from ksregnet_core.motion.fields import components, integrate, sample
from ksregnet_core.motion.filters import along_axes, interpolation


@dataclass(frozen=True)
class Box:
    """What a grid covers: its outer corner and size, as (z, y, x) millimetres from the prior's first voxel's centre."""

    corner_mm: np.ndarray
    size_mm: np.ndarray

    @classmethod
    def around(cls, shape: Sequence[int], spacing_mm: Vector) -> "Box":
        """The box of a grid that starts at the prior's first voxel."""
        return cls(np.multiply(spacing_mm, -0.5), np.multiply(shape, spacing_mm))

    def to_mm(self, at: Tensor, axis: int) -> Tensor:
        """From box units, in which the faces lie at -1 and 1."""
        return (at + 1) * float(self.size_mm[axis] / 2) + float(self.corner_mm[axis])

    def from_mm(self, mm: Tensor, axis: int) -> Tensor:
        return (mm - float(self.corner_mm[axis])) * float(2 / self.size_mm[axis]) - 1


@dataclass(frozen=True)
class Deformation:
    """frame(r) = prior(r + field(r)). Both tensors are fields of batch 1 over `box`, as `motion.fields` has them."""

    velocity: Tensor
    field: Tensor  # the velocity, integrated
    squarings: int
    box: Box

    @classmethod
    def none(cls, shape: Sequence[int], spacing_mm: Vector, device: torch.device) -> "Deformation":
        still = torch.zeros(1, components(tuple(shape)), min(shape[0], 2), 2, 2, device=device)
        return cls(still, still, 0, Box.around(shape, spacing_mm))

    @cached_property
    def inverse(self) -> "Deformation":
        return Deformation(-self.velocity, integrate(-self.velocity, self.squarings), self.squarings, self.box)

    @property
    def axes(self) -> list[int]:
        """Which of z, y and x the field has a component along."""
        return list(range(3 - self.field.shape[1], 3))

    @cached_property
    def range_mm(self) -> np.ndarray:
        """The least and the greatest value of each component, as (2, [z, y, x])."""
        extremes, flat = np.zeros((2, 3)), self.field[0].flatten(1)
        extremes[:, self.axes] = torch.stack([flat.amin(1), flat.amax(1)]).cpu().numpy()
        return extremes * self.box.size_mm / 2

    def at(self, positions_mm: Sequence[Tensor], units_mm: np.ndarray) -> Tensor:
        """The field on the grid that z, y and x positions span, each component in its own unit of length."""
        matrices: list[Tensor | None] = [None, None, None]
        for axis in self.axes:
            matrices[axis] = interpolation(self.box.from_mm(positions_mm[axis], axis), self.field.shape[axis + 2])
        scales = self.field.new_tensor((self.box.size_mm / 2 / units_mm)[self.axes])
        return along_axes(self.field * scales[:, None, None, None], matrices)

    def field_mm(self, shape: Sequence[int], spacing_mm: np.ndarray) -> np.ndarray:
        """(3, z, y, x), on the prior's grid."""
        field = np.zeros((3, *shape), np.float32)
        field[self.axes] = self.at(_positions((0, 0, 0), shape, spacing_mm, self.field.device), np.ones(3))[0].cpu()
        return field

    def move_points(self, points_mm: ArrayLike) -> np.ndarray:
        """Where (n, [z, y, x]) points of the prior are in this frame. They move by the inverse field."""
        points, axes = np.array(points_mm, float), self.axes
        half = self.box.size_mm[axes] / 2
        at = torch.from_numpy((points[:, axes] - self.box.corner_mm[axes]) / half - 1).to(self.field)
        points[:, axes] += sample(self.inverse.field, at.T[None, :, None, None])[0, :, 0, 0].T.cpu().numpy() * half
        return points


class Carried:
    """A real (z, y, x) block of the prior's grid that moves with the tissue. `start` is its first voxel's index."""

    def __init__(self, block: np.ndarray, spacing_mm: Vector, start: ArrayLike, outside: str) -> None:
        self.shape, self.spacing_mm, self.start = block.shape, np.array(spacing_mm), np.array(start)
        self._block, self._outside = torch.from_numpy(np.array(block, np.float32, order="C"))[None, None], outside
        self._box = Box((self.start - 0.5) * spacing_mm, self.shape * self.spacing_mm)

    def pull(self, deformation: Deformation, start: np.ndarray, shape: Sequence[int]) -> np.ndarray:
        """How a block of the frame, given by its first voxel's index and its shape, looks."""
        self._block = self._block.to(deformation.field.device)
        positions = _positions(start, shape, self.spacing_mm, self._block.device)
        at = deformation.at(positions, self._box.size_mm / 2)
        for component, axis in zip(at[0], deformation.axes, strict=True):
            component += self._box.from_mm(positions[axis], axis).view(-1, *[1] * (2 - axis))
        return sample(self._block, at, self._outside)[0, 0].cpu().numpy()


def _positions(
    start: Iterable[int], shape: Sequence[int], spacing_mm: np.ndarray, device: torch.device
) -> list[Tensor]:
    spans = zip(start, shape, spacing_mm, strict=True)
    return [torch.arange(first, first + count, device=device) * float(step) for first, count, step in spans]
