"""A deformation in, moved contours and the deformed image out."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from gadgets.gadget import Gadget
from gadgets.messages import Motion, Pictures, Plan, Tracked
from gadgets.pictures import Painter
from ksregnet_core.formats import streamed
from ksregnet_core.formats.contours.sources import Contours
from ksregnet_core.formats.header import parse_header
from ksregnet_core.formats.messages import Header, Image
from ksregnet_core.formats.prior_file import prior_series
from ksregnet_core.geometry import Geometry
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
        self.contours = Contours(settings)
        self._frame_of_reference: str | None = None
        self._facts: dict[str, Any] = {"prior_centres_mm": {}}

    def process(self, message: object) -> Iterator[object]:
        if isinstance(message, Motion):
            yield from self._track(message)
        elif isinstance(message, Prior):
            yield self._plan(message)
            yield Pictures(self._painter.prior_images)
        elif isinstance(message, Image) and streamed.content(message) == streamed.CONTOURS:
            self.contours.receive(message)
        else:
            if isinstance(message, Header):
                self._frame_of_reference = parse_header(message.xml).frame_of_reference
            yield message

    def facts(self) -> dict[str, Any]:
        return self._facts

    def _plan(self, prior: Prior) -> Plan:
        grid, series = prior.geometry, prior_series(prior, self._frame_of_reference)
        placed = self.contours.place(prior, series)
        masks = {name: each.mask for name, each in placed.items()}
        planned = {name: each.planned_mask for name, each in placed.items()}
        holds = {name: each.hold for name, each in placed.items()}
        self._propagation = self._make(prior.image, grid.spacing_mm, masks)
        self._painter = Painter(prior, series, self.settings.extra_images)
        self._facts = {
            "prior_id": series.id,
            "prior_centres_mm": _centres(masks, grid),
            "planned_centres_mm": _centres(planned, grid),
            "contour_holds": {name: hold for name, hold in holds.items() if hold},
        }
        return Plan(grid, planned, holds)

    def _track(self, motion: Motion) -> Iterator[object]:
        frame, gridded = self._propagation.step(motion.estimate), motion.gridded
        centres = {name: gridded.prior.geometry.to_lps(centre) for name, centre in frame.centres_mm.items()}
        tracked = Tracked(
            gridded.timing,
            centres,
            frame.confidence,
            frame.trusted,
            frame.reason,
            make_masks=lambda: frame.masks,
            make_images=lambda: (frame.image, gridded.image),
        )
        yield tracked
        yield Pictures(
            partial(self._painter.frame_images, frame, tracked, gridded), partial(self._painter.coarse_field, motion)
        )


def _centres(masks: dict[str, np.ndarray], grid: Geometry) -> dict[str, list[float]]:
    return {name: grid.to_lps(centre_mm(mask, grid.spacing_mm)).round(3).tolist() for name, mask in masks.items()}
