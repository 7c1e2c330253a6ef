"""One frame's deformation, placed in millimetres on the prior's grid."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from ksregnet_core.motion import summaries
from ksregnet_core.motion.fields import components, identity
from ksregnet_core.motion.warping import Box, Grid, integrate, regrid, sample, warp_between

MOST_STRETCH, MOST_STEPS, CLOSE_ENOUGH = 4.0, 400, 1e-5  # of `undo`; the last is in box units


@dataclass(frozen=True)
class Deformation:
    """frame(r) = prior(r + field(r)). Both tensors are fields of batch 1 over `box`, as `motion.fields` has them."""

    velocity: Tensor
    field: Tensor  # the velocity, integrated
    squarings: int
    box: Box

    @classmethod
    def of(cls, velocity: Tensor, squarings: int, box: Box) -> "Deformation":
        return cls(velocity, integrate(velocity, squarings), squarings, box)

    @classmethod
    def displacing(cls, field: Tensor, box: Box) -> "Deformation":
        """From a field that no velocity lies behind. With no squarings, the inverse is found by search."""
        return cls(field, field, 0, box)

    @classmethod
    def none(cls, grid: Grid, device: torch.device) -> "Deformation":
        return cls.of(torch.zeros(1, components(grid.shape), min(grid.shape[0], 2), 2, 2, device=device), 0, grid.box)

    @cached_property
    def inverse(self) -> "Deformation":
        if not self.squarings:
            return self.displacing(undo(self.field, identity(self.field.shape[2:], self.field.device)), self.box)
        return self.of(-self.velocity, self.squarings, self.box)

    @cached_property
    def range_mm(self) -> np.ndarray:
        """The least and the greatest value of each component, as (2, [z, y, x]); NaN if the field is not finite."""
        return summaries.extremes(self._on_host) * (self.box.size_mm / 2)

    @property
    def folds(self) -> bool:
        return summaries.folds(self._on_host)

    def pull(self, volume: Tensor, box: Box, onto: Grid) -> np.ndarray:
        """How a real (z, y, x) volume that covers `box` in the prior looks now. Its border goes on for ever."""
        return warp_between(volume[None, None], box, self.field, self.box, onto)[0, 0].cpu().numpy()

    def field_mm(self, onto: Grid | None = None) -> np.ndarray:
        """(3, z, y, x); by default on the field's own grid."""
        moves = regrid(self.field[0], self.box, onto).cpu().numpy() if onto else self._on_host
        field = np.zeros((3, *moves.shape[1:]), np.float32)
        field[self._axes] = moves
        field *= self.box.size_mm[:, None, None, None] / 2
        return field

    def move_points(self, points_mm: ArrayLike) -> np.ndarray:
        """Where (n, [z, y, x]) points of the prior are in this frame. They move by the inverse field."""
        points, axes = np.array(points_mm, float), self._axes
        half = self.box.size_mm[axes] / 2
        at = torch.from_numpy((points[:, axes] - self.box.corner_mm[axes]) / half - 1).to(self.field)
        at = at.T[None, :, None, None]
        moves = sample(self.inverse.field, at) if self.squarings else undo(self.field, at)
        points[:, axes] += moves[0, :, 0, 0].T.cpu().numpy() * half
        return points

    @cached_property
    def _on_host(self) -> np.ndarray:
        return np.ascontiguousarray(self.field.cpu().numpy()[0])

    @property
    def _axes(self) -> slice:
        """Those of z, y and x that the field has a component along."""
        return slice(3 - self.field.shape[1], 3)


def undo(field: Tensor, at: Tensor) -> Tensor:
    """The inverse field at some positions: the moves with move + field(at + move) = 0.

    Whole fixed-point steps would overshoot wherever the field stretches more than twofold, as a heart's does.
    """
    moves = torch.zeros_like(at)
    for _ in range(MOST_STEPS):
        missed = moves + sample(field, at + moves)
        if not (missed.abs() > CLOSE_ENOUGH).any():
            break
        moves = moves - missed / MOST_STRETCH
    return moves
