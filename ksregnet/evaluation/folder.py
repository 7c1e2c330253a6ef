"""An evaluation's folder. frames.csv grows a whole case at a time, and all other results are made from it."""

import fcntl
import json
import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from ksregnet.evaluation.measures import MEASURES
from ksregnet_core.errors import InputError
from ksregnet_core.files import replacing
from pipelines.sinks.rows import RowFile, as_text, read_rows
from pipelines.sinks.run_folder import holds_run

FORMAT = "ksregnet-evaluation-1"
RECORD, FRAMES, SUMMARY, TESTS, REPORT = "evaluation.json", "frames.csv", "summary.csv", "tests.csv", "report.html"
RESULTS = SUMMARY, TESTS, REPORT
ARM, CASE = ("study", "level", "label", "trained_spokes"), ("cine", "slice")
COLUMNS = ("data", *ARM, "method", "subject", "fold", *CASE, "frame", "spokes", *MEASURES)
Row = Mapping[str, Any]
Record = dict[str, Any]


class Table(RowFile):
    """A CSV that takes the place of `path` once it holds `rows`. Every row ends in the format's name."""

    def __init__(self, path: Path, columns: Sequence[str], rows: Sequence[Row]) -> None:
        self._columns = columns
        with replacing(path) as partial:
            super().__init__(partial, [*columns, "format"])
            self.add(rows)

    def add(self, rows: Sequence[Row]) -> None:
        self.append([*(_cell(name, row.get(name)) for name in self._columns), FORMAT] for row in rows)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8")


def read_frames(folder: Path) -> list[dict[str, str]]:
    """The whole rows of frames.csv."""
    try:
        rows = list(read_rows(folder / FRAMES, "label")) if (folder / FRAMES).exists() else []
    except UnicodeDecodeError:
        rows = [{}]
    if rows and (tuple(rows[0]) != (*COLUMNS, "format") or any(row["format"] != FORMAT for row in rows[:-1])):
        raise InputError(f"{folder / FRAMES} is not in format {FORMAT}, or has been edited")
    return [row for row in rows if row["format"] == FORMAT]


def unit_of(row: Row) -> tuple[str, ...]:
    """Its arm's key, then its case's."""
    return tuple(row[name] for name in (*ARM, *CASE))


@contextmanager
def held(folder: Path) -> Iterator[None]:
    """Make the folder, and keep other evaluations out of it meanwhile."""
    folder.mkdir(parents=True, exist_ok=True)
    handle = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"another evaluation is writing to {folder}") from None
        yield
    finally:
        os.close(handle)


def joined(folder: Path, record: Record, add: bool, overwrite: bool) -> Record:
    """The record of all that the folder will hold. It refuses to lose results, or to mix those that do not compare."""
    present = [name for name in (RECORD, FRAMES, *RESULTS) if os.path.lexists(folder / name)]
    if holds_run(folder) and RECORD not in present:
        raise InputError(f"{folder} holds a tracking run or another report: choose another folder")
    if overwrite or not present:
        return record
    advice = "choose another folder, or start afresh with --overwrite"
    try:
        earlier = json.loads((folder / RECORD).read_bytes())
    except (FileNotFoundError, ValueError):
        earlier = None
    if not isinstance(earlier, dict) or earlier.get("format") != FORMAT:
        raise InputError(f"{folder} holds a {present[0]} that is not of an evaluation in format {FORMAT}: {advice}")
    if REPORT in present and not add:
        raise InputError(f"{folder} holds a finished evaluation: put more into it with --add, {advice}")
    for part in ("settings", "training", "methods"):
        for name in sorted(earlier[part].keys() & record[part].keys()):
            if earlier[part][name] != record[part][name]:
                raise InputError(f"the results in {folder} differ from these in `{name}`: give the same, {advice}")
        record = record | {part: earlier[part] | record[part]}
    return record


@contextmanager
def frames_file(
    folder: Path, record: Record, lengths: Mapping[tuple[str, ...], int], overwrite: bool
) -> Iterator[tuple[Table, set[tuple[str, ...]]]]:
    """The file to add to, and the `unit_of` all that it holds. `lengths` are the cases' counts of frames."""
    rows = [] if overwrite else read_frames(folder)
    counts = Counter(map(unit_of, rows))
    done = {unit for unit, count in counts.items() if count == lengths.get(unit[len(ARM) :])}
    for name in reversed(RESULTS):  # so that the folder counts as unfinished
        (folder / name).unlink(missing_ok=True)
    with closing(Table(folder / FRAMES, COLUMNS, [row for row in rows if unit_of(row) in done])) as table:
        write_text(folder / RECORD, json.dumps(record, indent=2) + "\n")
        yield table, done


def _cell(column: str, value: object) -> object:
    if isinstance(value, float):
        return f"{value:.6g}"
    return as_text(str(value)) if column in ("label", "against") else value
