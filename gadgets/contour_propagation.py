"""A deformation in, moved contours and the deformed image out."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from gadgets.gadget import Gadget
from gadgets.messages import Motion, Pictures, Plan, Tracked
from gadgets.pictures import frame_images, prior_images
from ksregnet_core.formats.contours import place_contours, read_contours
from ksregnet_core.metrics import centre_mm
from ksregnet_core.prior.model import Prior
from ksregnet_core.settings import PropagationSettings


class ContourPropagation(Gadget):
    """`Motion` -> `Tracked`, and then the `Pictures` of that frame. `Prior` -> the `Plan`, and its `Pictures`."""

    name = "contour_propagation"
    settings_type = PropagationSettings
    follows = "ksregnet_registration"

    def __init__(self, settings: PropagationSettings) -> None:
        from ksregnet_core.propagation import Propagation

        super().__init__(settings)
        self._make = Propagation
        self._structures = read_contours(settings.contours) if settings.contours else {}
        self._planned: dict[str, list[float]] = {}

    def process(self, message: object) -> Iterator[object]:
        if isinstance(message, Prior):
            yield self._place(message)
            yield Pictures(partial(prior_images, message, self.settings.extra_images))
        elif isinstance(message, Motion):
            frame, gridded = self._propagation.step(message.estimate), message.gridded
            centres = {name: gridded.prior.geometry.to_lps(centre) for name, centre in frame.centres_mm.items()}
            tracked = Tracked(
                gridded.timing, centres, frame.confidence, frame.trusted, frame.reason, make_masks=lambda: frame.masks
            )
            yield tracked
            yield Pictures(partial(frame_images, frame, tracked, gridded, self.settings.extra_images))
        else:
            yield message

    def facts(self) -> dict[str, Any]:
        return {"prior_centres_mm": self._planned}

    def _place(self, prior: Prior) -> Plan:
        grid = prior.geometry
        masks = place_contours(self._structures, grid)
        self._propagation = self._make(prior.image, grid.spacing_mm, masks)
        self._planned = {
            name: grid.to_lps(centre_mm(mask, grid.spacing_mm)).round(3).tolist() for name, mask in masks.items()
        }
        return Plan(grid, masks, dict.fromkeys(masks, ""))
