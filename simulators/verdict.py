"""Judge a server's answer: frames, round trip, and positions against the phantom's truth."""

from dataclasses import dataclass, field

import numpy as np

from ksregnet_core.errors import printable
from simulators.client import Exchange, Result
from simulators.phantom import PhantomScan
from simulators.sampler import Sampler
from simulators.settings import ServerTestSettings

Results = dict[int, Result]


@dataclass
class Verdict:
    lines: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)  # none if the server passed


def judge(
    exchange: Exchange, sampler: Sampler | None, phantom: PhantomScan | None, limits: ServerTestSettings, paced: bool
) -> Verdict:
    """With no `sampler`, frames are counted as far as the last that came back. Only a `phantom` has a truth."""
    verdict, results = Verdict(), exchange.results
    verdict.failures += [f"server error: {_line(error)}" for error in exchange.errors]
    if exchange.cut:
        verdict.failures.append("the connection was cut, as asked")
    if not results:
        verdict.failures += [] if verdict.failures else ["no frame came back"]
    elif sampler and not _same_frames(results, sampler):
        verdict.failures.append("the server's frames are not the scan's: give both the same spokes and prior_spokes")
    else:
        _count(verdict, results, sampler, limits, paced)
        _time(verdict, results, limits, paced)
        if phantom:
            _score(verdict, results, phantom, limits)
        verdict.lines.append(_beam(results, paced))
    return verdict


def _beam(results: Results, paced: bool) -> str:
    on = sum(result.beam for result in results.values())
    needs = "a target that is known to fit, as with `ksregnet serve --contours-fit`" if paced else "the scanner's pace"
    return f"Beam: on in {on:,} of {len(results):,} frames." + ("" if on else f" It needs {needs}.")


def _same_frames(results: Results, sampler: Sampler) -> bool:
    times_s, half_s = sampler.frame_times_s, _period_s(results, sampler) / 2
    return all(0 <= n < len(times_s) and abs(result.time_s - times_s[n]) <= half_s for n, result in results.items())


def _count(
    verdict: Verdict, results: Results, sampler: Sampler | None, limits: ServerTestSettings, paced: bool
) -> None:
    """At the scanner's pace, frames are skipped until the prior is made. That time has a limit of its own."""
    expected, first = sampler.frames if sampler else max(results) + 1, results[min(results)]
    skipped, note = 0, ""
    if paced:
        waiting = [frame for frame, result in results.items() if result.sent_s < first.back_s]
        skipped = max(waiting) + 1 - len(waiting)
        startup_s = min(results) * _period_s(results, sampler) + first.back_s - first.sent_s
        note = f", {skipped:,} skipped in the {startup_s:.2f} s before the first result"
        if startup_s > limits.max_startup_seconds:
            verdict.failures.append(f"the first result took {startup_s:.2f} s, over {limits.max_startup_seconds:g}")
    missing, untrusted = expected - len(results) - skipped, sum(not result.trusted for result in results.values())
    verdict.lines.append(
        f"Frames: {len(results):,} of {expected:,}{note}, {missing:,} missing, {untrusted:,} untrusted."
    )
    if missing > limits.max_missing:
        verdict.failures.append(f"{missing:,} frames are missing")


def _period_s(results: Results, sampler: Sampler | None) -> float:
    if sampler:
        return sampler.frame_readouts * sampler.tr_s
    first, last = min(results), max(results)
    return (results[last].time_s - results[first].time_s) / max(last - first, 1)


def _time(verdict: Verdict, results: Results, limits: ServerTestSettings, paced: bool) -> None:
    """Frames that were sent before any had come back waited for the prior, and are left out if there are others."""
    ready_s = min(result.back_s for result in results.values())
    steady = [result for result in results.values() if result.sent_s > ready_s] or list(results.values())
    median, p99 = np.percentile([1000 * (result.back_s - result.sent_s) for result in steady], [50, 99])
    verdict.lines.append(
        f"Round trip from a frame's last spoke to its images: median {median:.2f} ms, 99th percentile {p99:.2f} ms"
        + ("." if paced else ", with the wait in queues.")
    )
    if limits.max_latency_ms and p99 > limits.max_latency_ms:
        verdict.failures.append(
            f"the round trip is {p99:.2f} ms at the 99th percentile, over {limits.max_latency_ms:g}"
        )


def _score(verdict: Verdict, results: Results, scan: PhantomScan, limits: ServerTestSettings) -> None:
    placed = {frame: result.centre for frame, result in results.items() if result.centre}
    if not placed:
        verdict.failures.append("no position of the tumour came back")
        return
    truth = scan.truth(scan.sampler.frame_times_s[list(placed)])
    error, still = (np.linalg.norm(truth - centres, axis=1) for centres in (list(placed.values()), scan.truth(0)))
    verdict.lines.append(
        f"Position error: mean {error.mean():.2f} mm, 95th percentile {np.percentile(error, 95):.2f} mm. "
        f"With no tracking: {still.mean():.2f} and {np.percentile(still, 95):.2f} mm."
    )
    trusted = error[[results[frame].trusted for frame in placed]]
    if 0 < len(trusted) < len(error):
        verdict.lines.append(
            f"In the trusted frames alone: mean {trusted.mean():.2f} mm, worst {trusted.max():.2f} mm."
        )
    if limits.max_error_mm and not error.mean() <= limits.max_error_mm:
        verdict.failures.append(f"the mean position error is {error.mean():.2f} mm, over {limits.max_error_mm:g}")


def _line(words: str) -> str:
    return " ".join(printable(words).split())
