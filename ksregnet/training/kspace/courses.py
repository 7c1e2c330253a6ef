"""From radial scans to the course of a method."""

import torch

from ksregnet.training.course import Course, Recipe, check_learned
from ksregnet.training.kspace.iterated import IteratedOnSpokes
from ksregnet.training.kspace.paper import PaperOnSpokes
from ksregnet.training.kspace.patient import Patient
from ksregnet.training.kspace.scans import Sources
from ksregnet_core.errors import InputError
from ksregnet_core.methods.paper.network import VARIANTS

METHODS = ("iterated", *VARIANTS)


def course_on_spokes(recipe: Recipe, sources: Sources, device: torch.device) -> Course:
    """Each scan is read once for each of the recipe's spoke counts."""
    check(recipe)
    scans = [sources.read(path, spokes) for path in sources.paths for spokes in recipe.spokes or [None]]
    if recipe.method == "iterated":
        return IteratedOnSpokes([Patient(scan, device, recipe.slices) for scan in scans], device)
    return PaperOnSpokes(recipe, scans, device)


def check(recipe: Recipe) -> None:
    """Refuse what cannot be done with spokes alone, before any is read."""
    check_learned(recipe.method)
    if recipe.method not in METHODS:
        raise InputError(
            f"the {recipe.method} method cannot learn from a radial scan, which has no reference images: "
            f"give it cines, or choose from {', '.join(METHODS)}"
        )
    if recipe.demodulate and recipe.method == "iterated":
        raise InputError("--demodulate does not apply to the iterated method")
    for flag, value in {"window": recipe.window, "phase-maps": recipe.phase_maps, "leave-out": recipe.left_out}.items():
        if value:
            raise InputError(f"--{flag} is for cines, and does not apply to a radial scan")
