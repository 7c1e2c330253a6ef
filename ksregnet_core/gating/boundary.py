"""The gate in space: how much of the target lies outside it.

A structure is the union of its voxels, taken as boxes, and the gate is everything within the margin of that. Both are
laid out once on finer cells, so that a frame costs only a few look-ups.
"""

import math

import numpy as np
from scipy import fft, ndimage

from ksregnet_core.geometry import Vector

FINEST_MM = 0.5
MOST_CELLS = 2**18  # a large gate gets coarser cells, down to the voxels themselves
MOST_POINTS = 4000  # of a moved mask
DECIMALS = 5  # the rest is the FFT's rounding, which would hold the beam where no share at all may lie outside


class Boundary:
    """`target` and `base` are boolean (z, y, x), and not empty. One slice is taken as a plane, with no z.

    Points and shifts are (..., [z, y, x]) millimetres. Whatever is outside the volume is outside the gate.
    """

    def __init__(self, target: np.ndarray, base: np.ndarray, spacing_mm: Vector, margin_mm: float) -> None:
        self.in_plane = len(target) == 1
        self._axes = slice(int(self.in_plane), 3)
        self._shape, self._spacing = target.shape, np.array(spacing_mm, float)
        self.centre_mm = _voxels(target).mean(0) * self._spacing
        spacing = self._spacing[self._axes]
        target, base = (mask.reshape(mask.shape[self._axes]) for mask in (target, base))
        self._box, target_box = _box(base, np.ceil(margin_mm / spacing)), _box(target, 0)
        self._split = _split(np.maximum(base[self._box].shape, target[target_box].shape), spacing)
        self._cell_mm = spacing / self._split
        self._cells = _within(_finer(base[self._box], self._split), self._cell_mm, margin_mm)
        corner, target_corner = (np.array([span.start for span in box]) * spacing for box in (self._box, target_box))
        self._of_target = self._overlap(_finer(target[target_box], self._split), target_corner - corner)
        self._of_voxel = self._overlap(np.ones(self._split), -corner)

    def outside(self, shifts_mm: np.ndarray) -> np.ndarray:
        """The share outside, 0 to 1, of the target in its planned shape, moved by each of (n, 3) shifts."""
        return (1 - self._look_up(self._of_target, shifts_mm)).round(DECIMALS)

    def outside_as(self, mask: np.ndarray, centre_mm: np.ndarray, ahead_mm: np.ndarray) -> float:
        """The share outside of the target in the shape of `mask`, whose exact centre is given, moved by `ahead_mm`."""
        voxels = _voxels(mask)
        if not len(voxels):
            return 0.0  # it fell between the voxels, or left the volume, which `outside` sees
        at_the_edge = (voxels.min(0) == 0) | (voxels.max(0) == np.array(self._shape) - 1)
        rounding = centre_mm - voxels.mean(0) * self._spacing
        rounding[at_the_edge] = 0  # the mask may be cut off there, and then has another centre
        points = voxels[:: math.ceil(len(voxels) / MOST_POINTS)] * self._spacing + rounding + ahead_mm
        return round(1 - float(self._look_up(self._of_voxel, points).mean()), DECIMALS)

    def inside(self) -> np.ndarray:
        """float32 (z, y, x): the share of each voxel that is within the gate."""
        shares = np.zeros(self._shape[self._axes], np.float32)
        blocks = np.column_stack([shares[self._box].shape, self._split]).ravel()
        shares[self._box] = self._cells.reshape(blocks).mean(tuple(range(1, len(blocks), 2)))
        return shares.reshape(self._shape)

    def _overlap(self, shape: np.ndarray, corner_mm: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The share of `shape` inside for each whole-cell shift, and the index of no shift, where its corner lies
        `corner_mm` from the gate's. Between whole cells, the share is exactly the linear interpolation of these."""
        full = np.add(self._cells.shape, shape.shape) - 1
        size = [fft.next_fast_len(int(length), real=True) for length in full]
        table = fft.irfftn(fft.rfftn(self._cells, size) * fft.rfftn(np.flip(shape / shape.sum()), size), size)
        return np.pad(table[tuple(map(slice, full))].clip(0, 1), 1), corner_mm / self._cell_mm + shape.shape

    def _look_up(self, overlap: tuple[np.ndarray, np.ndarray], shifts_mm: np.ndarray) -> np.ndarray:
        table, origin = overlap
        return ndimage.map_coordinates(table, (origin + shifts_mm[:, self._axes] / self._cell_mm).T, order=1)


def _voxels(mask: np.ndarray) -> np.ndarray:
    """`np.argwhere`, which is ten times slower on a large, nearly empty mask."""
    return np.array(np.unravel_index(np.flatnonzero(mask), mask.shape)).T


def _box(mask: np.ndarray, reach: np.ndarray | int) -> tuple[slice, ...]:
    """Around the mask and `reach` voxels more, as far as the volume goes."""
    voxels = _voxels(mask)
    low, high = np.clip([voxels.min(0) - reach, voxels.max(0) + 1 + reach], 0, mask.shape).astype(int).tolist()
    return tuple(map(slice, low, high))


def _split(voxels: np.ndarray, spacing_mm: np.ndarray) -> np.ndarray:
    """Cells to a voxel, along each axis."""
    cell_mm = max(FINEST_MM, (np.prod(voxels * spacing_mm) / MOST_CELLS) ** (1 / len(voxels)))
    return np.ceil(spacing_mm / cell_mm).astype(int)


def _finer(mask: np.ndarray, split: np.ndarray) -> np.ndarray:
    return np.kron(mask, np.ones(split, bool))


def _within(cells: np.ndarray, cell_mm: np.ndarray, margin_mm: float) -> np.ndarray:
    """The share of each cell within the margin of `cells`. Distances are taken at the corners, where they are exact."""
    corners = ndimage.maximum_filter(np.pad(cells, (0, 1)), 2, mode="constant")
    distance = ndimage.distance_transform_edt(~corners, cell_mm)
    own = (slice(1, None),) * cells.ndim
    nearest, farthest = ndimage.minimum_filter(distance, 2)[own], ndimage.maximum_filter(distance, 2)[own]
    across = np.maximum(farthest - nearest, cell_mm.min())
    return np.where(cells, 1, ((margin_mm - nearest) / across).clip(0, 1))
