"""Spokes in, images out."""

from collections.abc import Iterator
from typing import Any

from gadgets.gadget import Gadget
from gadgets.messages import Gridded
from ksregnet_core.prior.model import Prior
from ksregnet_core.prior.reconstruction import reconstruct_prior
from ksregnet_core.stream.spokes import Spokes


class InverseNufft(Gadget):
    """`Spokes` -> `Prior` from the lead-in, and `Gridded` from each frame."""

    name = "inverse_nufft"
    follows = "spoke_accumulator"
    _prior: Prior | None = None

    def process(self, message: object) -> Iterator[object]:
        if isinstance(message, Prior):  # a saved one
            self._prior = message
        if not isinstance(message, Spokes):
            yield message
        elif message.is_lead_in:
            self._prior = prior_of(message)
            yield self._prior
        elif prior := self._prior:
            yield Gridded(prior.compress(message.kspace), prior.correct(message.trajectory), message.timing, prior)

    def facts(self) -> dict[str, Any]:
        if not self._prior:
            return {}
        virtual, coils = self._prior.compression.shape
        return {
            "shape": self._prior.image[self._prior.shown].shape,
            "spacing_mm": self._prior.geometry.spacing_mm,
            "coils": coils,
            "virtual_coils": virtual,
            "prior_gated": bool(self._prior.gated),
        }


def prior_of(lead_in: Spokes) -> Prior:
    return reconstruct_prior(
        lead_in.kspace, lead_in.trajectory, lead_in.times_s, lead_in.geometry, lead_in.encoded_shape
    )
