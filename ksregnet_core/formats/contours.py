"""Structures from a NIfTI mask or label map.

`read_contours` fails early on a bad file. `place_contours` follows once the scan's geometry is known.
"""

import itertools
import logging
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from nibabel.affines import apply_affine
from scipy import ndimage

from ksregnet_core.errors import InputError
from ksregnet_core.formats.nifti import read_nifti
from ksregnet_core.geometry import Geometry

MAX_LABELS = 128  # more values than this make an image, not a label map
LABEL_TOLERANCE = 0.02  # labels stored as scaled integers come back inexact
LEAST_INSIDE = 0.5  # share of a structure that must lie in the field of view
ROUNDING = 0.01  # voxels, and shares of one: what an affine in single precision can be off by
MAX_SAMPLES = 32  # along one axis of one of the scan's voxels
CENTRING_STEPS, TIE_BREAK = 24, 0.2

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Structure:
    """A boolean (z, y, x) `mask` on a grid of its own, whose `affine` takes an index to LPS."""

    mask: np.ndarray
    affine: np.ndarray


def read_contours(path: Path | str) -> dict[str, Structure]:
    """A mask gives one structure, named as the file without its suffix; a label map gives NAME_1, NAME_2, ..."""
    nifti = read_nifti(path)
    if not nifti.oriented:
        raise InputError(f"{path} has no orientation in the patient (sform or qform): save it with its image's affine")
    if len(nifti.values) > 1:
        raise InputError(f"{path} holds {len(nifti.values)} volumes: contours are one mask or one label map")
    labels, numbers = _labels(nifti.values[0], path)
    stem = Path(Path(path).stem if Path(path).suffix.lower() == ".gz" else path).stem
    structures = {}
    for index, (number, box) in enumerate(zip(numbers, ndimage.find_objects(labels), strict=True), 1):
        affine = nifti.affine.copy()
        affine[:3, 3] = apply_affine(affine, [axis.start for axis in box])
        structures[stem if len(numbers) == 1 else f"{stem}_{number}"] = Structure(labels[box] == index, affine)
    return structures


def place_contours(structures: Mapping[str, Structure], geometry: Geometry) -> dict[str, np.ndarray]:
    """Each structure as a boolean (z, y, x) mask on `geometry`, keeping its volume and its centre.

    A single slice gets the cross-section. A structure that the scan misses, or mostly misses, is refused.
    """
    return {name: _place(name, structure, geometry) for name, structure in structures.items()}


def _labels(values: np.ndarray, path: Path | str) -> tuple[np.ndarray, list[int]]:
    """The structures numbered 1, 2, ... on a background of 0, and the label that each has in the file."""
    not_contours = InputError(f"{path} looks like an image, not a mask or a label map of at most {MAX_LABELS} labels")
    if values.dtype.kind == "c":
        raise not_contours
    if values.dtype.kind == "f":
        values = np.nan_to_num(values)
        if values.min() > -0.5 and values.max() < 1.5:  # probabilities, or a mask that was interpolated
            values = (values >= 0.5).view(np.uint8)
        elif np.abs(values - values.round()).max() <= LABEL_TOLERANCE:
            values = values.round()
        else:
            raise not_contours
    inside = values != 0
    numbers, indices = np.unique(values[inside], return_inverse=True)
    if not len(numbers):
        raise InputError(f"{path} is empty: no voxel of it is marked")
    if len(numbers) > MAX_LABELS or numbers[0] < 0:
        raise not_contours
    labels = np.zeros(values.shape, np.uint8)
    labels[inside] = indices + 1
    return labels, [int(number) for number in numbers]


