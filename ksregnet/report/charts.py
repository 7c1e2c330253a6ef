"""The report's charts, as SVG. No text of the user's goes into them."""

from io import BytesIO

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ksregnet.report.run import Run, Trace

INK, FAINT, BLUE, AMBER, GREEN, RED = "#4a5568", "#e2e6ec", "#2563c9", "#d98200", "#1a9a78", "#d33a3a"
DIRECTIONS = (("left", GREEN), ("posterior", AMBER), ("superior", BLUE))
WIDTH_IN = 9.6
MOST_MARKS = 2000


def motion_chart(run: Run, trace: Trace) -> bytes:
    """How far a structure has moved from its place in the prior and, where the truth is known, the error."""
    errors = trace.errors_mm()
    figure, axes = _figure((2.6, 1.5) if errors else (2.6,))
    for axis, (direction, colour) in enumerate(DIRECTIONS):
        axes[0].plot(run.times_s, (trace.tracked - trace.prior)[:, axis], color=colour, lw=1.8, label=direction)
    if trace.true is not None:
        first, *_ = axes[0].plot(run.times_s, trace.true - trace.prior, color="black", lw=0.9, ls=(0, (3, 2)))
        first.set_label("truth")
    if not run.trusted.all():
        doubted = run.times_s[~run.trusted]
        doubted = doubted[:: 1 + len(doubted) // MOST_MARKS]
        place = axes[0].get_xaxis_transform()
        axes[0].plot(doubted, np.full(len(doubted), 0.02), "|", color=RED, transform=place, label="untrusted")
    axes[0].set_ylabel("Displacement (mm)")
    if errors:
        axes[1].fill_between(run.times_s, errors[1], color=FAINT, lw=0, label="without tracking")
        axes[1].plot(run.times_s, errors[0], color=BLUE, lw=1.8, label="with tracking")
        axes[1].set(ylabel="Error (mm)", ylim=(0, None))
    return _svg(figure)


def latency_chart(run: Run) -> bytes:
    figure, (axes,) = _figure((2.2,))
    axes.plot(run.times_s, run.age_ms, color=AMBER, lw=1.2, label="age: from the middle of the window")
    axes.plot(run.times_s, run.compute_ms, color=BLUE, lw=1.2, label="compute: from the last spoke")
    if run.period_s:
        axes.axhline(1000 * run.period_s, color=INK, lw=0.9, ls=(0, (3, 2)), label="time between frames")
    axes.set(ylabel="Latency (ms)", ylim=(0, None))
    return _svg(figure)


def _figure(heights_in: tuple[float, ...]) -> tuple[Figure, list[Axes]]:
    figure = Figure((WIDTH_IN, sum(heights_in) + 0.4), layout="constrained")
    figure.subplots(len(heights_in), sharex=True, height_ratios=heights_in)
    for axes in figure.axes:
        axes.spines[:].set_visible(False)
        axes.grid(axis="y", color=FAINT)
        axes.set_axisbelow(True)
        axes.tick_params(length=0, colors=INK, labelsize=9)
        axes.margins(x=0)
        axes.yaxis.label.set(color=INK, size=9)
    figure.axes[-1].set_xlabel("Time since the first spoke (s)", color=INK, size=9)
    return figure, figure.axes


def _svg(figure: Figure) -> bytes:
    for axes in figure.axes:
        axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=5, frameon=False, fontsize=9, labelcolor=INK)
    svg = BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return svg.getvalue()
