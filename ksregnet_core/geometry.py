"""Where a grid of voxels lies in the patient."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

Shape = tuple[int, int, int]
Vector = tuple[float, float, float]


@dataclass(frozen=True)
class Geometry:
    """A (z, y, x) grid in patient coordinates: LPS, millimetres.

    Voxel n // 2 lies at `position`; x runs along `read_dir`, y along `phase_dir` and z along `slice_dir`.
    """

    shape: Shape
    spacing_mm: Vector
    position: Vector = (0.0, 0.0, 0.0)
    read_dir: Vector = (1.0, 0.0, 0.0)
    phase_dir: Vector = (0.0, 1.0, 0.0)
    slice_dir: Vector = (0.0, 0.0, 1.0)

    @property
    def axes(self) -> np.ndarray:
        """(3, 3): its columns are the LPS directions of z, y and x."""
        return np.array([self.slice_dir, self.phase_dir, self.read_dir], float).T

    @property
    def pose(self) -> dict[str, Vector]:
        """The position and the three directions, by the names that MRD headers give them."""
        return {name: getattr(self, name) for name in ("position", "read_dir", "phase_dir", "slice_dir")}

    @property
    def affine(self) -> np.ndarray:
        """(4, 4), from a (z, y, x) voxel index to LPS."""
        affine = np.eye(4)
        affine[:3, :3] = self.axes * self.spacing_mm
        affine[:3, 3] = self.position - affine[:3, :3] @ (np.array(self.shape) // 2)
        return affine

    def to_lps(self, points_mm: ArrayLike) -> np.ndarray:
        """From (..., [z, y, x]) millimetres past the first voxel's centre to (..., LPS)."""
        return np.asarray(points_mm) @ self.axes.T + self.affine[:3, 3]

    def from_lps(self, points: ArrayLike) -> np.ndarray:
        """The inverse of `to_lps`."""
        return (np.asarray(points) - self.affine[:3, 3]) @ np.linalg.inv(self.axes).T

    def resized(self, shape: Shape) -> "Geometry":
        """The same voxels, grown or cropped about voxel n // 2."""
        return replace(self, shape=shape)

    def over(self, corner_mm: np.ndarray, size_mm: np.ndarray, shape: Shape) -> "Geometry":
        """Another grid with the same axes, which fills a box. Its outer corner is a point as `to_lps` takes them."""
        spacing = size_mm / shape
        middle = self.to_lps(corner_mm + (np.array(shape) // 2 + 0.5) * spacing)
        return replace(self, shape=shape, spacing_mm=tuple(spacing), position=tuple(middle))


def central(shape: tuple[int, ...], within: tuple[int, ...]) -> tuple[slice, ...]:
    """The slices that crop an array of shape `within` to `shape`, keeping voxel n // 2 in its place."""
    return tuple(slice(m // 2 - n // 2, m // 2 - n // 2 + n) for n, m in zip(shape, within, strict=True))
