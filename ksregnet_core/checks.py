"""Callers' arrays are checked here, once. Each error shows what came and what was expected."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from ksregnet_core.errors import InputError
from ksregnet_core.geometry import Vector

FARTHEST_K = 0.75  # cycles per voxel: past 0.5 for measured trajectories and the corners, short of any other unit


def checked_image(prior: np.ndarray) -> np.ndarray:
    prior = np.asarray(prior)
    if prior.ndim != 3 or min(prior.shape[1:]) < 2:
        raise InputError(f"the prior has shape {prior.shape}; expected (z, y, x), with z = 1 in 2D and y, x > 1")
    return _with_signal(prior, "the prior")


def checked_spacing(spacing_mm: Sequence[float]) -> Vector:
    if np.shape(spacing_mm) != (3,) or not all(0 < step < np.inf for step in spacing_mm):
        raise InputError(f"spacing_mm is {spacing_mm}; expected three positive lengths, (z, y, x)")
    return float(spacing_mm[0]), float(spacing_mm[1]), float(spacing_mm[2])


def checked_maps(coil_maps: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    maps = np.asarray(coil_maps)
    if maps.shape[:1] + maps.shape[2:] != shape:
        raise InputError(f"coil_maps has shape {maps.shape}; expected ({shape[0]}, coil, {shape[1]}, {shape[2]})")
    return _with_signal(maps, "coil_maps")


def checked_masks(structures: Mapping[str, np.ndarray] | None, shape: tuple[int, ...]) -> dict[str, np.ndarray]:
    if not isinstance(structures, Mapping | None):
        raise InputError(f"structures is a {type(structures).__name__}; expected masks by name, as {{'gtv': mask}}")
    return {name: _checked_mask(name, mask, shape) for name, mask in (structures or {}).items()}


def checked_points(points_mm: ArrayLike) -> np.ndarray:
    points = np.asarray(points_mm, float)
    if points.shape[1:] != (3,):
        raise InputError(f"the points have shape {points.shape}; expected (n, 3), as (z, y, x)")
    return points


def check_frame(kspace: np.ndarray, trajectory: np.ndarray, slices: int, coils: int) -> None:
    readouts = trajectory.shape[-3:-1]
    forms = {(*readouts, 2): (slices, coils), (slices, *readouts, 2): (slices, coils), (*readouts, 3): (coils,)}
    if trajectory.ndim < 3 or trajectory.shape not in forms or readouts[0] < 1 or readouts[1] < 2:
        expected = f"(spoke, sample, 2), ({slices}, spoke, sample, 2) or (spoke, sample, 3)"
        raise InputError(f"the trajectory has shape {trajectory.shape}; expected {expected}, with 2 samples or more")
    if kspace.shape != (*forms[trajectory.shape], *readouts):
        raise InputError(f"kspace has shape {kspace.shape}; expected {(*forms[trajectory.shape], *readouts)}")
    if FARTHEST_K < (reach := np.abs(trajectory).max()) < np.inf:
        raise InputError(f"the trajectory reaches {reach:.3g}; expected cycles per pixel, within ±0.5")


def _checked_mask(name: str, mask: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if not np.isfinite(mask).all():
        raise InputError(f"structure {name!r} holds values that are not finite")
    mask = np.asarray(mask, bool)
    if mask.shape != shape:
        raise InputError(f"structure {name!r} has shape {mask.shape}; expected the prior's, {shape}")
    if not mask.any():
        raise InputError(f"structure {name!r} is empty")
    return mask


def _with_signal(array: np.ndarray, name: str) -> np.ndarray:
    """Single precision must hold it."""
    with np.errstate(over="ignore"):
        single = array.astype(np.complex64 if np.iscomplexobj(array) else np.float32, copy=False)
    if not np.isfinite(single).all() or not single.any():
        raise InputError(f"{name} is all zero, or holds values that are not finite, in single precision")
    return array
