"""How well two structures agree."""

import numpy as np
from numpy.typing import ArrayLike


def dice(found: np.ndarray, truth: np.ndarray) -> float:
    """Overlap of two boolean masks, from 0 to 1."""
    return float(2 * np.count_nonzero(found & truth) / (np.count_nonzero(found) + np.count_nonzero(truth)))


def centre_mm(weights: np.ndarray, spacing_mm: ArrayLike) -> np.ndarray:
    """Centre of mass of a (z, y, x) mask, hard or soft, in millimetres from the first voxel's centre."""
    profiles = [weights.sum(others, dtype=float) for others in ((1, 2), (0, 2), (0, 1))]
    return np.array([profile @ np.arange(len(profile)) / profile.sum() for profile in profiles]) * np.asarray(
        spacing_mm
    )
