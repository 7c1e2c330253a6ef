"""Structures put on a scan's grid by their patient coordinates alone."""

import itertools
import logging
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
from nibabel.affines import apply_affine
from scipy import ndimage

from ksregnet_core.errors import InputError
from ksregnet_core.geometry import Geometry
from ksregnet_core.metrics import centre_mm
from ksregnet_core.planning.structures import Structure

LEAST_INSIDE = 0.5  # share of a structure that must lie in the field of view
ROUNDING = 0.01  # voxels, and shares of one: what an affine in single precision can be off by
MAX_SAMPLES = 32  # along one axis of one of the scan's voxels
SAME_VOLUME, SAME_CENTRE = 0.02, 0.02  # a share, and voxels: a threshold that is so close is kept
CENTRING_STEPS, TIE_BREAK = 24, 0.2
SAME_PLANE_DEGREES = 5
BLOCK_VOXELS = 2**18

log = logging.getLogger(__name__)


def place_contours(structures: Mapping[str, Structure], geometry: Geometry) -> dict[str, np.ndarray]:
    """Each structure as a boolean (z, y, x) mask on `geometry`, keeping its volume and its centre.

    A single slice gets the cross-section. A structure that the scan misses, or mostly misses, is refused.
    """
    return {name: _place(name, structure, geometry) for name, structure in structures.items()}


def _place(name: str, structure: Structure, geometry: Geometry) -> np.ndarray:
    if structure.flat:
        structure = _thickened(name, structure, geometry)
    to_scan = np.linalg.inv(geometry.affine) @ structure.affine
    extent = np.abs(to_scan[:3, :3]).sum(1)  # of one of the structure's voxels, in the scan's
    shape = np.array(geometry.shape)
    share = _share_inside(_points(structure, to_scan), extent, shape)
    if share < LEAST_INSIDE:
        raise _off_scan(name, _points(structure, to_scan), geometry)

    ends = np.concatenate([(points.min(0), points.max(0)) for points in _points(structure, to_scan)])
    low = np.clip(np.floor(ends.min(0) - extent), 0, shape - 1).astype(int)
    high = np.clip(np.ceil(ends.max(0) + extent), 0, shape - 1).astype(int) + 1
    coverage, deepest = _coverage(structure.mask, np.linalg.inv(to_scan), low, high)
    if shape[0] == 1:  # half of the slice, or of a structure thinner than it, must be met
        if deepest < min(1, np.ptp(ends[:, 0]) + extent[0]) / 2 - ROUNDING or not deepest:
            raise _off_scan(name, _points(structure, to_scan), geometry)
        coverage /= deepest
    if coverage.sum() < 0.5:
        raise InputError(f"structure `{name}` fills less than half of one of the scan's voxels")
    if share < 1:
        log.warning("%.1f%% of structure `%s` lies outside the scan: the rest is tracked", 100 * (1 - share), name)
    mask = np.zeros(geometry.shape, bool)
    mask[tuple(map(slice, low, high))] = _rounded(coverage)
    return mask


def _thickened(name: str, structure: Structure, geometry: Geometry) -> Structure:
    """A lone outline, made as thick as the scan's voxels are across it."""
    affine = structure.affine.copy()
    normal = affine[:3, 0] / np.linalg.norm(affine[:3, 0])
    tilt = np.degrees(np.arccos(min(abs(normal @ geometry.slice_dir), 1)))
    if geometry.shape[0] == 1 and tilt > SAME_PLANE_DEGREES:
        raise InputError(
            f"structure `{name}` is drawn on one plane only, at {tilt:.0f} degrees to the scan's slice, so its "
            "cross-section is unknown: draw it on that slice, or on several planes"
        )
    affine[:3, 0] = normal * np.linalg.norm(normal @ geometry.affine[:3, :3])
    if geometry.shape[0] == 1:
        affine[:3, 0] /= 2  # so that an outline on the next slice does not count
    return replace(structure, affine=affine)


