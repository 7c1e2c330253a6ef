"""The evaluation's charts, as SVG of a bounded size. A user's label goes into them only if it is plain letters."""

import math
import re

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from ksregnet.evaluation.measures import MEASURES
from ksregnet.evaluation.statistics import Comparison, Group, limits_of_agreement
from ksregnet.evaluation.studies import STUDIES
from ksregnet.evaluation.tables import TESTED, columns, heading
from ksregnet.report.charts import AMBER, BLUE, DASHED, FAINT, INK, ON, RED, VIOLET, WIDTH_IN, as_svg, quieten

COLOURS = (BLUE, AMBER, ON, VIOLET, RED, *map(colormaps["Dark2"], (3, 6, 4)), *map(colormaps["tab10"], (9, 5, 6, 8)))
GREY = "#9aa3b2"
ACROSS, MOST_POINTS = 3, 400
PLAIN = re.compile(r"[A-Za-z0-9][A-Za-z0-9 ,.()+-]{0,39}")
TERPSTRA_FACTORS = ("10", "25")  # at which that paper plots agreement


def overview(comparison: Comparison) -> bytes:
    """Each measure: boxes of the methods or, in a study, their means from level to level."""
    measures = [name for name in columns(comparison) if name in TESTED]
    return _boxes(comparison, measures) if comparison.study == "methods" else _curves(comparison, measures)


def bland_altman(comparison: Comparison) -> bytes:
    """The mean length of the region's vectors against the reference's, as Terpstra et al. plot it."""
    groups = [comparison.untracked, *_hardest(comparison)]
    figure, panels = _panels(len(groups), 2.3, shared=True)
    for axes, group in zip(panels, groups, strict=True):
        differences = group.values("motion_bias_mm")
        means = group.values("reference_motion_mm") + differences / 2
        some = slice(None, None, math.ceil(len(means) / MOST_POINTS))
        axes.plot(means[some], differences[some], "o", ms=3, mew=0, alpha=0.55, color=_colour(comparison, group))
        low, bias, high = limits_of_agreement(differences)
        axes.axhline(bias, color=INK, lw=1)
        for limit in (low, high):
            axes.axhline(limit, color=INK, **DASHED)
        level = f", at {group['level']}" if group["level"] and comparison.study != "methods" else ""
        words = f"{_name(comparison, group)}{level}\nbias {bias:+.2f} mm, limits {low:+.2f} to {high:+.2f}"
        axes.set_title(words, loc="left", color=INK, size=9)
    figure.supxlabel("Mean of the two (mm)", color=INK, size=9)
    figure.supylabel("Method less reference (mm)", color=INK, size=9)
    return as_svg(figure)


def _hardest(comparison: Comparison) -> list[Group]:
    """The groups at the level that asks most of a method."""
    levels = sorted({group["level"] for group in comparison.groups}, key=int)
    wanted = [levels[-1] if comparison.study in ("undersampling", "prior") else levels[0]]
    if comparison.study == "undersampling":
        wanted = [level for level in TERPSTRA_FACTORS if level in levels] or wanted
    return [group for group in comparison.groups if group["level"] in wanted]


def _boxes(comparison: Comparison, measures: list[str]) -> bytes:
    groups = comparison.shown
    figure, panels = _panels(len(measures), 0.6 + 0.27 * len(groups))
    for index, (axes, name) in enumerate(zip(panels, measures, strict=True)):
        for place, group in enumerate(groups):
            colour = _colour(comparison, group)
            least, low, middle, high, most = np.percentile(group.values(name), [0, 25, 50, 75, 100])
            axes.plot([least, most], [place, place], color=colour, lw=1)
            axes.barh(place, high - low, 0.55, low, color=colour, alpha=0.45)
            axes.plot([middle, middle], [place - 0.3, place + 0.3], color=colour, lw=2)
        axes.set_yticks(range(len(groups)), [_name(comparison, group) * (index % ACROSS == 0) for group in groups])
        axes.set_title(heading(comparison, name), loc="left", color=INK, size=9)
        axes.use_sticky_edges = False
        axes.locator_params("x", nbins=5)
        axes.invert_yaxis()
        axes.grid(False)
        axes.grid(axis="x", color=FAINT)
    return as_svg(figure)


def _curves(comparison: Comparison, measures: list[str]) -> bytes:
    figure, panels = _panels(len(measures), 2.4)
    for axes, name in zip(panels, measures, strict=True):
        axes.axhline(comparison.untracked.values(name).mean(), color=INK, label="no tracking", **DASHED)
        axes.axhline(comparison.full_flow.values(name).mean(), color=GREY, label="full-image flow", lw=1.2, ls=":")
        for series in _series(comparison):
            groups = [group for group in comparison.groups if group.series == series]
            levels, means = [int(group["level"]) for group in groups], [group.values(name).mean() for group in groups]
            axes.plot(
                levels, means, "o-", ms=3, color=_colour(comparison, groups[0]), label=_name(comparison, groups[0])
            )
        axes.set(xlabel=STUDIES[comparison.study].axis, xticks=sorted({int(g["level"]) for g in comparison.groups}))
        axes.set_title(heading(comparison, name), loc="left", color=INK, size=9)
        if MEASURES[name].better < 0:
            axes.set_ylim(0, 1.05 * axes.get_ylim()[1])
    handles, labels = panels[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside upper left", ncols=4, frameon=False, fontsize=9, labelcolor=INK)
    return as_svg(figure)


def _panels(count: int, height_in: float, shared: bool = False) -> tuple[Figure, list[Axes]]:
    rows = math.ceil(count / ACROSS)
    figure = Figure((WIDTH_IN, rows * height_in + 0.3), layout=ConstrainedLayoutEngine(w_pad=0.1, h_pad=0.08))
    for index in range(count):
        like = figure.axes[0] if shared and index else None
        quieten(figure.add_subplot(rows, min(count, ACROSS), index + 1, sharex=like, sharey=like))
    return figure, figure.axes


def _series(comparison: Comparison) -> list[str]:
    return list(dict.fromkeys(group.series for group in comparison.groups))


def _colour(comparison: Comparison, group: Group) -> object:
    return COLOURS[_series(comparison).index(group.series) % len(COLOURS)] if group["study"] else GREY


def _name(comparison: Comparison, group: Group) -> str:
    """Any other label is given as its method and its place in the table."""
    if PLAIN.fullmatch(group.series):
        return group.series
    return f"{group['method']} (method {_series(comparison).index(group.series) + 1})"
