"""The newest frame's planes and outlines, made only when a browser asks, and at a bounded cost."""

import threading
import time
from base64 import b64encode
from dataclasses import asdict
from functools import cached_property
from typing import Any

import numpy as np

from gadgets.messages import Tracked
from ksregnet.view.feed import Feed
from ksregnet.view.scene import Scene

MOST_PER_S = 12
MOST_BUSY = 0.1  # the share of the time that may go into pictures: a large volume is drawn less often


class Camera:
    """However many browsers ask, they share one picture and one allowance."""

    def __init__(self, feed: Feed) -> None:
        self._feed, self._lock, self._stopped = feed, threading.Lock(), threading.Event()
        self._picture: dict[str, Any] = {}
        self._next_s = 0.0

    def setup(self) -> dict[str, Any]:
        """Empty until the first frame."""
        if not self._feed.newest:
            return {}
        planes = [{"name": one.name, "sides": one.sides, "size_mm": one.size_mm} for one in self._scene.planes]
        return self._feed.setup() | {"planes": planes, "panels": [asdict(panel) for panel in self._scene.panels]}

    def picture(self, shown: int) -> dict[str, Any]:
        """Empty unless there is a picture of a later frame than number `shown`."""
        with self._lock:
            if self._picture.get("frame", -1) <= shown:
                self._stopped.wait(self._next_s - time.monotonic())
                self._draw(None if self._stopped.is_set() else self._feed.newest)
            return self._picture if self._picture.get("frame", -1) > shown else {}

    def stop(self) -> None:
        """Wait for a picture that is under way: a thread that is inside torch as Python exits aborts the process."""
        self._stopped.set()
        with self._lock:
            self._picture = {}

    @cached_property
    def _scene(self) -> Scene:
        return self._feed.scene()

    def _draw(self, tracked: Tracked | None) -> None:
        start_s = time.monotonic()
        if tracked and tracked.timing.frame != self._picture.get("frame") and (images := tracked.make_images()):
            cuts = [
                {
                    "deformed": _pixels(cut.deformed),
                    "undersampled": _pixels(cut.undersampled),
                    "structures": [_points(lines) for lines in cut.structures],
                    "gate": _points(cut.gate),
                }
                for cut in self._scene.cuts(images[0], images[1], tracked.masks.values())
            ]
            timing = tracked.timing
            self._picture = {"frame": timing.frame, "time_s": timing.time_s, "trusted": tracked.trusted, "cuts": cuts}
        self._next_s = start_s + max(1 / MOST_PER_S, (time.monotonic() - start_s) / MOST_BUSY)


def _pixels(greys: np.ndarray) -> dict[str, Any]:
    return {"width": greys.shape[1], "height": greys.shape[0], "greys": b64encode(greys.tobytes()).decode()}


def _points(lines: list[np.ndarray]) -> list[np.ndarray]:
    return [line.astype(float).round(1) for line in lines]
