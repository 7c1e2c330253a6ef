"""The grids of image files: what their readers and writers share."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ksregnet_core.errors import InputError
from ksregnet_core.geometry import Geometry

FINEST_MM, FURTHEST_MM = 1e-6, 1e7  # no image has voxels so small, or lies so far out
SHEAR_TOLERANCE = 0.01  # cosine of the angle between two axes


@dataclass(frozen=True, eq=False)
class Cine:
    """`images` is float32 or complex64 (phase, z, y, x). `frame_s` is None where the file does not say."""

    images: np.ndarray
    geometry: Geometry
    frame_s: float | None


def affine_geometry(affine: np.ndarray, shape: tuple[int, ...], source: Path | str) -> Geometry:
    """The geometry whose `affine`, from a (z, y, x) index to LPS, this is. `source` is named in the error."""
    spacing = np.linalg.norm(affine[:3, :3], axis=0)
    axes = affine[:3, :3] / np.where(spacing > 0, spacing, 1)
    if not np.allclose(axes.T @ axes, np.eye(3), atol=SHEAR_TOLERANCE):
        raise InputError(f"{source} lies on a sheared or flat grid: resample it to perpendicular axes")
    position = affine[:3, :3] @ (np.array(shape) // 2) + affine[:3, 3]
    nz, ny, nx = shape
    return Geometry((nz, ny, nx), *(tuple(vector.tolist()) for vector in (spacing, position, *axes.T[::-1])))


def check_affine(affine: np.ndarray, source: Path | str) -> None:
    """Refuse a (4, 4) affine, in millimetres, that no arithmetic could be trusted with."""
    if not (np.abs(affine) < FURTHEST_MM).all():
        raise InputError(f"{source} has an affine that is not finite, or lies kilometres from any patient")
    if np.linalg.matrix_rank(affine[:3, :3], FINEST_MM) < 3:
        raise InputError(f"{source} has an affine that gives its voxels no size")


def check_on_grid(shape: tuple[int, ...], geometry: Geometry) -> None:
    if shape != tuple(geometry.shape):
        raise InputError(f"an image of shape {shape} does not fit a grid of {tuple(geometry.shape)}")
