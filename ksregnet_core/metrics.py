"""How well two structures agree. Masks are boolean, (z, y, x)."""

import math

import numpy as np
from numpy.typing import ArrayLike


def dice(found: np.ndarray, truth: np.ndarray) -> float:
    """Overlap of two boolean masks, from 0 to 1."""
    return float(2 * np.count_nonzero(found & truth) / (np.count_nonzero(found) + np.count_nonzero(truth)))


def centre_mm(weights: np.ndarray, spacing_mm: ArrayLike) -> np.ndarray:
    """Centre of mass of a (z, y, x) mask, hard or soft, in millimetres from the first voxel's centre."""
    profiles = [weights.sum(others, dtype=float) for others in ((1, 2), (0, 2), (0, 1))]
    return np.multiply([profile @ np.arange(len(profile)) / profile.sum() for profile in profiles], spacing_mm)


def hd95_mm(found: np.ndarray, truth: np.ndarray, spacing_mm: ArrayLike) -> float:
    """The larger of the two 95th percentiles of distance from one outline to the other (Shao et al. 2022, eq. 9).

    It is infinite if a mask is empty.
    """
    from scipy.spatial import KDTree  # slow to import, and of no use to live tracking

    if not (found.any() and truth.any()):
        return math.inf
    one, other = (_outline(mask) * np.asarray(spacing_mm) for mask in (found, truth))
    return float(max(np.percentile(KDTree(to).query(points)[0], 95) for points, to in ((one, other), (other, one))))


def _outline(mask: np.ndarray) -> np.ndarray:
    """(n, [z, y, x]): the voxels of a mask that share a face with the outside. A single slice has no top or bottom."""
    inside = np.argwhere(mask)
    steps = np.eye(3, dtype=int)[int(len(mask) == 1) :]
    padded = np.pad(mask, 1)
    enclosed = np.all([padded[tuple((inside + 1 + step).T)] for step in (*steps, *-steps)], axis=0)
    return inside[~enclosed]
