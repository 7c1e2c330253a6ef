"""Between masks and closed outlines on parallel planes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from nibabel.affines import from_matvec
from skimage.measure import find_contours

from ksregnet_core import limits
from ksregnet_core.errors import InputError
from ksregnet_core.planning.structures import Structure

SAME_PLANE_MM = 0.1
FLATNESS_MM = 0.5  # how far an outline's points may stray from its plane
WIDEST_GAP_MM = 12.5  # planes further apart than this are not neighbouring slices
BREAK = 1.5  # nor are planes so many times further apart than those beside them
FINEST_PIXEL_MM, PIXEL_BUDGET = 0.25, 2e6
DRAWN_BUDGET = 2**25  # voxels, once the planes that were passed over are counted in
THINNEST_MM, THICKEST_MM = 1e-3, 1e3
HOLE = 0.95  # share of an outline that lies in what larger ones enclose, if it is a hole


def area_vector(points: np.ndarray) -> np.ndarray:
    """Of a closed (n, 3) outline: along its normal, and as long as its area is large."""
    centred = points - points[0]
    return np.cross(centred, np.roll(centred, -1, 0)).sum(0) / 2


def plane_offsets(offsets_mm: Sequence[float] | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct planes among `offsets_mm`, in order, and the number of the plane on which each offset lies."""
    ordered = np.sort(offsets_mm)
    planes = ordered[np.r_[True, np.diff(ordered) > SAME_PLANE_MM]]
    return planes, np.searchsorted(planes, offsets_mm, side="right") - 1


def usual_gap(planes_mm: np.ndarray) -> float | None:
    """The distance between slices, if these planes show it."""
    gaps = np.diff(planes_mm)
    gaps = gaps[gaps <= WIDEST_GAP_MM]
    return float(np.quantile(gaps, 0.5, method="lower")) if len(gaps) else None


def thickness(stated: float | str | None) -> float | None:
    """What a file says of its slices, if that can be a thickness in millimetres."""
    mm = abs(float(stated or 0))
    return mm if THINNEST_MM < mm < THICKEST_MM else None


def fill(
    name: str, outlines: Sequence[np.ndarray], pitch_mm: float | None = None, exclusive: bool = False
) -> Structure:
    """The structure within closed (n, LPS) outlines, in either winding, on planes `pitch_mm` apart if that is known.

    An outline inside another is a hole, and one inside a hole an island. Outlines that merely overlap are joined,
    unless they are `exclusive`.
    """
    axes = _axes(outlines)
    local = [outline @ axes for outline in outlines]
    if max(np.ptp(points[:, 0]) for points in local) > 2 * FLATNESS_MM:
        raise InputError(f"the outlines of structure `{name}` do not lie on parallel planes")
    planes, numbers = plane_offsets([points[:, 0].mean() for points in local])
    corners = np.concatenate(local)[:, 1:]
    low, size = corners.min(0), np.ptp(corners, axis=0)
    share = max(len(planes) / PIXEL_BUDGET, len(_levels(name, planes, pitch_mm)[0]) / DRAWN_BUDGET)
    pixel = max(FINEST_PIXEL_MM, np.sqrt(size.prod() * share), size.max() / PIXEL_BUDGET**0.5)
    shape = np.maximum(np.ceil(size / pixel - 1e-3), 1).astype(int)
    steps = np.maximum(size, 1e-3) / shape  # the grid fits the box exactly, so a thin strip keeps its width
    first = low + steps / 2
    masks = np.zeros((len(planes), *shape), bool)
    for number in range(len(planes)):
        polygons = [(local[index][:, 1:] - first) / steps for index in np.flatnonzero(numbers == number)]
        masks[number] = _enclosed(name, polygons, shape, exclusive)
    if not masks.any():
        raise InputError(f"the outlines of structure `{name}` enclose nothing")
    return stack(name, masks, planes, pitch_mm, from_matvec(axes * [1, *steps], axes @ [0, *first]))


def stack(name: str, masks: np.ndarray, planes_mm: np.ndarray, pitch_mm: float | None, affine: np.ndarray) -> Structure:
    """One structure from (plane, y, x) `masks`. `affine` takes (millimetres along the normal, y, x) to LPS."""
    shown, first_mm, step_mm = _levels(name, planes_mm, pitch_mm)
    box = Structure(masks, affine).cropped(planes=False)
    limits.CONTOUR_VOXELS.check(len(shown) * box.mask[0].size, f"structure `{name}`")
    mask = box.mask[shown]
    mask[shown < 0] = False
    if not mask.any():
        raise InputError(f"the outlines of structure `{name}` enclose nothing")
    structure = Structure(mask, box.affine @ from_matvec(np.diag([step_mm, 1, 1]), [first_mm, 0, 0]))
    return replace(structure.cropped(), flat=not pitch_mm and len(planes_mm) == 1)


