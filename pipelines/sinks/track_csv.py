"""track.csv: a row for each frame and structure."""

import time
from pathlib import Path

import numpy as np

from gadgets.messages import Tracked
from pipelines.sinks.rows import RowFile, as_text

COLUMNS = (
    *("frame", "time_s", "structure", "x_mm", "y_mm", "z_mm", "confidence", "trusted", "beam", "compute_ms", "age_ms"),
    *("lost_spokes", "reason", "predicted_x_mm", "predicted_y_mm", "predicted_z_mm", "predicted_time_s"),
    *("target", "outside_percent", "in_plane_only", "hold_reason"),
)


class TrackCsv(RowFile):
    def __init__(self, path: Path) -> None:
        super().__init__(path, COLUMNS)

    def write(self, tracked: Tracked) -> None:
        """The rows reach the file at once. A frame without structures gets one, with no name or position."""
        timing, now_s, decision = tracked.timing, time.monotonic(), tracked.verdict
        when = [timing.frame, f"{timing.time_s:.4f}"]
        trust = [f"{tracked.confidence:.3f}", int(tracked.trusted), int(decision.beam)]
        latency = [f"{timing.compute_ms(now_s):.2f}", f"{timing.age_ms(now_s):.2f}"]
        measured = [*trust, *latency, timing.lost, as_text(tracked.reason)]
        outside = "" if decision.outside is None else f"{100 * decision.outside:.2f}"
        gate = [f"{decision.time_s:.4f}", as_text(decision.target), outside, int(decision.in_plane)]
        gate.append(as_text(decision.reason))
        self.append(
            [*when, as_text(name), *_mm(tracked.centres, name), *measured, *_mm(decision.predicted, name), *gate]
            for name in tracked.centres or [""]
        )


def _mm(centres: dict[str, np.ndarray], name: str) -> list[str]:
    return [f"{mm:.3f}" for mm in centres[name]] if name in centres else [""] * 3
