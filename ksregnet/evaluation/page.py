"""The evaluation's report.html. Jinja escapes every value, so a user's label stays text."""

from collections.abc import Sequence
from typing import Any

from ksregnet.evaluation import charts, tables
from ksregnet.evaluation.folder import Record
from ksregnet.evaluation.measures import MEASURES
from ksregnet.evaluation.statistics import Comparison, Group, Test
from ksregnet.evaluation.studies import STUDIES
from ksregnet.report.page import template
from ksregnet.report.summary import counted

VERDICTS = {1: "better", -1: "worse", 0: ""}


def render(comparisons: Sequence[Comparison], record: Record) -> str:
    settings = record["settings"] | {f"training {name}": value for name, value in record["training"].items()}
    return template(__package__).render(
        sections=[_section(each) for each in comparisons],
        scan=_scan_words(record["settings"]),
        key=tables.KEY,
        settings={name: value for name, value in settings.items() if value is not None},
        record=record,
    )


def _scan_words(settings: dict[str, Any]) -> str:
    folds = f"; {settings['folds']}-fold cross-validation by subject" if settings["folds"] else ""
    return f"Simulated golden-angle spokes, {counted(settings['coils'], 'coil')}, SNR {settings['snr']:g}{folds}."


def _section(comparison: Comparison) -> dict[str, Any]:
    shown = tables.columns(comparison)
    pairs: dict[tuple[Group, Group], list[Test]] = {}
    for test in comparison.tests:
        pairs.setdefault((test.group, test.against), []).append(test)
    return {
        "title": tables.title(comparison),
        "extent": tables.extent(comparison),
        "axis": "" if comparison.study == "methods" else STUDIES[comparison.study].axis,
        "heads": [tables.heading(comparison, name) for name in shown],
        "lines": tables.lines(comparison),
        "cautions": tables.cautions(comparison),
        "overview": charts.overview(comparison),
        "agreement": charts.bland_altman(comparison),
        "paired_by": "subject" if comparison.subjects > 1 else "frame",
        "tested": [tables.heading(comparison, name) for name in shown if name in tables.TESTED],
        "tests": [(group, other, [_test_words(test) for test in tests]) for (group, other), tests in pairs.items()],
    }


def _test_words(test: Test) -> tuple[str, str, str]:
    p = "p < 0.001" if test.p_holm < 0.001 else f"p = {test.p_holm:.3f}"
    return f"{test.difference:+.{MEASURES[test.measure].digits}f}", p, VERDICTS[test.verdict]
