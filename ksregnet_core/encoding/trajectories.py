"""Radial trajectories, as (..., spoke, sample, [kx, ky(, kz)]) in cycles per voxel."""

import numpy as np
from numpy.typing import ArrayLike

GOLDEN_ANGLE = np.pi * (np.sqrt(5) - 1) / 2  # 111.246 degrees (Winkelmann et al. 2007)
GOLDEN_MEANS = (0.46557123187676802, 0.68232780382801932)  # Chan et al. 2009


def readout(samples: int, centre: float | None = None) -> np.ndarray:
    """The signed radius of each sample of a full spoke, which passes k = 0 at sample `centre` (default n // 2)."""
    return (np.arange(samples) - (samples // 2 if centre is None else centre)) / samples


def planar(angles: ArrayLike, radii: np.ndarray) -> np.ndarray:
    """Spokes at `angles` (...), in radians from x towards y, as (..., sample, 2)."""
    return _spokes([np.cos(angles), np.sin(angles)], radii)


def golden_angle(numbers: ArrayLike, samples: int) -> np.ndarray:
    """Spoke n at n × 111.246°, as (..., sample, 2)."""
    return planar(np.asarray(numbers) * GOLDEN_ANGLE, readout(samples))


def golden_means(numbers: ArrayLike, samples: int) -> np.ndarray:
    """The spokes of a koosh ball, any run of which covers the sphere evenly, as (..., sample, 3)."""
    height, turn = (np.asarray(numbers) * mean % 1 for mean in GOLDEN_MEANS)
    reach = np.sqrt(1 - height**2)
    return _spokes([reach * np.cos(2 * np.pi * turn), reach * np.sin(2 * np.pi * turn), height], readout(samples))


def is_volumetric(trajectory: np.ndarray) -> bool:
    """Whether k-space is encoded along z too (stack-of-stars, koosh ball), and not slice by slice."""
    return trajectory.shape[-1] == 3


def partitions(trajectory: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """Of a stack-of-stars: the kz of each partition, the partition of each spoke, and the spokes in each. Else None."""
    if not is_volumetric(trajectory) or np.abs(trajectory[:, 0, 2] - trajectory[:, -1, 2]).max() > 1e-5:
        return None
    return np.unique(trajectory[:, 0, 2].round(5), return_inverse=True, return_counts=True)


def _spokes(direction: list[np.ndarray], radii: np.ndarray) -> np.ndarray:
    return (np.stack(direction, -1)[..., None, :] * radii[:, None]).astype(np.float32)
