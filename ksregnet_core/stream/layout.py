"""How a scan's spokes fill space: one slice, a stack of slices, a stack-of-stars or a koosh ball."""

import math
from collections.abc import Sequence
from enum import StrEnum
from itertools import product

import numpy as np

from ksregnet_core import limits
from ksregnet_core.errors import ScanError
from ksregnet_core.formats.header import Limit, ScanHeader
from ksregnet_core.formats.messages import Acquisition
from ksregnet_core.geometry import Geometry, Shape
from ksregnet_core.stream import shapes
from ksregnet_core.stream.partitions import PARTITIONS, Partitions, has_depth
from ksregnet_core.stream.poses import (
    DIRECTION_TOLERANCE,
    POSE,
    pose_vectors,
    same_pose,
    slice_spacing,
)

MOST_COVERED_SIDES = 16  # with oversampling, in the image's longest side
SMALLEST_FOV_MM = 2


class Kind(StrEnum):
    SLICE = "slice"
    STACK = "slice stack"
    STARS = "stack-of-stars"
    KOOSH = "koosh ball"


def kind_of(header: ScanHeader) -> Kind:
    """What the header describes; the spokes have the last word. A scan that cannot be tracked is refused.

    One that is called Cartesian is not refused yet, since several converters call every scan so.
    """
    if header.trajectory == "spiral":
        raise shapes.NotRadial("spiral")
    if header.trajectory == "epi":
        raise shapes.NotRadial("Cartesian (EPI)")
    _check_size(header.recon.shape, 1)
    if min(header.recon.fov_mm[1:]) < SMALLEST_FOV_MM:
        raise ScanError(f"the header's field of view is under {SMALLEST_FOV_MM} mm: it must be in mm, not metres")
    if not has_depth(header):
        return Kind.STACK if header.limits.get("slice", Limit()).count > 1 else Kind.SLICE
    return Kind.STARS if header.limits.get(PARTITIONS, Limit()).count > 1 else Kind.KOOSH


def declared_lanes(header: ScanHeader) -> int:
    """How many slices or partitions the header's `encodingLimits` promise; 0 if they do not say."""
    counters = ("slice", PARTITIONS) if has_depth(header) else ("slice",)
    most = max((header.limits[name].count for name in counters if name in header.limits), default=0)
    _check_size((1 if has_depth(header) else max(most, 1), *header.recon.shape[1:]), most)
    return 0 if most <= 1 and has_depth(header) else max(most, 0)


def _check_size(shape: Shape, lanes: int) -> None:
    limits.SIDE.check(max(*shape, lanes), "the header's image")
    limits.VOXELS.check(math.prod(shape), "the header's image")


class Layout:
    """Sorts readouts into lanes (slices, or partitions, or the one of a koosh ball) and finds where they lie.

    `spokes` are the scan's first, with some of every lane, and `stored` is their trajectory if they have one.
    """

    def __init__(self, header: ScanHeader, spokes: Sequence[Acquisition], stored: np.ndarray | None) -> None:
        self._encoded, self._recon, self._partitions = header.encoded, header.recon, Partitions(header, spokes)
        slices = sorted({spoke.head.idx.slice for spoke in spokes})
        self.kind = _kind(header, len(slices), len(self._partitions.labels), stored)
        self.volumetric = self.kind in (Kind.STARS, Kind.KOOSH)
        self.stored_axes = 3 if self.kind is Kind.KOOSH else 2
        partitions = [None] if self.kind is Kind.KOOSH else self._partitions.labels
        self._lanes = {labels: lane for lane, labels in enumerate(product(slices, partitions))}
        self.lanes = len(self._lanes)
        self.shape = self._recon.shape if self.volumetric else (self.lanes, *self._recon.shape[1:])
        _check_size(self.shape, self.lanes)
        if self.kind is Kind.STARS and abs(self.kz()).max() > 0.51:
            raise ScanError("the header's partitions and their `center` reach past the image's resolution along z")
        self._poses: dict[int, bytes] = {}

    def kz(self) -> np.ndarray:
        """Of each partition of a stack-of-stars, in cycles per voxel."""
        return self._partitions.steps * self._recon.spacing_mm[0] / self._encoded.fov_mm[0]

    def lane(self, spoke: Acquisition) -> int:
        head = spoke.head
        lane = self._lanes.get((head.idx.slice, None if self.kind is Kind.KOOSH else self._partitions.label(spoke)))
        if lane is None:
            raise ScanError(
                "a slice or partition begins late in the scan: all must be measured in turn, for every frame, "
                "and the header's encodingLimits should list them"
            )
        pose = bytes(head)[POSE]
        if self._poses.setdefault(lane, pose) != pose and not same_pose(
            pose_vectors(pose), pose_vectors(self._poses[lane])
        ):
            raise ScanError("the image's position or orientation changes during the scan, so the prior no longer fits")
        return lane

    def encoded_shape(self, step: float) -> Shape:
        """How many voxels the sampling covers without aliasing."""
        dz, dy, dx = self._recon.spacing_mm
        covered = (self._encoded.fov_mm[0] / dz if self.volumetric else 0, dx / dy / step, 1 / step)
        z, y, x = (max(count, round(extent)) for count, extent in zip(self.shape, covered, strict=True))
        if max(z, y, x) > MOST_COVERED_SIDES * max(self.shape):
            raise ScanError(f"the header's encodedSpace is over {MOST_COVERED_SIDES} times the image's longest side")
        limits.COVERED_VOXELS.check(z * y * x, "the header's encodedSpace")
        return z, y, x

    def place(self) -> tuple[Geometry, list[int]]:
        """The image's grid, and the lanes in its order. Every lane must have been seen."""
        poses = np.array([pose_vectors(self._poses[lane]) for lane in range(self.lanes)])
        position, directions = poses[0, 0], poses[0, 1:]
        if not np.isfinite(poses).all() or abs(directions @ directions.T - np.eye(3)).max() > 5 * DIRECTION_TOLERANCE:
            raise ScanError("the scan's read_dir, phase_dir and slice_dir are not perpendicular unit vectors")
        order, (dz, dy, dx) = list(range(self.lanes)), self._recon.spacing_mm
        if self.kind is Kind.STACK:
            order = np.argsort(poses[:, 0] @ directions[2]).tolist()
            if not (spacing := slice_spacing(poses[order], directions[2])):
                raise ScanError("the slices do not form a volume: they must be parallel, aligned and evenly spaced")
            position, dz = poses[order[self.lanes // 2], 0], spacing
        return Geometry(self.shape, (dz, dy, dx), *(tuple(v.tolist()) for v in (position, *directions))), order


def _kind(header: ScanHeader, slices: int, partitions: int, stored: np.ndarray | None) -> Kind:
    ball = shapes.is_ball(stored)
    if not has_depth(header):
        if partitions > 1 or (ball and stored is not None and stored[..., 2].min() < 0):
            raise ScanError("the spokes have several partitions or run along kz, but the header's matrix is 2D")
    elif ball or partitions > 1 or slices == 1:
        if slices > 1:
            raise ScanError(f"this scan has {slices} 3D slabs, and only one can be tracked")
        return Kind.STARS if partitions > 1 and not ball else Kind.KOOSH
    return Kind.STACK if slices > 1 else Kind.SLICE
