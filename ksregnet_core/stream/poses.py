"""Where a readout's header puts its slice, and whether slices form a volume."""

import ismrmrd
import numpy as np

POSE = slice(ismrmrd.AcquisitionHeader.position.offset, ismrmrd.AcquisitionHeader.patient_table_position.offset)
POSITION_TOLERANCE_MM, DIRECTION_TOLERANCE = 0.1, 2e-3


def pose_of(head: ismrmrd.AcquisitionHeader) -> np.ndarray:
    """Rows: position, read_dir, phase_dir, slice_dir. With no directions, they are the patient's x, y and z."""
    return pose_vectors(bytes(head)[POSE])


def pose_vectors(pose: bytes) -> np.ndarray:
    with np.errstate(invalid="ignore"):  # what is not finite is refused later
        vectors = np.frombuffer(pose, np.float32).reshape(4, 3).astype(float)
        vectors[~np.isfinite(vectors)] = np.nan
    if not vectors[1:].any():
        vectors[1:] = np.eye(3)
    elif not vectors[3].any():
        vectors[3] = np.cross(vectors[1], vectors[2])
    return vectors


def same_pose(poses: np.ndarray, others: np.ndarray) -> bool:
    tolerance = np.array([POSITION_TOLERANCE_MM, *[DIRECTION_TOLERANCE] * 3])[:, None]
    return bool((abs(poses - others) <= tolerance).all())


def slice_spacing(poses: np.ndarray, normal: np.ndarray) -> float | None:
    """From one slice's centre to the next, any gap included; None unless the slices form an even, parallel stack.

    `poses` is (slice, [position, read_dir, phase_dir, slice_dir], 3), in order along `normal`.
    """
    spacing = float((poses[-1, 0] - poses[0, 0]) @ normal) / (len(poses) - 1)
    regular = np.repeat(poses[:1], len(poses), 0)
    regular[:, 0] += np.outer(np.arange(len(poses)) * spacing, normal)
    return spacing if spacing >= POSITION_TOLERANCE_MM and same_pose(poses, regular) else None
