"""beam.csv: a row for each decision, the holds between frames included."""

from collections.abc import Iterator
from pathlib import Path

from ksregnet_core.gating.decision import Decision
from pipelines.sinks.rows import RowFile, as_text, read_rows

COLUMNS = ("time_s", "frame", "beam", "valid_ms", "target", "outside_percent", "in_plane_only", "hold_reason")


def read_decisions(path: Path) -> list[Decision]:
    """All but their predicted positions, which are in track.csv."""
    return list(each_decision(path))


def each_decision(path: Path) -> Iterator[Decision]:
    """The same, one at a time: a long scan has very many."""
    return (
        Decision(
            row["beam"] == "1",
            row["hold_reason"],
            float(row["time_s"]),
            float(row["valid_ms"]) / 1000,
            target=row["target"],
            in_plane=row["in_plane_only"] == "1",
            outside=float(row["outside_percent"]) / 100 if row["outside_percent"] else None,
        )
        for row in read_rows(path, "target", "hold_reason")
    )


class BeamLog(RowFile):
    def __init__(self, path: Path) -> None:
        super().__init__(path, COLUMNS)

    def write(self, decision: Decision, frame: int | None = None) -> None:
        outside = "" if decision.outside is None else f"{100 * decision.outside:.2f}"
        start_s, until_s = round(decision.time_s, 4), round(decision.until_s, 4)  # so that a lapse starts where it ends
        beam = [f"{start_s:.4f}", frame, int(decision.beam), f"{1000 * (until_s - start_s):.1f}"]
        self.append([[*beam, as_text(decision.target), outside, int(decision.in_plane), as_text(decision.reason)]])
