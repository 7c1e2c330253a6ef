"""Positions in, a beam decision out."""

import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from gadgets.gadget import Gadget
from gadgets.messages import GateBoundary, Pictures, Plan, Tracked
from ksregnet_core.errors import InputError
from ksregnet_core.gating.decision import UNTRUSTED
from ksregnet_core.gating.keeper import Gatekeeper
from ksregnet_core.gating.settings import GateSettings


class Gate(Gadget):
    """`Tracked` -> `Tracked` with its `Decision`. `Plan` -> itself, and the `GateBoundary` if there is a target."""

    name = "gate"
    settings_type = GateSettings
    follows = "contour_propagation"
    _keeper: Gatekeeper | None = None
    _latest: Tracked | None = None

    def process(self, message: object) -> Iterator[object]:
        if isinstance(message, Tracked):
            message = self._latest = self._decided(message)
        elif isinstance(message, Pictures) and self._latest:  # they follow their frame
            message = message.with_beam(self._latest)
        yield message
        if isinstance(message, Plan):
            self._keeper = keeper = Gatekeeper(self.settings, message.geometry, message.masks, message.holds)
            if keeper.boundary:
                inside = keeper.boundary.inside()
                yield GateBoundary(message.geometry, inside, keeper.target, keeper.limit, keeper.in_plane)

    def facts(self) -> dict[str, Any]:
        if not (keeper := self._keeper):
            return {}
        return {"gate_target": keeper.target, "gate_margin_mm": keeper.margin_mm, "gate_in_plane": keeper.in_plane}

    def _decided(self, tracked: Tracked) -> Tracked:
        if not (keeper := self._keeper):
            raise InputError("a frame reached the gate before the planned contours")
        mask = tracked.masks.get(keeper.target) if keeper.target else None
        doubt = "" if tracked.trusted else f"{UNTRUSTED}: {tracked.reason}".removesuffix(": ")
        now_s = tracked.timing.scan_time_s(time.monotonic())
        return replace(tracked, decision=keeper.decide(tracked.timing, now_s, tracked.centres, doubt, mask))
