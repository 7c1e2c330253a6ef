"""Contours carried from the image that they were drawn on to the prior, which may be a whole breath away."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ksregnet_core.errors import InputError
from ksregnet_core.geometry import Geometry
from ksregnet_core.metrics import centre_mm
from ksregnet_core.planning.neighbourhood import Neighbourhood
from ksregnet_core.planning.placement import place_contours
from ksregnet_core.planning.refinement import Fit, refine, weakest_side
from ksregnet_core.planning.search import Scores, search
from ksregnet_core.planning.structures import Structure, Volume

REACHES_MM = (3, 7, 16)  # how far outside a structure the images count: for itself, with near and wide surroundings
LEAST_COVERED = 0.6
LEAST_LIKENESS, LEAST_SIDE_LIKENESS = 0.55, 0.4
RIVAL = 0.8  # a score elsewhere of this share of the best makes the match ambiguous
CLEAR = 0.7  # and one below this share leaves no room for doubt
MOST_SPREAD_MM = 1.0
MOST_STRAIN = 0.3
MOST_THROUGH_PLANE_MM = 6


@dataclass(frozen=True, eq=False)
class Carried:
    """One structure. Masks are boolean (z, y, x) on the prior's grid, and centres are LPS millimetres.

    Unless the match is `trusted`, `mask` is `planned_mask`, and the beam must hold.
    """

    mask: np.ndarray  # where it is in the prior: the one to track
    centre_lps: np.ndarray
    planned_mask: np.ndarray  # where it was planned: the gate stays here
    planned_centre_lps: np.ndarray
    likeness: float  # of the two images' edges around it, once matched: up to 1
    reason: str  # why the match cannot be believed; "" if it can

    @property
    def trusted(self) -> bool:
        return not self.reason


def carry_contours(
    structures: Mapping[str, Structure], planning: Volume, prior: np.ndarray, geometry: Geometry
) -> dict[str, Carried]:
    """Find each structure's surroundings in the (z, y, x) `prior`, which lies on `geometry`, and move it there.

    Each gets an affine match of its own, so organs may slide past each other. A structure whose planned place is off
    the scan is refused. One that cannot be matched is returned, untrusted.
    """
    carried = {}
    for name, planned in place_contours(structures, geometry).items():
        scene = Neighbourhood(prior, geometry, planning, planned)
        fit, reason = _match(scene)
        mask = planned
        if not reason:
            to_prior = scene.to_lps @ np.linalg.inv(scene.to_lps @ fit.to_planning)
            try:
                mask = place_contours({name: structures[name].moved(to_prior)}, geometry)[name]
            except InputError:
                reason = "it has moved off the scan"
        centre, planned_centre = (geometry.to_lps(centre_mm(each, geometry.spacing_mm)) for each in (mask, planned))
        reason = reason and f"`{name}` cannot be carried from the planning image to the prior: {reason}"
        carried[name] = Carried(mask, centre, planned, planned_centre, fit.likeness, reason)
    return carried


def _match(scene: Neighbourhood) -> tuple[Fit, str]:
    """The first match that can be believed; or the first of all, and why it cannot."""
    itself, near, wide = (np.exp(-((scene.distance_mm / reach) ** 2) / 2) for reach in REACHES_MM)
    halves = [wide * side for side in scene.sides(scene.window, np.zeros(3))]
    own, of_near, of_wide, *sides = search(scene, [itself, near, wide, *halves])
    tried = []
    for weight, scores in ((near, of_near), (wide, of_wide), (itself, own)):
        fit = refine(scene, weight, scores.best_mm)
        outlined = weakest_side(scene, itself, fit) >= LEAST_SIDE_LIKENESS
        reason = _doubt(fit, scores, scene.single) or _dissent(fit.shift_mm, outlined, own, sides)
        if not reason:
            return fit, reason
        tried.append((fit, reason))
    return tried[0]


def _doubt(fit: Fit, scores: Scores, single: bool) -> str:
    here, elsewhere = scores.near_and_elsewhere(fit.shift_mm)
    strain = np.abs(np.linalg.svd(fit.to_planning[single:3, single:3], compute_uv=False) - 1).max()
    across_mm = abs(fit.shift_mm[0]) if single else 0
    doubts = {
        "the two images share too little of its surroundings": fit.covered < LEAST_COVERED,
        "its surroundings do not look alike in the two images": not fit.likeness >= LEAST_LIKENESS,
        "more than one place fits": elsewhere > RIVAL * here,
        f"it would be stretched or squeezed by {strain:.0%}": strain > MOST_STRAIN,
        f"it has moved {across_mm:.0f} mm across the slice": across_mm > MOST_THROUGH_PLANE_MM,
        "there is too little detail around it to place it": fit.spread_mm > MOST_SPREAD_MM,
    }
    return next((words for words, holds in doubts.items() if holds), "")


def _dissent(shift_mm: np.ndarray, outlined: bool, own: Scores, sides: list[Scores]) -> str:
    """A structure that cannot be made out by itself is placed by its surroundings, and these must agree on all sides.

    Otherwise a faint target that slid along the chest wall would be left where the ribs are. `outlined` says
    whether the structure itself shows alike on every side, and `own` holds its scores.
    """
    here, elsewhere = own.near_and_elsewhere(shift_mm)
    if outlined and here >= LEAST_LIKENESS and elsewhere < CLEAR * here:
        return ""
    if elsewhere >= LEAST_LIKENESS and elsewhere > here:
        return "it and its surroundings point to different places"
    agreed = all(here > elsewhere for here, elsewhere in (side.near_and_elsewhere(shift_mm) for side in sides))
    return "" if agreed else "it cannot be made out, and the tissue on its different sides has not moved alike"