def _place(name: str, structure: Structure, geometry: Geometry) -> np.ndarray:
    to_scan = np.linalg.inv(geometry.affine) @ structure.affine
    points = apply_affine(to_scan, np.argwhere(structure.mask))  # in the scan's voxels
    extent = np.abs(to_scan[:3, :3]).sum(1)  # of one of the structure's voxels, likewise
    shape = np.array(geometry.shape)
    share = _share_inside(points, extent, shape)
    if share < LEAST_INSIDE:
        raise _off_scan(name, points, geometry)

    low = np.clip(np.floor(points.min(0) - extent), 0, shape - 1).astype(int)
    high = np.clip(np.ceil(points.max(0) + extent), 0, shape - 1).astype(int) + 1
    coverage = _coverage(structure.mask, np.linalg.inv(to_scan), low, high)
    if shape[0] == 1:  # half of the slice, or of a structure thinner than it, must be met
        if coverage.max() < min(1, np.ptp(points[:, 0]) + extent[0]) / 2 - ROUNDING or not coverage.any():
            raise _off_scan(name, points, geometry)
        coverage /= coverage.max()
    if coverage.sum() < 0.5:
        raise InputError(f"structure `{name}` fills less than half of one of the scan's voxels")
    if share < 1:
        log.warning("%.1f%% of structure `%s` lies outside the scan: the rest is tracked", 100 * (1 - share), name)
    mask = np.zeros(geometry.shape, bool)
    mask[tuple(map(slice, low, high))] = _rounded(coverage)
    return mask


def _share_inside(points: np.ndarray, extent: np.ndarray, shape: np.ndarray) -> float:
    """How much of a structure is in the field of view; for a single slice, how much of its cross-section."""
    within = np.abs(points - (shape - 1) / 2) < (shape + extent) / 2 - ROUNDING * extent
    if shape[0] == 1:
        within = within[within[:, 0]]
    return float(within.all(1).mean()) if len(within) else 0.0


def _off_scan(name: str, points: np.ndarray, geometry: Geometry) -> InputError:
    centre = points.mean(0)
    beyond_mm = np.linalg.norm((centre - np.clip(centre, 0, np.array(geometry.shape) - 1)) * geometry.spacing_mm)
    return InputError(
        f"structure `{name}` lies off the scan, wholly or mostly: its centre is {beyond_mm:.1f} mm from the nearest "
        "voxel. Was it drawn in this scan's patient coordinates?"
    )


def _coverage(mask: np.ndarray, from_scan: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """The share of each scan voxel from `low` to `high` that the mask fills, sampled as finely as the mask is."""
    linear = from_scan[:3, :3]
    counts = np.clip(np.ceil(np.linalg.norm(linear, axis=0) - ROUNDING), 1, MAX_SAMPLES).astype(int)
    offsets = list(itertools.product(*((np.arange(count) + 0.5) / count - 0.5 for count in counts)))
    source, total = np.pad(mask, 1).astype(np.float32), np.zeros(high - low)
    for offset in offsets:
        start = apply_affine(from_scan, low + offset) + 1
        total += ndimage.affine_transform(source, linear, start, total.shape, order=1)
    return total / len(offsets)


def _rounded(coverage: np.ndarray) -> np.ndarray:
    """The mask with the volume and the centre of `coverage`.

    A threshold would shift a structure by up to half a voxel and lose a thin one. Instead, the partly covered voxels
    are ranked by a smoothed coverage, which is slid until the best of them balance.
    """
    mask = coverage > 1 - ROUNDING
    edge = np.argwhere((coverage > ROUNDING) & ~mask)
    shares = coverage[tuple(edge.T)]
    count = round(shares.sum())
    if not count and mask.any():
        return mask
    if not count:
        return coverage == coverage.max()
    wanted, volume = shares @ edge / shares.sum(), mask.sum() + count
    smooth = ndimage.gaussian_filter(coverage, 0.7, mode="nearest")
    spread = np.square(edge - wanted).sum(1)
    tie_break = TIE_BREAK * spread / (spread.max() or 1)  # or a flat face would be taken or left as one
    shift, trials = np.zeros(3), []
    for step in range(CENTRING_STEPS):
        ranks = ndimage.map_coordinates(smooth, (edge - shift).T, order=1, mode="nearest") - tie_break
        chosen = edge[np.argsort(-ranks, kind="stable")[:count]]
        error = (wanted - chosen.mean(0)) * count / volume
        trials.append((float(np.linalg.norm(error)), chosen))
        shift += error / (1 + step / 2)
    mask[tuple(min(trials, key=lambda trial: trial[0])[1].T)] = True
    return mask
