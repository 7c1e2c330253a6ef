"""The prior and the planning image around one structure, at one resolution."""

import itertools

import numpy as np
from nibabel.affines import apply_affine, from_matvec
from scipy import ndimage

from ksregnet_core.geometry import Geometry
from ksregnet_core.planning.structures import Volume

SEARCH_MM = 40  # how far a structure is looked for, along each axis
CONTEXT_MM = 32  # of surroundings that can count
THROUGH_PLANE_MM = 12  # how far it is looked for across a single slice
FINEST_MM, VOXEL_BUDGET = 1.2, 120_000
VOXEL_WIDTH = 0.35  # the standard deviation of what a voxel sees, in voxels
SMOOTHING = 0.7  # of the finest working voxel


class Neighbourhood:
    """A box of the prior, `prior`, that reaches `SEARCH_MM` beyond the structure's surroundings where it can.

    Places are (z, y, x) millimetres along the prior's axes, from the structure's planned centre. `window` crops the
    box to the planned structure and its surroundings, and `distance_mm` is how far outside the structure that lies.
    """

    def __init__(self, image: np.ndarray, geometry: Geometry, planning: Volume, planned: np.ndarray) -> None:
        voxels, spacing = np.argwhere(planned), np.array(geometry.spacing_mm)
        self.single = geometry.shape[0] == 1
        self.looks_across = self.single and len(planning.values) > 1
        self.to_lps = from_matvec(geometry.axes, apply_affine(geometry.affine, voxels.mean(0)))
        low, high = _around(voxels, (CONTEXT_MM + SEARCH_MM) / spacing, geometry.shape)
        near = _around(voxels, CONTEXT_MM / spacing, geometry.shape)
        stride = _stride(near[1] - near[0], spacing)
        self.spacing_mm = spacing * stride
        self._first_mm = (low - voxels.mean(0)) * spacing

        # Each image is blurred to the resolution of the coarser, axis by axis, and then a little more.
        own, theirs = geometry.affine[:3, :3] * stride, planning.affine[:3, :3]
        extra = SMOOTHING * self.spacing_mm[1:].min()
        box, kept = tuple(map(slice, low, high)), tuple(slice(None, None, step) for step in stride)
        sigma = _blur(geometry.affine[:3, :3], [own, theirs], extra)
        self.prior = _scaled(ndimage.gaussian_filter(np.abs(image[box]).astype(np.float32), sigma)[kept])
        self.window = tuple(map(slice, (near[0] - low) // stride, -((low - near[1]) // stride)))
        outside = np.ones((high - low).tolist(), bool)[kept]
        outside[tuple(np.minimum(np.round((voxels - low) / stride).astype(int), np.array(outside.shape) - 1).T)] = False
        self.distance_mm = ndimage.distance_transform_edt(outside[self.window], self.spacing_mm)
        self._crop_planning(planning, _blur(theirs, [own], extra))

    def places(self, box: tuple[slice, ...]) -> np.ndarray:
        """(z, y, x, 3): where the voxels in a part of `prior` lie."""
        return np.moveaxis(np.mgrid[box], 0, -1) * self.spacing_mm + self._first_mm

    def sides(self, box: tuple[slice, ...], centre_mm: np.ndarray) -> list[np.ndarray]:
        """The halves of a box on either side of a place, along each axis that the prior has."""
        offsets = self.places(box) - centre_mm
        return [sign * offsets[..., axis] >= 0 for axis in range(self.single, 3) for sign in (1, -1)]

    def planning_at(self, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The planning image at (..., 3) places, and whether it reaches each."""
        indices = apply_affine(self._to_planning, places)
        size = np.array(self._spline.shape)
        within = (np.abs(indices - (size - 1) / 2) <= size / 2).all(-1)
        spread = size > 1
        values = ndimage.map_coordinates(
            self._spline.reshape(size[spread]), np.moveaxis(indices[..., spread], -1, 0), mode="mirror", prefilter=False
        )
        return values, within

    def _crop_planning(self, planning: Volume, sigma: np.ndarray) -> None:
        ends = self.places(self.window)[[0, -1], [0, -1], [0, -1]]
        margin = np.array([THROUGH_PLANE_MM + 2 * self.spacing_mm[0] if self.single else 16, 16, 16])
        corners = list(itertools.product(*zip(ends[0] - margin, ends[1] + margin, strict=True)))
        to_planning = np.linalg.inv(planning.affine) @ self.to_lps
        low, high = _around(apply_affine(to_planning, corners), np.ones(3), planning.values.shape)
        values = planning.values[tuple(map(slice, low, high))].astype(np.float32)
        stride = np.maximum(sigma.astype(int), 1)  # a fine CT is thinned as it is blurred
        for axis in np.flatnonzero(sigma):
            values = ndimage.gaussian_filter1d(values, sigma[axis], axis)
            values = values.take(np.arange(0, values.shape[axis], stride[axis]), axis)
        self._spline = ndimage.spline_filter(_scaled(values), output=np.float32, mode="mirror")
        self._to_planning = from_matvec(np.diag(1 / stride), -low / stride) @ to_planning


def _around(voxels: np.ndarray, margin: np.ndarray, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The ends of a box around (n, 3) `voxels`, within `shape` and never empty."""
    ends = np.clip([np.floor(voxels.min(0) - margin), np.ceil(voxels.max(0) + margin)], 0, np.array(shape) - 1)
    return ends[0].astype(int), ends[1].astype(int) + 1


def _stride(size: np.ndarray, spacing_mm: np.ndarray) -> np.ndarray:
    """Every how many voxels to take along each axis, so that the cost is bounded."""
    stride = np.where(size > 1, np.ceil(FINEST_MM / spacing_mm), 1).astype(int)
    while np.prod(size / stride) > VOXEL_BUDGET:
        stride[np.where(size > 2 * stride, stride * spacing_mm, np.inf).argmin()] += 1
    return stride


def _blur(steps: np.ndarray, others: list[np.ndarray], extra_mm: float) -> np.ndarray:
    """Standard deviations, in voxels whose (LPS, axis) `steps` are given, that make them as coarse as `others`."""
    spacing = np.linalg.norm(steps, axis=0)
    coarsest = np.max([spacing, *(np.linalg.norm((steps / spacing).T @ other, axis=1) for other in others)], 0)
    return np.sqrt(VOXEL_WIDTH**2 * np.maximum(coarsest**2 - spacing**2, 0) + extra_mm**2) / spacing


def _scaled(values: np.ndarray) -> np.ndarray:
    """With no mean and unit variance, so that single precision serves whatever the units."""
    return ((values - values.mean(dtype=float)) / (values.std(dtype=float) or 1)).astype(np.float32)
