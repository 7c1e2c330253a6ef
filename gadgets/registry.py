"""The gadgets that a pipeline may name: ours, and those that installed packages register as entry points.

A configuration only chooses among these. No text of its own is ever imported.
"""

from importlib.metadata import entry_points

from gadgets.contour_propagation import ContourPropagation
from gadgets.gadget import Gadget
from gadgets.gate import Gate
from gadgets.inverse_nufft import InverseNufft
from gadgets.ksregnet_registration import KSRegNetRegistration
from gadgets.spoke_accumulator import SpokeAccumulator
from ksregnet_core.errors import InputError

ENTRY_POINTS = "ksregnet.gadgets"
GADGETS: dict[str, type[Gadget]] = {
    gadget.name: gadget for gadget in (SpokeAccumulator, InverseNufft, KSRegNetRegistration, ContourPropagation, Gate)
}


def gadget_names() -> list[str]:
    return [*GADGETS, *sorted(entry_points(group=ENTRY_POINTS).names - GADGETS.keys())]


def find_gadget(name: str) -> type[Gadget] | None:
    """A site's gadget is imported when a pipeline first names it. It cannot take the name of one of ours."""
    if name in GADGETS:
        return GADGETS[name]
    points = {point.value: point for point in entry_points(group=ENTRY_POINTS, name=name)}
    if len(points) > 1:
        raise InputError(f"the gadget {name} is registered twice, as {' and '.join(sorted(points))}")
    for where, point in points.items():
        try:
            gadget = point.load()
        except Exception as error:
            raise InputError(f"the gadget {name} ({where}) cannot be loaded: {type(error).__name__}: {error}") from None
        if not (isinstance(gadget, type) and issubclass(gadget, Gadget) and getattr(gadget, "name", "") == name):
            raise InputError(f"{where} is registered as {name}, but is not a Gadget of that name")
        return gadget
    return None
