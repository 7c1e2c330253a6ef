"""A run folder, read back. It may have been cut off at any point."""

from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ksregnet_core.errors import InputError
from ksregnet_core.gating import scoring
from ksregnet_core.gating.decision import Decision
from pipelines.sinks.beam_log import each_decision
from pipelines.sinks.rows import read_rows
from pipelines.sinks.run_folder import BEAM, TRACK, read_record

TG76_MS = 500  # the latency that AAPM TG-76 allows a system that follows breathing
ROUNDING_S = 1e-6  # a hold that is shorter is only the rounding of the times around it
AXES = ("left-right", "front-back", "head-foot")
NUMBERS = ("frame", "time_s", "trusted", "compute_ms", "age_ms", "x_mm", "y_mm", "z_mm")


@dataclass(frozen=True)
class Truth:
    """What a phantom knows."""

    centres: Mapping[str, scoring.Course]  # by structure: from times (n,) to (n, LPS)
    outside: Callable[[float, float], scoring.Course]  # from the gate's margin in mm and limit, to `truly_outside`


@dataclass(frozen=True)
class Trace:
    """One structure's centre, in LPS millimetres: as planned, and (frame, 3) as tracked and as it truly was."""

    name: str
    planned: np.ndarray
    tracked: np.ndarray
    true: np.ndarray | None

    def errors_mm(self) -> tuple[np.ndarray, np.ndarray] | None:
        """Each frame's distance from the truth: with tracking, and with the contour left where it was planned."""
        if self.true is None:
            return None
        return np.linalg.norm(self.tracked - self.true, axis=1), np.linalg.norm(self.planned - self.true, axis=1)


@dataclass(frozen=True)
class Run:
    """The arrays have an entry for each tracked frame."""

    folder: Path
    record: dict[str, Any]
    frames: np.ndarray
    times_s: np.ndarray
    trusted: np.ndarray
    compute_ms: np.ndarray
    age_ms: np.ndarray
    doubts: Counter[str]  # untrusted frames, by reason
    traces: list[Trace]
    spells: list[scoring.Spell]
    duty_cycle: float | None
    score: scoring.Score | None

    @classmethod
    def read(cls, folder: Path, truth: Truth | None = None) -> "Run":
        record, true = read_record(folder), truth.centres if truth else {}
        scan = record["scan"]
        planned = scan.get("planned_centres_mm", scan.get("prior_centres_mm", {}))
        table, doubts = _table(folder / TRACK, len(planned) or 1)
        frames, times_s, trusted, compute_ms, age_ms = table[:, 0, :5].T
        traces = [
            Trace(name, np.array(centre), table[:, number, 5:], true[name](times_s) if name in true else None)
            for number, (name, centre) in enumerate(planned.items())
        ]

        def decisions() -> Iterable[Decision]:
            return each_decision(folder / BEAM) if (folder / BEAM).exists() else ()

        score = None
        if truth and scan.get("gate_target"):
            outside = truth.outside(scan["gate_margin_mm"], record["settings"]["gate_percent"] / 100)
            score = scoring.score(list(decisions()), outside)
        spells = scoring.spells(decisions())
        beam = spells, scoring.duty_cycle(decisions()) if spells else None, score
        return cls(folder, record, frames, times_s, trusted == 1, compute_ms, age_ms, doubts, traces, *beam)

    @property
    def scan(self) -> dict[str, Any]:
        return self.record["scan"]

    @property
    def period_s(self) -> float | None:
        """From one frame to the next, skipped ones included."""
        return float(np.ptp(self.times_s) / np.ptp(self.frames)) if len(self.frames) > 1 else None

    @cached_property
    def waited(self) -> int:
        """How many frames at the start of a live scan waited for the prior: 0 if none did, or no other came after.

        They came before the first position, or queued behind those while the queue was shrinking.
        """
        was_late = self.frames[0] > 0 or self.compute_ms[0] > 1000 * (self.period_s or np.inf)
        if self.scan.get("late_frames") != "skip" or not was_late:
            return 0
        done_ms = 1000 * self.times_s + self.age_ms
        came_ms = (done_ms - self.compute_ms)[1:]
        catching_up = (came_ms < done_ms[:-1]) & (np.diff(self.compute_ms) < 0)
        return int(np.r_[True, (came_ms < done_ms[0]) | catching_up].argmin())

    def usual(self, latency_ms: np.ndarray) -> np.ndarray:
        """The median and 99th percentile of `compute_ms` or `age_ms`, after the frames that `waited`."""
        return np.percentile(latency_ms[self.waited :], [50, 99])

    @property
    def target(self) -> Trace | None:
        """The gate's, or else the first structure."""
        return next(iter([one for one in self.traces if one.name == self.scan.get("gate_target")] + self.traces), None)

    def seen(self, trace: Trace) -> list[int]:
        """The axes of LPS, less one that runs straight through a single slice."""
        return [axis for axis in range(3) if self.scan["shape"][0] > 1 or np.ptp(trace.tracked[:, axis])]

    def range_mm(self, trace: Trace) -> dict[str, float]:
        """From end to end in trusted frames, along each axis that is seen."""
        trusted = trace.tracked[self.trusted]
        return {AXES[axis]: np.ptp(trusted[:, axis]) for axis in self.seen(trace) if len(trusted) > 1}

    @cached_property
    def holds(self) -> dict[str, np.ndarray]:
        """The length in seconds of each hold, by its reason, with the reason that took longest first."""
        lengths: dict[str, list[float]] = {}
        for spell in self.spells:
            if spell.reason and spell.stop_s - spell.start_s > ROUNDING_S:
                lengths.setdefault(spell.reason, []).append(spell.stop_s - spell.start_s)
        return {reason: np.array(lengths[reason]) for reason in sorted(lengths, key=lambda one: -sum(lengths[one]))}


def _table(path: Path, structures: int) -> tuple[np.ndarray, Counter[str]]:
    """(frame, structure, `NUMBERS`), and the reasons for doubt. A frame whose rows were cut off is left out."""
    numbers, doubts = array("d"), Counter[str]()
    for count, row in enumerate(read_rows(path), 1):
        numbers.extend(float(row[name] or "nan") for name in NUMBERS)
        if row["trusted"] == "0" and count % structures == 0:
            doubts[row["reason"]] += 1
    size = structures * len(NUMBERS)
    if len(numbers) < size:
        raise InputError(f"{path} holds no frame")
    return np.frombuffer(numbers)[: len(numbers) // size * size].reshape(-1, structures, len(NUMBERS)), doubts
