"""An exhaustive search over shifts, for the one that lines up the two images' edges, whatever their contrast.

The measure is a correlation of normalised gradient fields (Haber and Modersitzki, 2006), taken as tensors so that
every shift is scored at once by FFT.
"""

from dataclasses import dataclass

import numpy as np
from scipy import fft

from ksregnet_core.planning.neighbourhood import SEARCH_MM, THROUGH_PLANE_MM, Neighbourhood

THROUGH_PLANE_STEP_MM = 2
ELSEWHERE_MM = 6  # a shift so far from the best is another answer, not the same one blurred
BLANK = 0.03  # mean power of `edges`, below which a patch shows next to nothing
TINY = 1e-6


@dataclass(frozen=True)
class Scores:
    """`values` (z, y, x) from -1 to 1, for the structure lying `shifts_mm` (z, y, x, 3) from its planned place."""

    values: np.ndarray
    shifts_mm: np.ndarray
    same_mm: np.ndarray  # along each axis, how near two shifts must be to count as one

    @property
    def best_mm(self) -> np.ndarray:
        return self.shifts_mm.reshape(-1, 3)[self.values.argmax()]

    def near_and_elsewhere(self, shift_mm: np.ndarray) -> tuple[float, float]:
        """The best score near a shift, and the best of all others."""
        near = np.linalg.norm((self.shifts_mm - shift_mm) / self.same_mm, axis=-1) <= 1
        return float(self.values[near].max(initial=0)), float(self.values[~near].max(initial=0))


def edges(image: np.ndarray, spacing_mm: np.ndarray) -> np.ndarray:
    """(channel, z, y, x): which way the edges run, blind to their sign and, above the usual, to their strength."""
    gradient = np.array([np.gradient(image, axis=a) / float(spacing_mm[a]) for a in range(3) if image.shape[a] > 1])
    power = np.square(gradient).sum(0)
    gradient /= np.sqrt(power + np.sqrt(power).mean() ** 2 + TINY)
    rows, columns = np.triu_indices(len(gradient))
    tensor = gradient[rows] * gradient[columns]
    tensor[rows == columns] -= tensor[rows == columns].mean(0)
    tensor[rows != columns] *= 2**0.5
    return tensor


def likeness(first: np.ndarray, second: np.ndarray, weight: np.ndarray) -> float:
    """The correlation of two images' `edges` under a (z, y, x) `weight`."""
    first, second = _centred(first, weight), _centred(second, weight)
    powers = [max((weight * image**2).sum(), BLANK * weight.sum()) for image in (first, second)]
    return float((weight * first * second).sum() / np.sqrt(powers[0] * powers[1] + TINY))


def search(scene: Neighbourhood, weights: list[np.ndarray]) -> list[Scores]:
    """Score every shift by whole voxels, once for each weighting of the scene's window."""
    spacing, places = scene.spacing_mm, scene.places(scene.window)
    reach = np.minimum(SEARCH_MM // spacing, np.array(scene.prior.shape) // 2).astype(int)
    size = [fft.next_fast_len(int(n), True) for n in np.array(places.shape[:3]) + 2 * reach]
    start = np.array([part.start for part in scene.window]) - reach
    z, y, x = map(slice, np.maximum(start, 0), start + size)
    target = edges(scene.prior, spacing)[:, z, y, x]
    target = np.pad(target, [(0, 0), *((int(before), 0) for before in np.maximum(-start, 0))])
    spectra, power = fft.rfftn(target, size), fft.rfftn(np.square(target).sum(0), size)

    def correlate(spectrum: np.ndarray) -> np.ndarray:
        return fft.irfftn(spectrum, size)[(..., *map(slice, 2 * reach + 1))]

    steps = [np.arange(-n, n + 1) * mm for n, mm in zip(reach, spacing, strict=True)]
    across = np.arange(-THROUGH_PLANE_MM, THROUGH_PLANE_MM + 1, THROUGH_PLANE_STEP_MM) if scene.looks_across else [0]
    scores: list[list[np.ndarray]] = [[] for _ in weights]
    for offset in across:
        values, within = scene.planning_at(places - [offset, 0, 0])
        template = edges(values, spacing)
        for found, weight in zip(scores, weights, strict=True):
            weight = (weight * within).astype(np.float32)
            centred, window = _centred(template, weight), fft.rfftn(weight, size).conj()
            own = float((weight * centred**2).sum())
            theirs = correlate(power * window) - np.square(correlate(spectra * window)).sum(0) / (weight.sum() + TINY)
            shared = correlate((spectra * fft.rfftn(weight * centred, size).conj()).sum(0))
            found.append(shared / np.sqrt(own * np.maximum(theirs, own / 4) + TINY))  # a blank patch matches nothing
    if scene.single:
        steps[0] = np.array(across, float)
    same = np.maximum(ELSEWHERE_MM, 1.5 * spacing)
    same[0] = np.inf if scene.single else same[0]
    shifts = np.stack(np.meshgrid(*steps, indexing="ij"), -1)
    return [Scores(np.concatenate(found), shifts, same) for found in scores]


def _centred(channels: np.ndarray, weight: np.ndarray) -> np.ndarray:
    return channels - (channels * weight).sum((1, 2, 3), keepdims=True) / (weight.sum() + TINY)
