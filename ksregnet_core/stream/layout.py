"""How a scan's spokes fill space: one slice, a stack of slices, a stack-of-stars or a koosh ball."""

from enum import StrEnum

import ismrmrd
import numpy as np

from ksregnet_core.errors import InputError
from ksregnet_core.formats.header import Limit, ScanHeader
from ksregnet_core.geometry import Geometry, Shape

NOT_RADIAL = {"cartesian": "Cartesian", "epi": "Cartesian (EPI)", "spiral": "spiral"}
POSE = slice(ismrmrd.AcquisitionHeader.position.offset, ismrmrd.AcquisitionHeader.patient_table_position.offset)
POSITION_TOLERANCE_MM, DIRECTION_TOLERANCE = 0.1, 2e-3
LARGEST_SIDE, LARGEST_VOXELS = 2048, 2**26
MOST_COVERED_SIDES, MOST_COVERED_VOXELS = 16, 2**28  # with oversampling; the first is in the image's longest side
UNDECLARED_OVERSAMPLING = 1.4  # a readout so much longer than the encoded matrix is oversampled without saying so


class Kind(StrEnum):
    SLICE = "slice"
    STACK = "slice stack"
    STARS = "stack-of-stars"
    KOOSH = "koosh ball"


def kind_of(header: ScanHeader) -> Kind:
    """What the header describes. A scan that cannot be tracked is refused."""
    if header.trajectory in NOT_RADIAL:
        advice = "" if header.trajectory == "spiral" else ". `ksregnet simulate` replays a Cartesian cine as spokes"
        raise InputError(f"this scan is {NOT_RADIAL[header.trajectory]}, and tracking needs radial spokes{advice}")
    slices, partitions = (header.limits.get(name, Limit()).count for name in ("slice", "kspace_encoding_step_2"))
    if header.recon.shape[0] == 1 and partitions <= 1:
        return Kind.STACK if slices > 1 else Kind.SLICE
    if slices > 1:
        raise InputError(f"this scan has {slices} 3D slabs, and only one can be tracked")
    return Kind.STARS if partitions > 1 else Kind.KOOSH


class Layout:
    """Sorts readouts into lanes (slices, or partitions, or the one of a koosh ball) and finds where they lie."""

    def __init__(self, header: ScanHeader) -> None:
        self.kind, self._encoded, self._recon = kind_of(header), header.encoded, header.recon
        self.volumetric = self.kind in (Kind.STARS, Kind.KOOSH)
        self.stored_axes = 3 if self.kind is Kind.KOOSH else 2
        self._counter = "kspace_encoding_step_2" if self.kind is Kind.STARS else "slice"
        self._limit = header.limits.get(self._counter, Limit())
        self.lanes = max(self._limit.count, 1)
        self.shape = self._recon.shape if self.volumetric else (self.lanes, *self._recon.shape[1:])
        if max(*self.shape, self.lanes) > LARGEST_SIDE or np.prod(self.shape) > LARGEST_VOXELS:
            raise InputError(f"the image is {self.shape}: over {LARGEST_SIDE} a side or {LARGEST_VOXELS:,} voxels")
        if self.kind is Kind.STARS and abs(self.kz()).max() > 0.51:
            raise InputError("the header's partitions and their `center` reach past the image's resolution along z")
        self._only: tuple[int, int] | None = None
        self._poses: dict[int, bytes] = {}

    def kz(self) -> np.ndarray:
        """Of each partition of a stack-of-stars, in cycles per voxel."""
        steps = np.arange(self.lanes) + self._limit.minimum - self._limit.center
        return steps * self._recon.spacing_mm[0] / self._encoded.fov_mm[0]

    def lane(self, head: ismrmrd.AcquisitionHeader) -> int:
        idx = head.idx
        if self.lanes == 1:
            lane, self._only = 0, self._only or (idx.slice, idx.kspace_encode_step_2)
            if self._only[0] != idx.slice or (self._only[1] != idx.kspace_encode_step_2 and not self.volumetric):
                raise InputError("the scan has several slices or partitions that its header's encodingLimits leave out")
        else:
            lane = (idx.kspace_encode_step_2 if self.kind is Kind.STARS else idx.slice) - self._limit.minimum
            if not 0 <= lane < self.lanes:
                raise InputError(f"a readout's {self._counter} lies outside the header's encodingLimits")
        pose = bytes(head)[POSE]
        if self._poses.setdefault(lane, pose) != pose and not _same(_vectors(pose), _vectors(self._poses[lane])):
            raise InputError("the image's position or orientation changes during the scan, so the prior no longer fits")
        return lane

    def sample_step(self, samples: int, centre: int) -> float:
        """The distance between a spoke's samples along x, in cycles per voxel."""
        ratio = samples / self._encoded.shape[2]
        full = min(2 * max(centre, samples - centre), 2 * samples) / self._encoded.shape[2]
        oversampling = max(round(full), 2) if ratio > UNDECLARED_OVERSAMPLING else 1
        return self._recon.spacing_mm[2] / (self._encoded.fov_mm[2] * oversampling)

    def encoded_shape(self, step: float) -> Shape:
        """How many voxels the sampling covers without aliasing."""
        dz, dy, dx = self._recon.spacing_mm
        covered = (self._encoded.fov_mm[0] / dz if self.volumetric else 0, dx / dy / step, 1 / step)
        z, y, x = (max(count, round(extent)) for count, extent in zip(self.shape, covered, strict=True))
        if max(z, y, x) > MOST_COVERED_SIDES * max(self.shape) or z * y * x > MOST_COVERED_VOXELS:
            raise InputError(
                f"the header's encodedSpace covers {(z, y, x)} of the image's voxels: "
                f"over {MOST_COVERED_SIDES} times its longest side, or {MOST_COVERED_VOXELS:,} in all"
            )
        return z, y, x

    def place(self) -> tuple[Geometry, list[int]]:
        """The image's grid, and the lanes in its order. Every lane must have been seen."""
        poses = np.array([_vectors(self._poses[lane]) for lane in range(self.lanes)])
        position, directions = poses[0, 0], poses[0, 1:] if poses[0, 1:].any() else np.eye(3)
        if not np.isfinite(poses).all() or abs(directions @ directions.T - np.eye(3)).max() > 5 * DIRECTION_TOLERANCE:
            raise InputError("the scan's read_dir, phase_dir and slice_dir are not perpendicular unit vectors")
        order, (dz, dy, dx) = list(range(self.lanes)), self._recon.spacing_mm
        if self.kind is Kind.STACK:
            order = np.argsort(poses[:, 0] @ directions[2]).tolist()
            if not (spacing := slice_spacing(poses[order], directions[2])):
                raise InputError("the slices do not form a volume: they must be parallel, aligned and evenly spaced")
            position, dz = poses[order[self.lanes // 2], 0], spacing
        return Geometry(self.shape, (dz, dy, dx), *(tuple(v.tolist()) for v in (position, *directions))), order


def _vectors(pose: bytes) -> np.ndarray:
    """Rows: position, read_dir, phase_dir, slice_dir."""
    return np.frombuffer(pose, np.float32).reshape(4, 3).astype(float)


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
