"""The report's charts, as SVG of a bounded size. No text of the user's goes into them."""

from io import BytesIO
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ksregnet.report.run import TG76_MS, Run, Trace

INK, FAINT, BLUE, AMBER, VIOLET, RED = "#4a5568", "#e2e6ec", "#2563c9", "#d98200", "#8b5cd6", "#d33a3a"
ON, ON_BAND, HELD = "#22b573", "#dcf5e8", "#f3c9c6"
DIRECTIONS = (("left", VIOLET), ("posterior", AMBER), ("superior", BLUE))
DASHED: dict[str, Any] = {"lw": 0.9, "ls": (0, (3, 2))}
WIDTH_IN = 9.6
COLUMNS = 900  # a longer run is drawn as the least and the most of each
MOST_BANDS = 300


def motion_chart(run: Run, trace: Trace, span_s: tuple[float, float]) -> bytes:
    """How far a structure was from its planned place, the beam's state and, where the truth is known, the error."""
    shown = (run.times_s >= span_s[0]) & (run.times_s <= span_s[1])
    times_s, errors = run.times_s[shown], trace.errors_mm()
    figure, (motion, *others) = _figure([2.6] + [0.25] * bool(run.spells) + [1.5] * bool(errors))
    seen = run.seen(trace) or [0, 1, 2]
    for axis in reversed(seen):
        direction, colour = DIRECTIONS[axis]
        _draw(motion, times_s, trace.tracked[shown, axis] - trace.planned[axis], color=colour, label=direction)
    if trace.true is not None and len(times_s) <= 2 * COLUMNS:
        first, *_ = motion.plot(times_s, (trace.true[shown] - trace.planned)[:, seen], color="black", **DASHED)
        first.set_label("truth")
    if len(doubted := times_s[~run.trusted[shown]]):
        counts, edges = np.histogram(doubted, COLUMNS, span_s)
        marks, place = edges[:-1][counts > 0], motion.get_xaxis_transform()
        motion.plot(marks, np.full(len(marks), 0.02), "|", color=RED, transform=place, label="untrusted")
    motion.set(ylabel="Displacement (mm)", xlim=span_s)
    if run.spells:
        _draw_beam(run, motion, others[0], span_s)
    if errors:
        _draw(others[-1], times_s, errors[1][shown], color="#b4bcc9", label="without tracking")
        _draw(others[-1], times_s, errors[0][shown], color=BLUE, label="with tracking")
        others[-1].set(ylabel="Error (mm)", ylim=(0, None))
    return _svg(figure)


def latency_chart(run: Run) -> bytes:
    figure, (axes,) = _figure([2.4])
    _draw(axes, run.times_s, run.age_ms, color=AMBER, label="age: from the middle of the window")
    _draw(axes, run.times_s, run.compute_ms, color=BLUE, label="compute: from the last spoke")
    if run.period_s:
        axes.axhline(1000 * run.period_s, color=INK, label="time between frames", **DASHED)
    axes.axhline(TG76_MS, color=RED, label="AAPM TG-76", **DASHED)
    axes.set(ylabel="Latency (ms)", ylim=(0, None))
    return _svg(figure)


def _draw(axes: Axes, times_s: np.ndarray, values: np.ndarray, color: str, label: str) -> None:
    """A line or, if there are too many points for that, their envelope, which keeps every peak."""
    if len(values) <= 2 * COLUMNS:
        axes.plot(times_s, values, color=color, lw=1.6, label=label)
        return
    starts = np.linspace(0, len(values), COLUMNS, endpoint=False).astype(int)
    least, most = (extreme.reduceat(values, starts) for extreme in (np.minimum, np.maximum))
    axes.fill_between(times_s[starts], least, most, color=color, lw=0.8, alpha=0.75, label=label)


def _draw_beam(run: Run, motion: Axes, strip: Axes, span_s: tuple[float, float]) -> None:
    """Each spell with the beam on or, if there are too many, the share of each column's time."""
    on = np.array([(one.start_s, one.stop_s) for one in run.spells if not one.reason]).reshape(-1, 2)
    on = on[(on[:, 1] > span_s[0]) & (on[:, 0] < span_s[1])]
    if len(on) <= MOST_BANDS:
        bars = np.column_stack([on[:, 0], on[:, 1] - on[:, 0]]).tolist()
        strip.broken_barh(bars, (0, 1), color=ON, lw=0)
        motion.broken_barh(
            bars, (0, 1), color=ON_BAND, zorder=0, transform=motion.get_xaxis_transform(), label="beam on"
        )
    else:
        edges = np.linspace(*span_s, MOST_BANDS)
        so_far_s = np.cumsum(np.diff(on, prepend=on[:, :1]))
        strip.stairs(np.diff(np.interp(edges, on.ravel(), so_far_s)) / np.diff(edges), edges, fill=True, color=ON)
    strip.set(facecolor=HELD, ylim=(0, 1), yticks=[0.5], yticklabels=["beam"])
    strip.grid(False)


def quieten(axes: Axes) -> None:
    """No frame, faint rules and small grey words."""
    axes.spines[:].set_visible(False)
    axes.grid(axis="y", color=FAINT)
    axes.set_axisbelow(True)
    axes.tick_params(length=0, colors=INK, labelsize=9)
    for axis in (axes.xaxis, axes.yaxis):
        axis.label.set(color=INK, size=9)


def _figure(heights_in: list[float]) -> tuple[Figure, list[Axes]]:
    figure = Figure((WIDTH_IN, sum(heights_in) + 0.4), layout="constrained")
    figure.subplots(len(heights_in), sharex=True, height_ratios=heights_in)
    for axes in figure.axes:
        quieten(axes)
        axes.margins(x=0)
    figure.axes[-1].set_xlabel("Time since the first spoke (s)")
    return figure, figure.axes


def _svg(figure: Figure) -> bytes:
    for axes in figure.axes:
        if axes.get_legend_handles_labels()[1]:
            axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=6, frameon=False, fontsize=9, labelcolor=INK)
    return as_svg(figure)


def as_svg(figure: Figure) -> bytes:
    svg = BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return svg.getvalue()