def _points(structure: Structure, to_scan: np.ndarray) -> Iterator[np.ndarray]:
    """Its voxels' (n, [z, y, x]) places in the scan's grid, in blocks: all at once would take 50 bytes a voxel."""
    flat = structure.mask.ravel()
    for start in range(0, flat.size, BLOCK_VOXELS):
        if len(found := np.flatnonzero(flat[start : start + BLOCK_VOXELS])):
            yield apply_affine(to_scan, np.transpose(np.unravel_index(start + found, structure.mask.shape)))


def _share_inside(blocks: Iterator[np.ndarray], extent: np.ndarray, shape: np.ndarray) -> float:
    """How much of a structure is in the field of view; for a single slice, how much of its cross-section."""
    inside = total = 0
    for points in blocks:
        within = np.abs(points - (shape - 1) / 2) < (shape + extent) / 2 - ROUNDING * extent
        inside, total = inside + within.all(1).sum(), total + (within[:, 0].sum() if shape[0] == 1 else len(points))
    return float(inside / total) if total else 0.0


def _off_scan(name: str, blocks: Iterator[np.ndarray], geometry: Geometry) -> InputError:
    means, counts = zip(*((points.mean(0), len(points)) for points in blocks), strict=True)
    centre = np.average(means, 0, counts)
    beyond_mm = np.linalg.norm((centre - np.clip(centre, 0, np.array(geometry.shape) - 1)) * geometry.spacing_mm)
    return InputError(
        f"structure `{name}` lies off the scan, wholly or mostly: its centre is {beyond_mm:.1f} mm from the nearest "
        "voxel. Was it drawn in this scan's patient coordinates? To leave it out, choose `structures` by name"
    )


def _coverage(mask: np.ndarray, from_scan: np.ndarray, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, float]:
    """The share of each scan voxel from `low` to `high` that the mask fills, sampled as finely as the mask is.

    With it comes the largest share of a slice's thickness that the mask fills at any point.
    """
    linear = from_scan[:3, :3]
    counts = np.clip(np.ceil(np.linalg.norm(linear, axis=0) - ROUNDING), 1, MAX_SAMPLES).astype(int)
    depths, rows, columns = ((np.arange(count) + 0.5) / count - 0.5 for count in counts)
    source, total, deepest = np.pad(mask, 1).astype(np.uint8), np.zeros(high - low), 0.0
    for row, column in itertools.product(rows, columns):
        starts = apply_affine(from_scan, [low + np.array([depth, row, column]) for depth in depths]) + 1
        through = np.mean(
            [ndimage.affine_transform(source, linear, at, total.shape, np.float32, 1) for at in starts], 0
        )
        total, deepest = total + through, max(deepest, float(through.max()))
    return total / (len(rows) * len(columns)), deepest


def _rounded(coverage: np.ndarray) -> np.ndarray:
    """The mask with the volume and the centre of `coverage`: the voxels that are mostly covered, if those have them."""
    mostly, voxel = coverage > 0.5, np.ones(3)
    if abs(mostly.sum() / coverage.sum() - 1) > SAME_VOLUME:
        return _balanced(coverage)
    apart = np.linalg.norm(centre_mm(mostly, voxel) - centre_mm(coverage, voxel))
    return mostly if apart <= SAME_CENTRE else _balanced(coverage)


def _balanced(coverage: np.ndarray) -> np.ndarray:
    """For where a threshold would shift a structure, by up to half a voxel, or lose a thin one.

    The partly covered voxels are ranked by their coverage and a smoothed copy, which is slid until the best balance.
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
    own = (shares - smooth[tuple(edge.T)]) / 2 - tie_break  # the smoothed copy alone would fill gaps and cut corners
    shift, trials = np.zeros(3), []
    for step in range(CENTRING_STEPS):
        ranks = ndimage.map_coordinates(smooth, (edge - shift).T, order=1, mode="nearest") + own
        chosen = edge[np.argsort(-ranks, kind="stable")[:count]]
        error = (wanted - chosen.mean(0)) * count / volume
        trials.append((float(np.linalg.norm(error)), chosen))
        shift += error / (1 + step / 2)
    mask[tuple(min(trials, key=lambda trial: trial[0])[1].T)] = True
    return mask
