"""How a scan's spokes fill space: one slice, a stack of slices, a stack-of-stars or a koosh ball."""

import math
from collections.abc import Sequence
from enum import StrEnum
from itertools import product

import ismrmrd
import numpy as np

from ksregnet_core import limits
from ksregnet_core.errors import ScanError
from ksregnet_core.formats.header import Limit, ScanHeader
from ksregnet_core.formats.messages import Acquisition
from ksregnet_core.geometry import Geometry, Shape
from ksregnet_core.stream import shapes

POSE = slice(ismrmrd.AcquisitionHeader.position.offset, ismrmrd.AcquisitionHeader.patient_table_position.offset)
POSITION_TOLERANCE_MM, DIRECTION_TOLERANCE = 0.1, 2e-3
MOST_COVERED_SIDES = 16  # with oversampling, in the image's longest side
SMALLEST_FOV_MM = 2
PARTITIONS = "kspace_encoding_step_2"
SIEMENS_CENTRE_PARTITION = 6  # in `idx.user`; the header's `center` is then 0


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
    if not _has_depth(header):
        return Kind.STACK if header.limits.get("slice", Limit()).count > 1 else Kind.SLICE
    return Kind.STARS if header.limits.get(PARTITIONS, Limit()).count > 1 else Kind.KOOSH


def declared_lanes(header: ScanHeader) -> int:
    """How many slices or partitions the header's `encodingLimits` promise; 0 if they do not say."""
    counters = ("slice", PARTITIONS) if _has_depth(header) else ("slice",)
    most = max((header.limits[name].count for name in counters if name in header.limits), default=0)
    _check_size((1 if _has_depth(header) else max(most, 1), *header.recon.shape[1:]), most)
    return 0 if most <= 1 and _has_depth(header) else max(most, 0)


def _has_depth(header: ScanHeader) -> bool:
    partitioned = header.encoded.shape[0] > 1 and header.limits.get(PARTITIONS, Limit()).count > 1
    return header.recon.shape[0] > 1 or partitioned


def _check_size(shape: Shape, lanes: int) -> None:
    limits.SIDE.check(max(*shape, lanes), "the header's image")
    limits.VOXELS.check(math.prod(shape), "the header's image")


class Partitions:
    """The partitions among a scan's first spokes, and where in kz they lie.

    They go by `kspace_encode_step_2`, or where that stands still, by a stored kz.
    """

    def __init__(self, header: ScanHeader, spokes: Sequence[Acquisition]) -> None:
        counters = np.array([spoke.head.idx.kspace_encode_step_2 for spoke in spokes])
        kz = np.array([shapes.stored_kz(spoke) if _has_depth(header) else None for spoke in spokes], float)
        stored = not np.isnan(kz).any() and bool(np.ptp(kz))
        self._by_kz = stored and not np.ptp(counters)
        self.labels: list[float] = np.unique(kz if self._by_kz else counters).tolist()
        self.steps = np.array(self.labels, float)  # from k = 0, in units of one over the encoded field of view
        if self._by_kz:
            self.steps /= np.diff(self.steps).min()
        elif stored and (line := _line(counters, kz)):
            self.steps = line[0] * (self.steps - line[1])
        else:
            centres = header.limits.get(PARTITIONS, Limit()).center, spokes[0].head.idx.user[SIEMENS_CENTRE_PARTITION]
            inside = (centre for centre in centres if self.labels[0] < centre <= self.labels[-1])
            self.steps -= next(inside, self.labels[len(self.labels) // 2])

    def label(self, spoke: Acquisition) -> float | None:
        return shapes.stored_kz(spoke) if self._by_kz else spoke.head.idx.kspace_encode_step_2


def _line(counters: np.ndarray, kz: np.ndarray) -> tuple[float, float] | None:
    """Which way kz runs with the counter, and the count at which it is 0; None if the column is no such kz."""
    slope, offset = np.polyfit(counters - counters.min(), kz, 1)
    if not abs(offset + slope * (counters - counters.min()) - kz).max() < 0.01 * abs(slope) or kz.min() * kz.max() >= 0:
        return None
    return np.sign(slope), round(2 * (counters.min() - offset / slope)) / 2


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
        if self._poses.setdefault(lane, pose) != pose and not _same(_vectors(pose), _vectors(self._poses[lane])):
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
        poses = np.array([_vectors(self._poses[lane]) for lane in range(self.lanes)])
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
    if not _has_depth(header):
        if partitions > 1 or (ball and stored is not None and stored[..., 2].min() < 0):
            raise ScanError("the spokes have several partitions or run along kz, but the header's matrix is 2D")
    elif ball or partitions > 1 or slices == 1:
        if slices > 1:
            raise ScanError(f"this scan has {slices} 3D slabs, and only one can be tracked")
        return Kind.STARS if partitions > 1 and not ball else Kind.KOOSH
    return Kind.STACK if slices > 1 else Kind.SLICE


def pose_of(head: ismrmrd.AcquisitionHeader) -> np.ndarray:
    """Rows: position, read_dir, phase_dir, slice_dir. With no directions, they are the patient's x, y and z."""
    return _vectors(bytes(head)[POSE])


def _vectors(pose: bytes) -> np.ndarray:
    with np.errstate(invalid="ignore"):  # what is not finite is refused later
        vectors = np.frombuffer(pose, np.float32).reshape(4, 3).astype(float)
        vectors[~np.isfinite(vectors)] = np.nan
    if not vectors[1:].any():
        vectors[1:] = np.eye(3)
    elif not vectors[3].any():
        vectors[3] = np.cross(vectors[1], vectors[2])
    return vectors


def _same(poses: np.ndarray, others: np.ndarray) -> bool:
    tolerance = np.array([POSITION_TOLERANCE_MM, *[DIRECTION_TOLERANCE] * 3])[:, None]
    return bool((abs(poses - others) <= tolerance).all())


def slice_spacing(poses: np.ndarray, normal: np.ndarray) -> float | None:
    """From one slice's centre to the next, any gap included; None unless the slices form an even, parallel stack.

    `poses` is (slice, [position, read_dir, phase_dir, slice_dir], 3), in order along `normal`.
    """
    spacing = float((poses[-1, 0] - poses[0, 0]) @ normal) / (len(poses) - 1)
    regular = np.repeat(poses[:1], len(poses), 0)
    regular[:, 0] += np.outer(np.arange(len(poses)) * spacing, normal)
    return spacing if spacing >= POSITION_TOLERANCE_MM and _same(poses, regular) else None
