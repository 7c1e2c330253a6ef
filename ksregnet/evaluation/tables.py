"""A comparison in words and cells, for the terminal and the report alike."""

from typing import NamedTuple

import numpy as np

from ksregnet.evaluation.cases import CINES, PAIRS, SHIFTS, UNLABELLED
from ksregnet.evaluation.measures import MEASURES
from ksregnet.evaluation.statistics import ALPHA, Comparison, Group, deviation
from ksregnet.evaluation.studies import STUDIES
from ksregnet.report.summary import counted
from simulators.sources import PHANTOM

KINDS = {
    PAIRS: "End-diastole to end-systole",
    CINES: "Contoured cines",
    SHIFTS: "Cines with known shifts",
    UNLABELLED: "Cines without labels",
    PHANTOM: "The phantom",
}
TESTED = tuple(name for name, measure in MEASURES.items() if measure.better)
SHOWN = (*TESTED, "folding_percent", "untrusted_percent", "time_ms")
MARKS = {1: "*", -1: "!", 0: ""}
KEY = f"Means over frames, and the median time. * is better than no tracking and ! is worse (corrected p < {ALPHA})."


class Cell(NamedTuple):
    value: str
    spread: str = ""
    mark: str = ""


class Line(NamedTuple):
    name: str
    level: str
    cells: list[Cell]


def title(comparison: Comparison) -> str:
    kind, dimensions = comparison.data.split()
    study = STUDIES[comparison.study].title
    if comparison.study == "methods":
        study = counted(int(comparison.groups[0]["level"]), "spoke")
    return f"{KINDS[kind]}, {dimensions}: {study[0].lower()}{study[1:]}"


def extent(comparison: Comparison) -> str:
    untracked = comparison.untracked
    cases, frames = len(untracked.means("ssim", ("cine", "slice"))), len(untracked.values("ssim"))
    return f"{counted(comparison.subjects, 'subject')}, {counted(cases, 'case')}, {counted(frames, 'scored frame')}"


def cautions(comparison: Comparison) -> list[str]:
    """What a reader must know to weigh the table."""
    notes = []
    if not comparison.data.startswith(PHANTOM):
        notes.append("The field is not known: its in-plane distance from full-image flow favours methods like flow.")
        errors = [group.values("centre_error_mm") for group in (comparison.full_flow, *comparison.groups)]
        if len(errors[0]) and errors[0].mean() > min(each.mean() for each in errors):
            notes.append("Here that flow misses the labels by more than a method does: go by the labels.")
    family = sum(test.measure == "ssim" for test in comparison.tests)
    if comparison.subjects == 1:
        notes.append("With one subject the tests pair frames, which are not independent: p says nothing of others.")
    elif family * 2.0 ** (1 - comparison.subjects) >= ALPHA:  # the least p, when all differ the same way
        notes.append(f"{comparison.subjects} subjects are too few for any of these tests to reach significance.")
    return notes


def columns(comparison: Comparison) -> list[str]:
    """The measures that this data has."""
    return [name for name in SHOWN if len(comparison.groups[0].values(name))]


def heading(comparison: Comparison, measure: str) -> str:
    """A distance from optical flow is not called an error."""
    by_flow = measure == "field_rmse_mm" and not comparison.data.startswith(PHANTOM)
    return "RMSE from flow (mm)" if by_flow else MEASURES[measure].title


def lines(comparison: Comparison) -> list[Line]:
    marks = {(t.group, t.measure): MARKS[t.verdict] for t in comparison.tests if t.against is comparison.untracked}
    shown = columns(comparison)
    return [
        Line(group.series, group["level"], [_cell(group, name, marks.get((group, name), "")) for name in shown])
        for group in comparison.shown
    ]


def as_text(comparison: Comparison) -> str:
    """Each heading takes two lines, its last word on the second."""
    axis = "" if comparison.study == "methods" else STUDIES[comparison.study].axis
    heads = [head.rpartition(" ")[::2] for head in (axis, *(heading(comparison, name) for name in columns(comparison)))]
    rows = [["", *(f"{head[line]} " for head in heads)] for line in (0, 1)]
    for name, level, cells in lines(comparison):
        rows.append([name, f"{level if axis else ''} ", *(cell.value + (cell.mark or " ") for cell in cells)])
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    table = [" ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]).rstrip() for row in rows]
    return "\n".join([f"{title(comparison)} ({extent(comparison)})", *table, *cautions(comparison)])


def _cell(group: Group, name: str, mark: str) -> Cell:
    values, digits = group.values(name), MEASURES[name].digits
    if not len(values):
        return Cell("")
    spread = deviation(values) if name in TESTED else None
    middle = np.median(values) if name == "time_ms" else values.mean()
    return Cell(f"{middle:.{digits}f}", "" if spread is None else f"±{spread:.{digits}f}", mark)
