"""From a shift by whole voxels to an affine match, by Gauss-Newton steps on the local correlation.

Within each small patch the prior is taken to be some multiple of the planning image, of either sign, plus a constant.
Patches where that fails, such as a chest wall that the organs slid along, get little say.
"""

from dataclasses import dataclass

import numpy as np
from nibabel.affines import apply_affine, from_matvec
from scipy import ndimage

from ksregnet_core.planning.neighbourhood import Neighbourhood
from ksregnet_core.planning.search import edges, likeness

PATCH_MM = 9
STEPS, SETTLED_MM, LONGEST_STEP_MM = 30, 0.02, 2.0
FAINT = 0.1  # of the mean patch's variance: below it, a patch is mostly noise
UNEXPLAINED = 0.05  # share of a patch's variance that even a true match leaves
USUAL_STRAIN = 0.1
NEGLIGIBLE = 0.05  # weight


@dataclass(frozen=True)
class Fit:
    to_planning: np.ndarray  # (4, 4), from a place in the prior to the same tissue's place in the planning image
    likeness: float  # of the two images' edges once matched, up to 1
    spread_mm: float  # a cautious standard error of the structure's centre, in the least certain direction
    covered: float  # share of the weight that both images reach

    @property
    def shift_mm(self) -> np.ndarray:
        """Of the structure's centre, from its planned place."""
        return np.linalg.inv(self.to_planning)[:3, 3]


def refine(scene: Neighbourhood, weight: np.ndarray, shift_mm: np.ndarray) -> Fit:
    """`weight` lies on the scene's window, and the structure is about `shift_mm` from its planned place."""
    total = weight.sum()
    box, weight = _moved_window(scene, weight, shift_mm)
    prior, places = scene.prior[box], scene.places(box)
    offsets = np.concatenate([places - shift_mm, np.ones((*prior.shape, 1))], -1)  # from the structure's centre
    patch = 2 * np.round((PATCH_MM / scene.spacing_mm - 1) / 2).clip(1).astype(int) + 1
    patch = np.where(np.array(prior.shape) > 1, patch, 1)
    axes = [axis for axis in range(3) if prior.shape[axis] > 1 or (axis == 0 and scene.looks_across)]
    stiffness = np.tile([USUAL_STRAIN**-2] * 3 + [1e-6], len(axes))
    change = np.zeros((3, 4))  # what is added to each place, for each of `offsets`
    for _ in range(STEPS):
        sources = offsets[..., :3] + offsets @ change.T
        values, within = scene.planning_at(sources)
        slopes = [_slope(scene, values, sources, axis) for axis in axes]
        curvature, pull = _normal_equations(prior, values, slopes, patch, weight * within, offsets)
        covariance = np.linalg.inv(curvature + np.diag(stiffness))
        step = (covariance @ (pull - stiffness * change[axes].ravel())).reshape(-1, 4)
        length = np.linalg.norm(step[:, 3]) + 10 * np.abs(step[:, :3]).max()
        change[axes] += step / max(1, length / LONGEST_STEP_MM)
        if length < SETTLED_MM:
            break
    linear = np.eye(3) + change[:, :3]
    to_planning = from_matvec(linear, change[:, 3] - linear @ shift_mm)
    values, within = scene.planning_at(apply_affine(to_planning, places))
    centre = covariance[3::4, 3::4][int(scene.looks_across) :, int(scene.looks_across) :]
    return Fit(
        to_planning,
        likeness(edges(prior, scene.spacing_mm), edges(values, scene.spacing_mm), weight * within),
        float(np.sqrt(np.linalg.eigvalsh(centre).max())),
        float((weight * within).sum() / total),
    )


def weakest_side(scene: Neighbourhood, weight: np.ndarray, fit: Fit) -> float:
    """The likeness of the matched images on that side of the structure where it is least."""
    box, weight = _moved_window(scene, weight, fit.shift_mm)
    values, within = scene.planning_at(apply_affine(fit.to_planning, scene.places(box)))
    first, second = edges(scene.prior[box], scene.spacing_mm), edges(values, scene.spacing_mm)
    return min(likeness(first, second, weight * within * side) for side in scene.sides(box, fit.shift_mm))


def _moved_window(
    scene: Neighbourhood, weight: np.ndarray, shift_mm: np.ndarray
) -> tuple[tuple[slice, ...], np.ndarray]:
    """The box of the prior that holds `weight` after the shift, and the weight on it."""
    whole = np.zeros(scene.prior.shape, np.float32)
    whole[scene.window] = weight
    voxels = np.round(shift_mm / scene.spacing_mm) * [not scene.single, 1, 1]
    whole = ndimage.shift(whole, voxels, order=0)
    (found,) = ndimage.find_objects((whole > NEGLIGIBLE).view(np.uint8)) or [scene.window]
    box = tuple(
        slice(max(part.start - 1, 0), min(part.stop + 1, n)) for part, n in zip(found, whole.shape, strict=True)
    )
    return box, whole[box]


def _slope(scene: Neighbourhood, values: np.ndarray, sources: np.ndarray, axis: int) -> np.ndarray:
    """How the planning image changes for each millimetre along an axis."""
    if axis == 0 and len(values) == 1:
        return scene.planning_at(sources + np.array([0.5, 0, 0]))[0] - scene.planning_at(sources - [0.5, 0, 0])[0]
    return ndimage.correlate1d(values, np.array([1, -8, 0, 8, -1]) / 12 / scene.spacing_mm[axis], axis, mode="nearest")


def _normal_equations(
    prior: np.ndarray,
    values: np.ndarray,
    slopes: list[np.ndarray],
    patch: np.ndarray,
    weight: np.ndarray,
    offsets: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """For a change of (axis, offset), with each patch's gain and constant eliminated."""
    images = np.array([prior, values, *slopes], np.float32)
    used, size = weight > NEGLIGIBLE, (1, *patch.tolist())
    rows, columns = np.triu_indices(len(images))
    means = ndimage.uniform_filter(images, size)[:, used].astype(float)
    moments = np.empty((len(images), *means.shape))
    products = ndimage.uniform_filter(images[rows] * images[columns], size)[:, used]
    moments[rows, columns] = moments[columns, rows] = products - means[rows] * means[columns]
    floors = [FAINT * moments[i, i].sum() / max(used.sum(), 1) + 1e-6 for i in (0, 1)]
    variance = moments[1, 1] + 1e-6
    gain = moments[0, 1] / variance
    explained = gain * moments[0, 1]
    left = np.maximum(moments[0, 0] - explained, 0) + UNEXPLAINED * (moments[0, 0] + floors[0])
    say = (
        weight[used] / left / patch.prod() * explained / (moments[0, 0] + floors[0]) * variance / (variance + floors[1])
    )
    curvature = say * gain**2 * (moments[2:, 2:] - moments[2:, 1, None] * moments[1, 2:] / variance)
    pull = say * gain * (moments[2:, 0] - gain * moments[2:, 1])
    basis = offsets[used]
    blocks = [[(basis.T * part) @ basis for part in row] for row in curvature]
    return np.block(blocks), (pull @ basis).ravel()
