"""report.html. Jinja escapes every value, so a structure's name stays text."""

from base64 import b64encode
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined, Template

from ksregnet.report.animation import animation
from ksregnet.report.charts import latency_chart, motion_chart
from ksregnet.report.run import Run
from ksregnet.report.summary import age_words, counted, notes, percent, range_words, scan_words
from ksregnet.view.scene import GATE_COLOUR, STRUCTURE_COLOURS
from ksregnet_core.errors import InputError
from pipelines.sinks.run_folder import ANIMATION, REPORT

MOST_CHARTS, MOST_REASONS = 6, 12
CLOSE_UP_S = 60.0  # of a run that is over twice as long, where single breaths cannot be made out


def template(package: str) -> Template:
    """The page.html of a package, which may include this one's head.html and style.css."""
    loader = ChoiceLoader([PackageLoader(each, ".") for each in (package, __package__)])
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    environment.filters |= {"base64": lambda data: b64encode(data).decode(), "percent": percent}
    return environment.get_template("page.html")


def write_page(run: Run) -> Path:
    """Writes the animation too, as a file of its own."""
    try:
        gif = animation(run)
    except InputError:  # the images did not survive the run, which the page says
        gif = None
    if gif:
        (run.folder / ANIMATION).write_bytes(gif)
    page = template(__package__).render(
        run=run,
        scan=scan_words(run.scan),
        tiles=_tiles(run),
        notes=notes(run),
        animation=gif,
        colours=STRUCTURE_COLOURS,
        gate_colour=GATE_COLOUR,
        motion=_motion(run),
        holds=list(run.holds.items())[:MOST_REASONS],
        latency=latency_chart(run),
        ages=dict(zip(("median", "p99", "oldest"), [*run.usual(run.age_ms), run.age_ms.max()], strict=True)),
        late=age_words(run),
        settings=_settings(run),
    )
    (run.folder / REPORT).write_text(page, encoding="utf-8")
    return run.folder / REPORT


def _motion(run: Run) -> dict[str, list[bytes]]:
    """Each structure's charts, the target's first."""
    start_s, stop_s = run.times_s[0], max(run.times_s[-1], run.times_s[0] + 0.1)
    traces = sorted(run.traces, key=lambda trace: trace is not run.target)[:MOST_CHARTS]
    charts = {trace.name: [motion_chart(run, trace, (start_s, stop_s))] for trace in traces}
    if traces and stop_s - start_s > 2 * CLOSE_UP_S:
        middle_s = np.median(run.times_s)
        span_s = middle_s - CLOSE_UP_S / 2, middle_s + CLOSE_UP_S / 2
        charts[traces[0].name].append(motion_chart(run, traces[0], span_s))
    return charts


def _settings(run: Run) -> dict[str, Any]:
    settings = {name: value for name, value in run.record["settings"].items() if value not in (None, [])}
    return {"pipeline": run.record["pipeline"], **settings, "weights_sha256": run.record.get("weights_sha256")}


def _tiles(run: Run) -> list[tuple[str, str, str, str]]:
    """The headline figures: title, value, unit and a line to set it against."""
    tiles, target = [], run.target
    if target and (errors := target.errors_mm()):
        tracked, still = (f"{error.mean():.2f}" for error in errors)
        tiles.append(("Mean tracking error", tracked, "mm", f"{still} mm without tracking"))
    if run.duty_cycle is not None:
        span_s = run.spells[-1].stop_s - run.spells[0].start_s
        tiles.append(("Duty cycle", percent(run.duty_cycle), "%", f"beam on, over {span_s:,.1f} s"))
    if target and (range_mm := run.range_mm(target)):
        tiles.append(("Range of motion", f"{max(range_mm.values()):.1f}", "mm", range_words(range_mm)))
    median, slow = run.usual(run.compute_ms)
    waited = f", after {counted(run.waited, 'frame')} that waited for the prior" if run.waited else ""
    skipped = f"; {run.scan['frames_skipped']:,} skipped" if run.scan["frames_skipped"] else ""
    return [
        *tiles,
        ("Last spoke to position", f"{median:.1f}", "ms", f"median; {slow:.1f} ms at p99{waited}"),
        ("Age of a position", f"{run.usual(run.age_ms)[0]:.0f}", "ms", f"median; {age_words(run)}"),
        ("Trusted", percent(run.trusted.mean()), "%", f"of {counted(len(run.frames), 'frame')}{skipped}"),
    ]
