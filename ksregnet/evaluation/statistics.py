"""From the rows of frames.csv to tables, paired tests and limits of agreement."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import stats

from ksregnet.evaluation.folder import ARM, CASE, Row
from ksregnet.evaluation.measures import MEASURES
from ksregnet.evaluation.studies import STUDIES

ALPHA, LIMITS_SD = 0.05, 1.96
SUMMARY_COLUMNS = ("data", *ARM, "measure", "mean", "sd", "median", "mean_of_subjects", "frames", "subjects")
TEST_COLUMNS = (
    *("data", *ARM, "against", "against_level", "against_trained_spokes"),
    *("measure", "paired_by", "pairs", "mean_difference", "p", "p_holm"),
)


@dataclass(frozen=True, eq=False)
class Group:
    """The frames of one arm on one kind of data."""

    rows: Sequence[Row]

    def __getitem__(self, column: str) -> str:
        return self.rows[0][column]

    @property
    def series(self) -> str:
        """Its name, whatever its level."""
        return self["label"] + (f", trained on {self['trained_spokes']}" if self["trained_spokes"] else "")

    def values(self, measure: str) -> np.ndarray:
        return np.array([float(row[measure]) for row in self.rows if row[measure]])

    def means(self, measure: str, by: Sequence[str] = ("subject",)) -> dict[tuple[str, ...], float]:
        """Over the frames that share those columns."""
        values = defaultdict(list)
        for row in self.rows:
            if row[measure]:
                values[tuple(row[column] for column in by)].append(float(row[measure]))
        return {key: float(np.mean(each)) for key, each in values.items()}


class Test(NamedTuple):
    group: Group
    against: Group
    measure: str
    pairs: int
    difference: float  # the mean of the group less the other
    p: float
    p_holm: float = 1.0

    @property
    def verdict(self) -> int:
        """1 if the group is significantly better, -1 if worse, and 0 if neither."""
        return int(np.sign(self.difference)) * MEASURES[self.measure].better if self.p_holm < ALPHA else 0


@dataclass(frozen=True, eq=False)
class Comparison:
    """One study on one kind of data."""

    data: str
    study: str
    untracked: Group
    full_flow: Group
    groups: list[Group]  # by method as given, then by level

    @property
    def shown(self) -> list[Group]:
        return [self.untracked, self.full_flow, *self.groups]

    @cached_property
    def subjects(self) -> int:
        return len({row["subject"] for row in self.untracked.rows})

    @cached_property
    def tests(self) -> list[Test]:
        """Holm's correction is over all the tests of one measure."""
        by, tests = ("subject",) if self.subjects > 1 else (*CASE, "frame"), []
        for measure in (name for name in MEASURES if MEASURES[name].better and len(self.untracked.values(name))):
            family = [_test(group, other, measure, by) for group in self.groups for other in self._rivals(group)]
            tests += [test._replace(p_holm=p) for test, p in zip(family, holm([t.p for t in family]), strict=True)]
        return tests

    def summary_rows(self) -> Iterator[Row]:
        for group in self.shown:
            for measure in MEASURES:
                if len(values := group.values(measure)):
                    subjects = list(group.means(measure).values())
                    figures = (values.mean(), deviation(values), np.median(values), np.mean(subjects))
                    cells = (*self._names(group), measure, *figures, len(values), len(subjects))
                    yield dict(zip(SUMMARY_COLUMNS, cells, strict=True))

    def test_rows(self) -> Iterator[Row]:
        by = "subject" if self.subjects > 1 else "frame"
        for group, other, measure, *figures in self.tests:
            cells = (
                *self._names(group),
                other["label"],
                other["level"],
                other["trained_spokes"],
                measure,
                by,
                *figures,
            )
            yield dict(zip(TEST_COLUMNS, cells, strict=True))

    def _names(self, group: Group) -> tuple[str, ...]:
        return self.data, self.study, *(group[column] for column in ARM[1:])

    def _rivals(self, group: Group) -> list[Group]:
        """No tracking, the first method at the same level and, where a study has one, its own baseline."""
        rivals = [self.untracked, next(other for other in self.groups if other["level"] == group["level"])]
        if STUDIES[self.study].baseline:
            rivals.append(next(other for other in self.groups if other.series == group.series))
        return [other for other in rivals if other is not group]


def comparisons(rows: Sequence[Row]) -> list[Comparison]:
    """An arm that an interrupted run left without some of the cases is left out: its means would not compare."""
    arms: dict[str, dict[tuple[str, ...], list[Row]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        arms[row["data"]][tuple(row[column] for column in ARM)].append(row)
    found = []
    for data, by_arm in arms.items():
        untracked, full_flow, *groups = map(Group, by_arm.values())
        for study in STUDIES:
            if own := [g for g in groups if g["study"] == study and len(g.rows) == len(untracked.rows)]:
                found.append(Comparison(data, study, untracked, full_flow, _in_order(own)))
    return found


def wilcoxon(differences: np.ndarray) -> float:
    """The two-sided p of the signed-rank test. Pairs that do not differ are dropped."""
    differences = differences[differences != 0]
    return float(stats.wilcoxon(differences).pvalue) if len(differences) > 1 else 1.0


def holm(p_values: Sequence[float]) -> list[float]:
    """Each p, corrected for all of them by Holm's step-down method."""
    order, corrected = np.argsort(p_values), np.empty(len(p_values))
    corrected[order] = np.maximum.accumulate(np.take(p_values, order) * np.arange(len(order), 0, -1))
    return np.minimum(corrected, 1).tolist()


def deviation(values: np.ndarray) -> float | None:
    """The sample standard deviation, where there is one."""
    return float(values.std(ddof=1)) if len(values) > 1 else None


def limits_of_agreement(differences: np.ndarray) -> tuple[float, float, float]:
    """Bland and Altman's lower limit, bias and upper limit."""
    bias, reach = float(differences.mean()), LIMITS_SD * (deviation(differences) or 0)
    return bias - reach, bias, bias + reach


def _in_order(groups: list[Group]) -> list[Group]:
    series = [group.series for group in groups]
    return sorted(groups, key=lambda group: (series.index(group.series), int(group["level"])))


def _test(group: Group, other: Group, measure: str, by: Sequence[str]) -> Test:
    ours, theirs = group.means(measure, by), other.means(measure, by)
    differences = np.array([ours[key] - theirs[key] for key in ours])
    return Test(group, other, measure, len(differences), float(differences.mean()), wilcoxon(differences))
