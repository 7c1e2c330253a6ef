"""A run folder, read back."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pipelines.sinks.run_folder import TRACK, read_record
from pipelines.sinks.track_csv import read_track

Truth = Mapping[str, Callable[[np.ndarray], np.ndarray]]  # by structure: from times (frame,) to (frame, LPS)


@dataclass(frozen=True)
class Trace:
    """One structure's centre, in LPS millimetres: in the prior, and (frame, 3) as tracked and as it truly was."""

    name: str
    prior: np.ndarray
    tracked: np.ndarray
    true: np.ndarray | None

    def errors_mm(self) -> tuple[np.ndarray, np.ndarray] | None:
        """Each frame's distance from the truth: with tracking, and with the contour left where it was drawn."""
        if self.true is None:
            return None
        return np.linalg.norm(self.tracked - self.true, axis=1), np.linalg.norm(self.prior - self.true, axis=1)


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
    reasons: list[str]
    traces: list[Trace]

    @classmethod
    def read(cls, folder: Path, truth: Truth | None = None) -> "Run":
        record, rows, truth = read_record(folder), read_track(folder / TRACK), truth or {}
        priors = record["scan"].get("prior_centres_mm", {})
        step = len(priors) or 1
        frames, times_s, trusted, compute_ms, age_ms = _columns(
            rows[::step], "frame", "time_s", "trusted", "compute_ms", "age_ms"
        )
        traces = [
            Trace(
                name,
                np.array(prior),
                _columns(rows[index::step], "x_mm", "y_mm", "z_mm").T,
                truth[name](times_s) if name in truth else None,
            )
            for index, (name, prior) in enumerate(priors.items())
        ]
        reasons = [row["reason"] for row in rows[::step] if row["reason"]]
        return cls(folder, record, frames, times_s, trusted == 1, compute_ms, age_ms, reasons, traces)

    @property
    def scan(self) -> dict[str, Any]:
        return self.record["scan"]

    @property
    def period_s(self) -> float | None:
        """From one frame to the next, skipped ones included."""
        return float(np.ptp(self.times_s) / np.ptp(self.frames)) if len(self.frames) > 1 else None


def _columns(rows: list[dict[str, str]], *names: str) -> np.ndarray:
    return np.array([[float(row[name]) for row in rows] for name in names])
