"""track.csv: a row for each frame and structure."""

import csv
import time
from pathlib import Path

from gadgets.messages import Tracked

COLUMNS = (
    *("frame", "time_s", "structure", "x_mm", "y_mm", "z_mm", "confidence", "trusted", "beam", "compute_ms", "age_ms"),
    *("lost_spokes", "reason"),
)
FORMULA_STARTS = tuple("=+-@\t\r'")  # a spreadsheet would run such a cell; the apostrophe makes the rule reversible


def as_text(name: str) -> str:
    return f"'{name}" if name.startswith(FORMULA_STARTS) else name


def read_track(path: Path) -> list[dict[str, str]]:
    """The rows, with each structure's name as it was given."""
    with path.open(newline="", encoding="utf-8") as file:
        return [row | {"structure": row["structure"].removeprefix("'")} for row in csv.DictReader(file)]


class TrackCsv:
    def __init__(self, path: Path) -> None:
        self._file = path.open("x", newline="", encoding="utf-8")
        self._writer = csv.writer(self._file)
        self._writer.writerow(COLUMNS)

    def write(self, tracked: Tracked) -> None:
        """The rows reach the file at once. A frame without structures gets one, with no name or position."""
        timing, now_s = tracked.timing, time.monotonic()
        verdict = [f"{tracked.confidence:.3f}", int(tracked.trusted), int(tracked.beam)]
        latency = [f"{timing.compute_ms(now_s):.2f}", f"{timing.age_ms(now_s):.2f}"]
        places = [[as_text(name), *(f"{mm:.3f}" for mm in centre)] for name, centre in tracked.centres.items()]
        self._writer.writerows(
            [timing.frame, f"{timing.time_s:.4f}", *place, *verdict, *latency, timing.lost, as_text(tracked.reason)]
            for place in places or [[""] * 4]
        )
        self._file.flush()

    def close(self) -> None:
        self._file.close()
