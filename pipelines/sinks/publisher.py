"""Positions and the beam decision for other programs, on ZeroMQ and OpenIGTLink. docs/gating.md gives the messages.

with Publisher(zeromq="5556") as publisher:  # once for the process; with no address it does nothing
    with publisher.scan() as publish:        # once for each scan, inside any block that swallows errors
        host.feed(chain, publish)            # a sink: give it each message before anything else gets it
"""

import math
import os
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import Any, Self

import numpy as np

from gadgets.messages import Tracked
from ksregnet_core.formats.messages import Close
from ksregnet_core.gating.decision import ENDED, NO_SCAN, RECORDED, Decision, reason_for
from ksregnet_core.parallel import lock_and_condition
from pipelines.chain import Sink
from pipelines.sinks.outlets import OpenIGTLinkOutlet, Outlet, ZeroMQOutlet

FORMAT = "ksregnet-beam-1"
HEARTBEAT_S = 0.05
ZEROMQ_VARIABLE, OPENIGTLINK_VARIABLE = "KSREGNET_PUBLISH_ZEROMQ", "KSREGNET_PUBLISH_OPENIGTLINK"
SEVERAL_SCANS = "several scans are being tracked at once"


class Publisher:
    """For a `with` block. It says hold until a scan's gate says otherwise, and says its last word again on a beat.

    Each message is judged against the clock as it is sent, so the beat turns to hold even if the tracker hangs.
    """

    def __init__(self, zeromq: str | None = None, openigtlink: str | None = None) -> None:
        wanted = {"zeromq": (ZeroMQOutlet, zeromq), "openigtlink": (OpenIGTLinkOutlet, openigtlink)}
        self._outlets: dict[str, Outlet] = {}
        with ExitStack() as stack:
            for name, (outlet, address) in wanted.items():
                if address:
                    self._outlets[name] = stack.enter_context(closing(outlet(address)))
            self._stack = stack.pop_all()
        self.addresses = {name: outlet.address for name, outlet in self._outlets.items()}
        self._lock, self._changed = lock_and_condition()
        self._scans: dict[object, Tracked] = {}  # the latest frame of each scan that has a gate
        self._idle = Decision(False, NO_SCAN, 0.0)
        self._sequence, self._due_s, self._closing = 0, 0.0, False
        self._heart = threading.Thread(target=self._beat, name="heartbeat", daemon=True)

    @classmethod
    def from_environment(cls) -> Self:
        """For a process that has no command line of ours."""
        return cls(os.environ.get(ZEROMQ_VARIABLE), os.environ.get(OPENIGTLINK_VARIABLE))

    def __enter__(self) -> Self:
        if self._outlets:
            self._heart.start()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with self._lock, self._stack:
            for scan in list(self._scans):
                self._end(scan, reason_for(error))
            self._closing = True
            self._changed.notify()
        if self._outlets:
            self._heart.join()

    @contextmanager
    def scan(self) -> Iterator[Sink]:
        """A sink for one scan's messages. The beam holds as the block is left, and says whether by an error."""
        scan = object()
        try:
            yield partial(self._take, scan)
        except BaseException as error:
            self._end(scan, reason_for(error))
            raise
        self._end(scan, ENDED)

    def _take(self, scan: object, message: object) -> None:
        if self._outlets and isinstance(message, Tracked) and message.decision:
            with self._lock:
                self._scans[scan] = message
                self._send(fresh=True)
                self._changed.notify()
        elif isinstance(message, Close):
            self._end(scan, ENDED)

    def _end(self, scan: object, reason: str) -> None:
        with self._lock:
            if last := self._scans.pop(scan, None):
                self._idle = last.verdict.hold(reason, 0.0)
                self._send()

    def _beat(self) -> None:
        with self._lock:
            while not self._closing:
                if time.monotonic() >= self._due_s:
                    self._send()
                self._changed.wait(self._due_s - time.monotonic())

    def _send(self, fresh: bool = False) -> None:
        if self._closing:
            return
        unix_s, now_s = time.time(), time.monotonic()
        tracked = next(iter(self._scans.values())) if len(self._scans) == 1 else None
        decision = tracked.verdict if tracked else self._idle
        reason = _reason(tracked, now_s) if tracked else SEVERAL_SCANS if self._scans else decision.reason
        valid_s = tracked.valid_for_s(now_s) if tracked and not reason else 0.0
        state = {
            "format": FORMAT,
            "sequence": self._sequence,
            "beam": not reason,
            "hold_reason": reason,
            "sent_at": unix_s,
            "valid_until": unix_s + valid_s,
            "target": decision.target,
            "in_plane_only": decision.in_plane,
        }
        for outlet in self._outlets.values():
            outlet.send(state | _frame(tracked, now_s), fresh)
        self._sequence, self._due_s = self._sequence + 1, now_s + min(valid_s or math.inf, HEARTBEAT_S)


def _reason(tracked: Tracked, now_s: float) -> str:
    """Why this frame does not let the beam be on now, or ""."""
    if tracked.timing.offline or tracked.timing.replayed:
        return RECORDED
    return tracked.verdict.reason or ("" if tracked.valid_for_s(now_s) > 0 else tracked.verdict.lapse)


def _frame(tracked: Tracked | None, now_s: float) -> dict[str, Any]:
    if not tracked:
        unknown = dict.fromkeys(("frame", "time_s", "age_ms", "confidence", "outside_percent"))
        return unknown | {"trusted": False, "structures": {}}
    decision = tracked.verdict
    return {
        "frame": tracked.timing.frame,
        "time_s": round(tracked.timing.time_s, 4),
        "age_ms": round(tracked.timing.age_ms(now_s), 2),
        "confidence": round(tracked.confidence, 3),
        "outside_percent": None if decision.outside is None else round(100 * decision.outside, 2),
        "trusted": bool(tracked.trusted),
        "structures": {
            name: {"position_mm": centre.round(3).tolist(), "predicted_mm": decision.predicted[name].round(3).tolist()}
            for name, centre in tracked.centres.items()
            if np.isfinite(centre).all()
        },
    }
