"""The gadgets that a pipeline may name. A configuration chooses among these, and can import nothing."""

from gadgets.contour_propagation import ContourPropagation
from gadgets.gadget import Gadget
from gadgets.inverse_nufft import InverseNufft
from gadgets.ksregnet_registration import KSRegNetRegistration
from gadgets.spoke_accumulator import SpokeAccumulator

GADGETS: dict[str, type[Gadget]] = {
    gadget.name: gadget for gadget in (SpokeAccumulator, InverseNufft, KSRegNetRegistration, ContourPropagation)
}
