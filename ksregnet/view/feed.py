"""What the page is told. The tracker's thread only leaves messages here; the rest is done when a browser asks."""

import time
from collections import deque
from dataclasses import dataclass
from typing import Any

from gadgets.messages import GateBoundary, Plan, Tracked
from ksregnet.progress import stage_words
from ksregnet.report.run import TG76_MS
from ksregnet.report.summary import scan_words
from ksregnet.view.scene import GATE_COLOUR, STRUCTURE_COLOURS, UNTRUSTED_COLOUR, Scene
from ksregnet_core.gating.decision import Decision
from ksregnet_core.metrics import centre_mm
from ksregnet_core.parallel import lock_and_condition
from pipelines.chain import Chain
from pipelines.run import Watcher

TRACE_ENTRIES = 2400  # half a minute of the fastest scan
LONGEST_WAIT_S = 0.2  # a question is answered by then, news or none
QUIET_S, QUIET_FRAMES = 1.0, 2.5  # data has stopped when no frame has come for the longer of these
ALONG_THE_NORMAL = 0.999  # a cosine


@dataclass(frozen=True)
class Entry:
    """A frame's numbers, or a hold between frames, without the arrays that a `Tracked` keeps alive."""

    number: int
    decision: Decision
    on_until_s: float  # by `time.monotonic()`
    frame: dict[str, Any] | None


class Feed(Watcher):
    def __init__(self) -> None:
        self.newest: Tracked | None = None
        self.ended = ""  # why, once the run is over
        self._chain: Chain | None = None
        self._plan: Plan | None = None
        self._gate: GateBoundary | None = None
        self._entries: deque[Entry] = deque(maxlen=TRACE_ENTRIES)
        self._count, self._fresh_until_s = 0, 0.0
        self._lock, self._news = lock_and_condition()

    def started(self, chain: Chain, readouts: int | None) -> None:
        self._chain = chain

    def saw(self, message: object) -> None:
        if isinstance(message, Tracked):
            self._frame(message)
        elif isinstance(message, Decision):
            self._add(message)
        elif isinstance(message, Plan):
            self._plan = message
        elif isinstance(message, GateBoundary):
            self._gate = message

    def end(self, reason: str) -> None:
        with self._lock:
            self.ended = reason
            self._news.notify_all()

    def state(self, after: int) -> dict[str, Any]:
        """The entries past number `after`, as soon as there is one.

        `on_ms` and `fresh_ms` run from the question, so a browser that adds them to the time at which it asked cannot
        show an "on" for too long, however late the answer reaches it.
        """
        asked_s = time.monotonic()
        with self._lock:
            self._news.wait_for(lambda: self._count > after or self.ended, LONGEST_WAIT_S)
            entries = [self._entries[-back] for back in range(min(self._count - after, len(self._entries)), 0, -1)]
            last, fresh_until_s = self._entries[-1] if self._entries else None, self._fresh_until_s
        facts = self._facts()
        return {
            "ended": self.ended,
            "stage": "" if self.newest else stage_words(facts, "the scanner"),
            "skipped": facts.get("frames_skipped", 0),
            "on_ms": 1000 * (last.on_until_s - asked_s) if last and last.decision.beam and not self.ended else 0,
            "fresh_ms": 1000 * (fresh_until_s - asked_s),
            "entries": [_as_json(entry) for entry in entries],
        }

    def scene(self) -> Scene:
        """Once a frame has come, as for `setup`."""
        assert self._plan
        grid = self._plan.geometry.resized(self._facts()["shape"])
        return Scene(grid, self._plan.masks.get(self._target()), self._gate.inside if self._gate else None)

    def setup(self) -> dict[str, Any]:
        """What stays the same for the whole scan. No path and nothing from the header's patient blocks."""
        assert self._plan and self.newest
        facts, grid, target = self._facts(), self._plan.geometry, self._target()
        return {
            "scan": scan_words(facts),
            "prior_gated": facts["prior_gated"],
            "replay": self.newest.timing.offline,
            "in_plane": grid.shape[0] == 1,
            "seen": (grid.shape[0] > 1) | (abs(grid.axes[:, 0]) < ALONG_THE_NORMAL),  # L, P and S
            "structures": list(self._plan.masks),
            "target": target,
            "planned": grid.to_lps(centre_mm(self._plan.masks[target], grid.spacing_mm)) if target else None,
            "limit": self._gate.limit if self._gate else None,
            "allowed_ms": TG76_MS,
            "colours": {"structures": STRUCTURE_COLOURS, "gate": GATE_COLOUR, "untrusted": UNTRUSTED_COLOUR},
        }

    def _facts(self) -> dict[str, Any]:
        return self._chain.facts() if self._chain else {}

    def _target(self) -> str:
        """The structure whose motion is traced: the gate's, or else the first."""
        return self._gate.target if self._gate else next(iter(self._plan.masks if self._plan else ()), "")

    def _frame(self, tracked: Tracked) -> None:
        timing, now_s = tracked.timing, time.monotonic()
        frame = {
            "number": timing.frame,
            "time_s": timing.time_s,
            "centre": tracked.centres.get(self._target()),
            "confidence": tracked.confidence,
            "trusted": tracked.trusted,
            "compute_ms": timing.compute_ms(now_s),
            "age_ms": timing.age_ms(now_s),
        }
        window_s = 2 * (timing.end_s - timing.time_s)
        self.newest, self._fresh_until_s = tracked, now_s + max(QUIET_S, QUIET_FRAMES * window_s)
        self._add(tracked.verdict, now_s + tracked.valid_for_s(now_s), frame)

    def _add(self, decision: Decision, on_until_s: float = 0.0, frame: dict[str, Any] | None = None) -> None:
        with self._lock:
            self._count += 1
            self._entries.append(Entry(self._count, decision, on_until_s, frame))
            self._news.notify_all()


def _as_json(entry: Entry) -> dict[str, Any]:
    decision = entry.decision
    return {
        "number": entry.number,
        "frame": entry.frame,
        "beam": decision.beam,
        "reason": decision.lapse if decision.beam else decision.reason,  # for when the beam is not, or no longer, on
        "from_s": decision.time_s,
        "until_s": decision.until_s,
        "outside": decision.outside,
    }