def _levels(name: str, planes_mm: np.ndarray, pitch_mm: float | None) -> tuple[np.ndarray, float, float]:
    """Evenly spaced levels: the plane that each shows, or -1; where the first lies; and the step between them.

    A plane reaches halfway to its neighbour. Where slices were passed over, the structure has a gap.
    """
    gaps, pitch = np.diff(planes_mm), pitch_mm or usual_gap(planes_mm)
    beside = np.fmax(np.r_[np.nan, gaps][:-1], np.r_[gaps, np.nan][1:])
    beside = np.minimum(np.nan_to_num(beside, nan=np.inf), WIDEST_GAP_MM)
    broken = gaps > (BREAK * pitch_mm if pitch_mm else np.minimum(BREAK * beside, WIDEST_GAP_MM))
    thick = step = pitch or 1.0
    reach = np.r_[thick, np.where(broken, thick, gaps), thick] / 2
    span = planes_mm[-1] - planes_mm[0]
    if np.allclose(gaps / step, np.round(gaps / step), atol=0.1) and np.allclose(reach, step / 2, rtol=0.1):
        step = span / round(span / step) if span else step
    else:
        step = 2 * reach.min() / 4
    count = round((span + thick) / step)
    limits.PLANES.check(max(count, len(planes_mm)), f"structure `{name}`")
    levels = planes_mm[0] + span / 2 + step * (np.arange(count) - (count - 1) / 2)
    nearest = np.abs(levels[:, None] - planes_mm).argmin(1)
    beyond = levels - planes_mm[nearest]
    return np.where(np.abs(beyond) <= reach[nearest + (beyond > 0)] + 1e-6, nearest, -1), levels[0], step


def trace(mask: np.ndarray) -> list[np.ndarray]:
    """The closed (n, [y, x]) outlines of a (y, x) mask, holes included. They follow the pixels' edges exactly."""
    outlines = []
    for line in find_contours(np.pad(mask, 1), 0.5):  # through the middle of each edge
        before, after = line[:-1], line[1:]
        corners = np.where(before % 1, before, np.where(after % 1, after, (before + after) / 2))
        turns = (np.roll(corners, 1, 0) != np.roll(corners, -1, 0)).all(1)
        outlines.append(corners[turns] - 1)
    return outlines


def _axes(outlines: Sequence[np.ndarray]) -> np.ndarray:
    """(LPS, [normal, y, x]). x runs along the longest edge, which suits outlines that follow pixels."""
    normals = np.array([area_vector(outline) for outline in outlines])
    largest = np.linalg.norm(normals, axis=1).argmax()
    normal = np.sign(normals @ normals[largest]) @ normals
    normal /= np.linalg.norm(normal)
    edges = np.cross(normal, outlines[largest] - np.roll(outlines[largest], 1, 0))
    across = edges[np.linalg.norm(edges, axis=1).argmax()]
    across /= np.linalg.norm(across)
    return np.column_stack([normal, across, np.cross(across, normal)])


def _enclosed(name: str, polygons: list[np.ndarray], shape: np.ndarray, exclusive: bool) -> np.ndarray:
    """Each polygon is drawn in its own box, so that a thousand islands cost no more than their areas."""
    boxes = [np.ceil([polygon.min(0), polygon.max(0)]).clip(0, shape).astype(int) for polygon in polygons]
    limits.CONTOUR_VOXELS.check(sum(np.prod(high - low) for low, high in boxes), f"structure `{name}`")
    insides = {}
    for polygon, (low, high) in zip(polygons, boxes, strict=True):
        limits.CROSSINGS.check(np.abs(np.diff(polygon[:, 0])).sum(), f"an outline of structure `{name}`")
        inside = _inside(polygon - low, high - low)
        insides[*low, *high, hash(inside.tobytes())] = tuple(map(slice, low, high)), inside  # once, if saved twice
    mask = np.zeros(shape, bool)
    for box, inside in sorted(insides.values(), key=lambda drawn: np.count_nonzero(drawn[1]), reverse=True):
        if exclusive:
            mask[box] ^= inside
        else:
            mask[box][inside] = np.count_nonzero(mask[box][inside]) < HOLE * np.count_nonzero(inside)
    return mask


def _inside(polygon: np.ndarray, shape: np.ndarray) -> np.ndarray:
    """The pixels whose centres an (n, [y, x]) polygon encloses, by the even-odd rule, which leaves a keyhole open.

    Counting crossings row by row costs points plus pixels, where testing each pixel costs their product.
    """
    start, end = polygon, np.roll(polygon, -1, 0)
    first, last = np.sort(np.clip(np.ceil([start[:, 0], end[:, 0]]), 0, shape[0]).astype(int), axis=0)
    edges = np.repeat(np.arange(len(polygon)), last - first)
    rows = first[edges] + np.arange(len(edges)) - np.searchsorted(edges, edges)
    (y, x), (dy, dx) = start[edges].T, (end - start)[edges].T
    columns = np.clip(np.ceil(x + (rows - y) * dx / dy), 0, shape[1]).astype(int)
    crossings = np.zeros((shape[0], shape[1] + 1), bool)
    np.logical_xor.at(crossings, (rows, columns), True)
    return np.logical_xor.accumulate(crossings, axis=1)[:, :-1]
