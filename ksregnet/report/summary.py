"""A run in a few lines of words."""

from collections import Counter

import numpy as np

from ksregnet.report.run import Run, Trace

NOTED_DELAY_S = 0.5
NOTED = {  # a count in the run's record: what it counts, and what became of them
    "lost_readouts": ("readout", "lost on the way here (gaps in scan_counter)"),
    "repeated_readouts": ("readout", "passed over for coming twice or too late"),
    "frames_incomplete": ("frame", "dropped for lack of spokes"),
    "frames_skipped": ("frame", "skipped to keep up with the scanner (late_frames=keep tracks them all)"),
    "frames_without_images": ("frame", "tracked without images, which could not be written fast enough"),
    "spokes_left_over": ("spoke", "left over after the last frame"),
}


def summary(run: Run) -> list[str]:
    median, slow = np.percentile(run.compute_ms, [50, 99])
    return [
        f"Tracked {counted(len(run.frames), 'frame')}: {scan_words(run)}.",
        *(f"{trace.name}: {_trace_words(trace)}." for trace in run.traces),
        f"Last spoke to position: {median:.1f} ms at the median, {slow:.1f} ms at p99. "
        f"Median age: {np.median(run.age_ms):.0f} ms.",
        *notes(run),
    ]


def scan_words(run: Run) -> str:
    scan = run.scan
    size = " × ".join(str(side) for side in scan["shape"][::-1] if side > 1)
    return f"{scan['acquisition']}, {size}, {counted(scan['coils'], 'coil')}, {scan['spokes_per_frame']} spokes a frame"


def notes(run: Run) -> list[str]:
    """Everything that was lost, skipped or doubted."""
    lines = [f"{counted(run.scan[name], thing)} {fate}." for name, (thing, fate) in NOTED.items() if run.scan.get(name)]
    if (behind_s := np.ptp(run.age_ms - run.compute_ms) / 1000) > NOTED_DELAY_S:
        lines.append(f"Spokes came up to {behind_s:.1f} s later than the scanner's clock says; the age counts that.")
    return lines + [
        f"{counted(count, 'frame')} untrusted: {why}." for why, count in Counter(run.reasons).most_common(5)
    ]


def counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'s' * (count != 1)}"


def _trace_words(trace: Trace) -> str:
    if errors := trace.errors_mm():
        return f"mean error {errors[0].mean():.2f} mm, against {errors[1].mean():.2f} mm without tracking"
    return f"moved up to {np.linalg.norm(trace.tracked - trace.prior, axis=1).max():.1f} mm from its place in the prior"
