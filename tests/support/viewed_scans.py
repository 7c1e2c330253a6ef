"""A disc in a gate, as the messages that a watcher gets. Run as a module, it serves them live until it is killed."""

import itertools
import sys
import time
from types import SimpleNamespace

import numpy as np

from gadgets.messages import GateBoundary, Plan, Tracked
from ksregnet.view.server import LiveView
from ksregnet_core.gating.decision import Decision
from ksregnet_core.geometry import Geometry
from ksregnet_core.stream.spokes import Timing

NAME = '<img src=x onerror="document.title=1"> & Läsion'
CORONAL = {"read_dir": (1, 0, 0), "phase_dir": (0, 0, -1), "slice_dir": (0, 1, 0)}
PERIOD_S, FOR_EVER_S = 0.1, 3600


class Viewed:
    """The disc is planned at the origin, and its gate is 3 mm larger."""

    def __init__(self, feed, slices=1, gated=False):
        self.feed, self.grid = feed, Geometry((slices, 48, 48), (4, 2, 2), **CORONAL)
        self.drawn, self._frames = [], itertools.count()
        facts = {"acquisition": "slice", "shape": self.grid.shape, "coils": 2, "spokes_per_frame": 13}
        facts |= {"prior_gated": gated, "lead_in_spokes": 403, "spokes_received": 130}
        feed.started(SimpleNamespace(facts=lambda: facts), None)
        feed.saw(Plan(self.grid, {NAME: self.ball(0, 10)}, {NAME: ""}))
        feed.saw(GateBoundary(self.grid, self.ball(0, 13).astype(np.float32), NAME, 0.1, slices == 1))

    def ball(self, superior_mm, radius_mm):
        lps = self.grid.to_lps(np.moveaxis(np.indices(self.grid.shape), 0, -1) * self.grid.spacing_mm)
        return np.linalg.norm(lps - (0, 0, superior_mm), axis=-1) < radius_mm

    def frame(self, superior_mm=0.0, hold="", valid_s=FOR_EVER_S, window_s=FOR_EVER_S, trusted=True):
        """By default neither its "on" nor its data grow old, however slow the machine."""
        number = next(self._frames)
        end_s, mask = number * PERIOD_S, self.ball(superior_mm, 10)

        def images():
            self.drawn.append(number)
            return 1 + 3.0 * mask, np.where(mask, np.nan, 1j)

        tracked = Tracked(
            Timing(number, end_s - window_s / 2, end_s, time.monotonic()),
            {NAME: np.array([0, 0, superior_mm])},
            confidence=0.93,
            trusted=trusted,
            reason="",
            decision=Decision(not hold, hold, end_s, 0 if hold else valid_s, outside=0.42 if hold else 0),
            make_masks=lambda: {NAME: mask},
            make_images=images,
        )
        self.feed.saw(tracked)
        return tracked


if __name__ == "__main__":
    with LiveView() as view:
        Viewed(view.feed).frame()
        print(view.address, flush=True)
        sys.stdin.read()
