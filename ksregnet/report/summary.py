"""A run in a few lines of words."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ksregnet.report.run import TG76_MS, Run, Trace

NOTED_DELAY_S = 0.5
BLURRING_LEAD_IN_S = 2.0  # half a breath
MOST_REASONS = 3
NOTED = {  # a count in the run's record: what it counts, and what became of them
    "lost_readouts": ("readout", "lost on the way here (gaps in scan_counter)"),
    "repeated_readouts": ("readout", "passed over for coming twice or too late"),
    "frames_incomplete": ("frame", "dropped for lack of spokes"),
    "frames_skipped": ("frame", "skipped to keep up with the scanner (late_frames=keep tracks them all)"),
    "frames_without_images": ("frame", "tracked without images, which could not be written fast enough"),
    "spokes_left_over": ("spoke", "left over after the last frame"),
}
OUTCOMES = {"complete": "", "running": "was killed, or is still going on", "interrupted": "was interrupted"}


def summary(run: Run) -> list[str]:
    median, slow = run.usual(run.compute_ms)
    return [
        f"Tracked {counted(len(run.frames), 'frame')}: {scan_words(run.scan)}.",
        *(f"{trace.name}: {_trace_words(run, trace)}." for trace in run.traces),
        *_beam_lines(run),
        f"Last spoke to position: {median:.1f} ms at the median, {slow:.1f} ms at p99. "
        f"Median age: {run.usual(run.age_ms)[0]:.0f} ms; {age_words(run)}.",
        *notes(run),
    ]


def scan_words(scan: Mapping[str, Any]) -> str:
    size = " × ".join(str(side) for side in scan["shape"][::-1] if side > 1)
    return f"{scan['acquisition']}, {size}, {counted(scan['coils'], 'coil')}, {scan['spokes_per_frame']} spokes a frame"


def age_words(run: Run) -> str:
    late = int(np.count_nonzero(run.age_ms > TG76_MS))
    return f"{counted(late, 'frame') if late else 'none'} over the {TG76_MS} ms that AAPM TG-76 allows"


def range_words(range_mm: Mapping[str, float]) -> str:
    return ", ".join(f"{mm:.1f} mm {axis}" for axis, mm in range_mm.items())


def notes(run: Run) -> list[str]:
    """Everything that was lost, delayed, skipped or doubted."""
    outcome = OUTCOMES.get(run.record["outcome"], "failed")  # its cause may name a patient's files
    lines = [f"The run {outcome}: this covers the frames that it wrote."] if outcome else []
    if run.waited:
        lines.append(
            f"{counted(run.waited, 'frame')} at the start waited for the prior, and took up to "
            f"{run.compute_ms[: run.waited].max():,.0f} ms. The latency's median and p99 do not count them."
        )
    lines += [f"{counted(run.scan[key], thing)} {fate}." for key, (thing, fate) in NOTED.items() if run.scan.get(key)]
    if (behind_s := np.ptp(run.age_ms - run.compute_ms) / 1000) > NOTED_DELAY_S:
        lines.append(f"Spokes came up to {behind_s:.1f} s later than the scanner's clock says; the age counts that.")
    lines += [f"{counted(count, 'frame')} untrusted: {why}." for why, count in run.doubts.most_common(MOST_REASONS)]
    if risks := _risks_of_an_ungated_prior(run):
        lines.append(f"The prior shows the whole lead-in, not end-exhale alone: {'; and '.join(risks)}.")
    return lines


def counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'s' * (count != 1)}"


def percent(share: float | None) -> str:
    """Only all is 100, and only none is 0."""
    if share is None:
        return "–"
    return f"{np.clip(round(100 * share, 1), 0.1 * (share > 0), 100 - 0.1 * (share < 1)):g}"


def _risks_of_an_ungated_prior(run: Run) -> list[str]:
    if run.scan["prior_gated"]:
        return []
    risks, settings = [], run.record["settings"]
    lead_in_s = run.times_s[0] - (run.frames[0] + 0.5) * (run.period_s or 0)
    if run.scan["lead_in_spokes"] and lead_in_s > BLURRING_LEAD_IN_S:
        risks.append(f"it is blurred if the patient breathed during the {lead_in_s:.0f} s of the lead-in")
    by_coordinates = run.scan.get("contour_holds") or settings.get("contours_fit")
    if by_coordinates and not settings.get("planning_image") and run.target and run.target.true is None:
        risks.append("unless that breath was held as in planning, contours can be off by a whole breath")
    return risks


def _trace_words(run: Run, trace: Trace) -> str:
    if errors := trace.errors_mm():
        return f"mean error {errors[0].mean():.2f} mm, against {errors[1].mean():.2f} mm without tracking"
    return f"range of motion {range_words(run.range_mm(trace)) or 'unknown, for lack of trusted frames'}"


def _beam_lines(run: Run) -> list[str]:
    if run.duty_cycle is None:
        return []
    plane = " (in-plane only)" if run.scan.get("gate_in_plane") and run.scan.get("gate_target") else ""
    lines = [f"Beam on for {percent(run.duty_cycle)}% of the time{plane}."]
    lines += [f"  Held for {held.sum():.1f} s: {why}." for why, held in list(run.holds.items())[:MOST_REASONS]]
    if score := run.score:
        sides = {"inside": score.on_while_inside, "outside": score.on_while_outside}
        shares = [f"{percent(on)}% of the time that it was {side}" for side, on in sides.items() if on is not None]
        lines.append(f"Against the target's true place, the beam was on for {', and '.join(shares)} the gate.")
    return lines
