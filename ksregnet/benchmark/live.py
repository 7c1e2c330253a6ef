"""The phantom at the scanner's pace through ZeroMQ, with the simulator and the tracker side by side."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ksregnet.benchmark.processes import own_process, peak_mb
from ksregnet.benchmark.tracking import Streamed, through_zeromq, tracking_settings
from ksregnet.report.run import Run
from simulators.messages import scan_messages
from simulators.phantom import PhantomScan

LARGE = {"matrix": 256, "slices": 32, "slice_mm": 3, "coils": 16}
COLUMNS = (
    *("Scan", "A frame lasts", "First position", "Last spoke to position", "Error", "No tracking"),
    *("Skipped for the prior", "Skipped later", "Simulator late by", "Peak memory"),
)


@dataclass(frozen=True)
class Case:
    title: str
    options: dict[str, Any]  # of the phantom
    seconds: float  # after the lead-in


ROWS = {
    "2d": Case("192², 5 spokes", {"spokes": 5}, 20),
    "2d-32-coils": Case("256², 13 spokes, 32 coils", {"matrix": 256, "coils": 32}, 10),
    "slices": Case("160² × 16 slices, 13 spokes", {"slices": 16}, 15),
    "stack-of-stars": Case("The same as a stack-of-stars", {"acquisition": "stack-of-stars"}, 15),
    "koosh-ball": Case("The same as a koosh ball", {"acquisition": "koosh-ball"}, 15),
    "3d-5-spokes": Case("The stack-of-stars at 5 spokes", {"acquisition": "stack-of-stars", "spokes": 5}, 15),
    "large": Case("256² × 32 slices of 3 mm, 16 coils", LARGE, 20),
}


def measure(case: Case, seconds: float | None, device: str) -> list[str]:
    """A cell for each of `COLUMNS`."""
    scan = PhantomScan(**case.options, duration=seconds or case.seconds)
    with tempfile.TemporaryDirectory() as name, own_process() as tracker:
        folder = Path(name)
        streamed = through_zeromq(tracker, scan_messages(scan), folder / "run", tracking_settings(scan, folder, device))
        run, peak_gb = Run.read(folder / "run"), tracker.submit(peak_mb).result() / 1024
    truth, (trace,) = scan.truth(run.times_s), run.traces
    errors = [f"{np.linalg.norm(at - truth, axis=1).mean():.2f} mm" for at in (trace.tracked, trace.planned)]
    lasts, first, latency, *skipped = pace(streamed, scan.sampler.lead_in_readouts, scan.sampler.frame_readouts)
    late = f"{1000 * streamed.played.most_late_s:.0f} ms"
    return [case.title, lasts, first, latency, *errors, *skipped, late, f"{peak_gb:.1f} GB"]


def pace(streamed: Streamed, lead_in_readouts: int, frame_readouts: int) -> list[str]:
    """How long a frame lasts, the first position, the latency, and the frames skipped before and after that position.

    The latency counts from the first frame that was done before the next had ended: until then the prior holds it up.
    """
    lead_in_end_s, *ends_s = streamed.sent_s[lead_in_readouts - 1 :: frame_readouts]
    frame_s, first_s = (ends_s[-1] - lead_in_end_s) / len(ends_s), min(streamed.tracked_s.values())
    waits_s = np.array([moment - ends_s[frame] for frame, moment in streamed.tracked_s.items()])
    median, slow = 1000 * np.percentile(waits_s[np.argmax(waits_s < frame_s) :], [50, 99])
    skipped = [end_s < first_s for frame, end_s in enumerate(ends_s) if frame not in streamed.tracked_s]
    digits = int(median < 100)
    return [
        f"{1000 * frame_s:,.0f} ms",
        f"{first_s - lead_in_end_s:.2f} s",
        f"{median:,.{digits}f} / {slow:,.{digits}f} ms",
        f"{sum(skipped)}",
        f"{len(skipped) - sum(skipped)} of {len(ends_s):,}",
    ]
