"""A quick, coarse look at everything that the spokes cover: enough for coil maps, and to find the signal's extent."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import ndimage

from ksregnet_core.encoding.coils import bright_level, root_sum_of_squares, walsh_maps
from ksregnet_core.geometry import Geometry, Shape, central
from ksregnet_core.prior.lead_in import LeadIn, Star
from ksregnet_core.prior.solver import NormalEquations

SLICE_VOXEL_MM, VOLUME_VOXEL_MM = 6.0, 8.0
FEWEST_VOXELS = 32  # across the user's image, however small it is
FEWEST_SLICES = 8  # that are kept of a stack
ITERATIONS = 8
SIGNAL = 0.1  # of the bright level: anything fainter may be a streak
ABOVE_BACKGROUND = 4
SMALLEST_PATCH = 16  # voxels of the faintest signal, or fewer that have as much power: less is where streaks cross
HELD, HELD_EVERYWHERE = 0.98, 0.8  # of the signal's power
MARGIN_MM = 48.0  # around the prior: what lies further out has no say in its coil maps


@dataclass(frozen=True, eq=False)
class Survey:
    coil_images: np.ndarray  # (z, coil, y, x), with the image's voxel n // 2
    spacing_mm: np.ndarray

    @cached_property
    def _signal(self) -> np.ndarray:
        """Boolean (z, y, x): where the body is."""
        size = root_sum_of_squares(self.coil_images)
        bright = bright_level(size)
        least = np.clip(ABOVE_BACKGROUND * np.quantile(size, 0.2), SIGNAL * bright, bright / 2)
        blurred = root_sum_of_squares(ndimage.uniform_filter(self.coil_images, 5, axes=(2, 3)))  # streaks cancel
        patches, _ = ndimage.label((size > least) & (blurred > min(least, blurred.max()) / 2))
        powers = np.bincount(patches.ravel(), (size / least).ravel() ** 2)[1:]
        return np.r_[False, powers >= min(SMALLEST_PATCH, powers.max())][patches]

    def shape_to_hold_signal(self, geometry: Geometry, covered: Shape) -> Shape:
        """The user's grid, grown about voxel n // 2 as far as there is signal, and no further than `covered`."""
        middle = np.array(self._signal.shape) // 2
        offsets = (np.argwhere(self._signal) - middle) * self.spacing_mm / geometry.spacing_mm
        needed = np.maximum(-2 * offsets.min(0).round(), 2 * offsets.max(0).round() + 1)
        z, y, x = np.clip(needed, geometry.shape, covered).astype(int).tolist()
        return z, y, x

    def coils_needed(self) -> int:
        """How many of the first coils hold nearly all the signal's power, and most of it in every part of the body."""
        held = np.cumsum(ndimage.uniform_filter(abs(self.coil_images) ** 2, 3, axes=(2, 3)), 1)
        tissue = held.transpose(1, 0, 2, 3)[:, self._signal]
        enough = (tissue.sum(1) >= HELD * tissue[-1].sum()) & (tissue >= HELD_EVERYWHERE * tissue[-1]).all(1)
        return int(enough.argmax()) + 1

    def coil_maps(self, geometry: Geometry) -> np.ndarray:
        """(z, coil, y, x) on `geometry`, which has the survey's voxel n // 2."""
        whole = self.coil_images[:, 0].shape
        near = np.ceil((np.multiply(geometry.shape, geometry.spacing_mm) + 2 * MARGIN_MM) / self.spacing_mm)
        z, y, x = central(np.minimum(near, whole).astype(int).tolist(), whole)
        return walsh_maps(self.coil_images[z, :, y, x], self.spacing_mm.tolist(), geometry.shape, geometry.spacing_mm)


def survey(lead_in: LeadIn, geometry: Geometry, covered: Shape) -> Survey:
    """Reconstruct each coil over `covered` voxels of `geometry`, from the middle of each spoke."""
    voxel_mm = SLICE_VOXEL_MM if covered[0] == 1 else VOLUME_VOXEL_MM
    return Coarse(lead_in, geometry, covered, voxel_mm).survey(ITERATIONS)


class Coarse:
    """A lead-in for voxels of about `voxel_mm` that span `covered`. Of thin slices it keeps every second, or third."""

    def __init__(self, lead_in: LeadIn, geometry: Geometry, covered: Shape, voxel_mm: float) -> None:
        wanted = voxel_mm / np.array(geometry.spacing_mm)
        factors = np.maximum(np.minimum(wanted, np.array(geometry.shape) / FEWEST_VOXELS), 1)
        factors[: 3 - lead_in.axes] = 1
        z, y, x = np.ceil(covered / factors).astype(int).tolist()
        self._stars = list(range(len(lead_in.stars)))
        if lead_in.is_sliced:
            factors[0] = stride = max(int(min(wanted[0], z / FEWEST_SLICES)), 1)
            self._stars = self._stars[z // 2 % stride :: stride]  # slice n // 2 is one, and stays slice n // 2
            z = len(self._stars)
        kept = replace(lead_in, stars=[lead_in.stars[index] for index in self._stars])
        self._lead_in = kept.each(lambda star: _coarsened(star, factors[::-1][: lead_in.axes]))
        self._shape, self._spacing_mm = (z, y, x), factors * geometry.spacing_mm

    def survey(self, iterations: int, chosen: Sequence[np.ndarray] = ()) -> Survey:
        """From all the spokes, or from those `chosen` of each star of the whole lead-in."""
        lead_in = self._lead_in.spokes(chosen[index] for index in self._stars) if chosen else self._lead_in
        return Survey(NormalEquations(lead_in, self._shape, tapered=True).coil_images(iterations), self._spacing_mm)


def _coarsened(star: Star, factors: np.ndarray) -> Star:
    """The star for voxels `factors` (x, y(, z)) times as large."""
    reach = 0.5 / np.linalg.norm(star.steps * factors, axis=1)
    first, last = np.min(star.centres - reach), np.max(star.centres + reach)
    star = star.samples(slice(max(int(first), 0), int(last) + 2))
    return replace(star, trajectory=star.trajectory * factors.astype(np.float32))
