"""report.html. Jinja escapes every value, so a structure's name stays text."""

from base64 import b64encode
from pathlib import Path, PurePath

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from ksregnet.report.animation import CONTOUR_COLOURS, animation
from ksregnet.report.charts import latency_chart, motion_chart
from ksregnet.report.run import Run
from ksregnet.report.summary import counted, notes, scan_words
from pipelines.sinks.run_folder import ANIMATION, REPORT

MOST_CHARTS = 6
PATHS = ("contours", "weights")  # shown by their last part alone: folders are often named after patients


def write_page(run: Run) -> Path:
    """Writes the animation too, as a file of its own."""
    gif = animation(run)
    (run.folder / ANIMATION).write_bytes(gif)
    settings = {name: value for name, value in run.record["settings"].items() if value not in (None, [])}
    settings |= {name: PurePath(settings[name]).name for name in PATHS if name in settings}
    environment = Environment(loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined)
    environment.filters["base64"] = lambda data: b64encode(data).decode()
    page = environment.get_template("page.html").render(
        record=run.record,
        scan=scan_words(run),
        tiles=_tiles(run),
        notes=notes(run),
        animation=gif,
        structures=[trace.name for trace in run.traces],
        colours=CONTOUR_COLOURS,
        motion={trace.name: motion_chart(run, trace) for trace in run.traces[:MOST_CHARTS]},
        latency=latency_chart(run),
        settings=settings,
    )
    (run.folder / REPORT).write_text(page, encoding="utf-8")
    return run.folder / REPORT


def _tiles(run: Run) -> list[tuple[str, str, str, str]]:
    """The headline figures: title, value, unit and a line to set it against."""
    median, slow = np.percentile(run.compute_ms, [50, 99])
    skipped = f"; {run.scan['frames_skipped']:,} skipped" if run.scan["frames_skipped"] else ""
    tiles = [
        ("Last spoke to position", f"{median:.1f}", "ms", f"median; {slow:.1f} ms at p99"),
        ("Age of a position", f"{np.median(run.age_ms):.0f}", "ms", "median, from mid-window"),
        (
            "Trusted",
            f"{np.floor(1000 * run.trusted.mean()) / 10:g}",
            "%",
            f"of {counted(len(run.frames), 'frame')}{skipped}",
        ),
    ]
    if run.traces and (errors := run.traces[0].errors_mm()):
        tracked, still = (f"{error.mean():.2f}" for error in errors)
        tiles.insert(0, ("Mean tracking error", tracked, "mm", f"{still} mm without tracking"))
    return tiles
