"""Where each structure is in the prior, where it was planned, and whether the first can be believed."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from ksregnet_core.planning.carry import carry_contours
from ksregnet_core.planning.placement import place_contours
from ksregnet_core.planning.structures import Structure, Volume
from ksregnet_core.prior.model import Prior

SAME_PLACE_MM = 0.01
SAME_VALUE = 1e-3  # of the brightest voxel: more than the rounding of an exported image, and far less than noise


@dataclass(frozen=True, eq=False)
class Placed:
    """One structure. Its masks are boolean (z, y, x) on the prior's grid."""

    mask: np.ndarray  # in the prior: the one to track
    planned_mask: np.ndarray
    hold: str = ""  # why the beam must hold


def make_plan(
    structures: Mapping[str, Structure], prior: Prior, planning: Volume | None, on_prior: Collection[str], fit: bool
) -> dict[str, Placed]:
    """`on_prior` names the structures known to be drawn on this prior. The others were drawn on `planning`.

    With no planning image those are placed by their coordinates, and held unless the user states that they `fit`.
    """
    elsewhere = {name: structure for name, structure in structures.items() if name not in on_prior}
    carried = {}
    if planning and not _shows(planning, prior):
        carried = carry_contours(elsewhere, planning, prior.image, prior.geometry)
    placed = place_contours({name: structures[name] for name in structures if name not in carried}, prior.geometry)
    plan = {}
    for name, structure in structures.items():
        doubt = "" if fit or name in on_prior else _doubt(name, structure, planning)
        if match := carried.get(name):
            plan[name] = Placed(match.mask, match.planned_mask, match.reason or doubt)
        else:
            plan[name] = Placed(placed[name], placed[name], doubt)
    return plan


def _doubt(name: str, structure: Structure, planning: Volume | None) -> str:
    """Why it is not known which point of the breath a structure shows."""
    if not planning:
        return f"`{name}` is not known to be drawn on this prior: give --planning-image, or state --contours-fit"
    if planning.series and structure.drawn_on and planning.series not in structure.drawn_on:
        return f"`{name}` was drawn on another series than the planning image: give that one, or state --contours-fit"
    return ""


def _shows(planning: Volume, prior: Prior) -> bool:
    """Whether the planning image is this very prior, as it is exported, at any brightness."""
    image = abs(prior.image[prior.shown])
    if planning.values.shape != image.shape:
        return False
    apart_mm = abs(planning.affine - prior.geometry.resized(image.shape).affine) @ [*np.subtract(image.shape, 1), 1]
    difference = planning.values / (planning.values.max() or 1) - image / image.max()
    return bool(apart_mm.max() < SAME_PLACE_MM and abs(difference).max() < SAME_VALUE)
