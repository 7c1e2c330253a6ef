"""A scan tracked against the clock. `time.monotonic()` is one clock for every process of a machine."""

import time
from collections.abc import Iterable
from concurrent.futures import Executor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from gadgets.messages import Tracked
from ksregnet_core.formats.messages import Acquisition, Message
from ksregnet_core.formats.zeromq import FREE_PORT, ScannerEnd
from pipelines.run import Watcher, run_scan
from simulators.exports import write_mask
from simulators.messages import Timed
from simulators.phantom import PhantomScan
from simulators.scan import NOISE_READOUTS
from simulators.scanner import Played, play

Times = dict[int, float]  # seconds, by frame


@dataclass(frozen=True)
class Streamed:
    sent_s: list[float]  # the moment at which each spoke left
    tracked_s: Times  # the moment at which each position had been written
    played: Played


class _Stopwatch(Watcher):
    def __init__(self) -> None:
        self.moments: Times = {}

    def saw(self, message: object) -> None:
        if isinstance(message, Tracked):
            self.moments[message.timing.frame or 0] = time.monotonic()


def track(source: str | Path, out: Path, settings: dict[str, Any]) -> Times:
    """As `ksregnet track` does it: the moment at which each position had been written."""
    watch = _Stopwatch()
    run_scan(source, out, settings, watcher=watch)
    return watch.moments


def through_zeromq(tracker: Executor, messages: Iterable[Timed], out: Path, settings: dict[str, Any]) -> Streamed:
    """Play a simulated scan at the scanner's pace, as `ksregnet simulate` does, to `track` in the other process."""
    sent_s = []

    def send(message: Message) -> None:
        if isinstance(message, Acquisition):
            sent_s.append(time.monotonic())
        scanner.send(message)

    with threadpool_limits(1, "blas"), ScannerEnd(FREE_PORT) as scanner:
        tracked = tracker.submit(track, scanner.address, out, settings)
        scanner.wait_for_tracker()
        played = play(messages, send)
    return Streamed(sent_s[NOISE_READOUTS:], tracked.result(), played)


def tracking_settings(scan: PhantomScan, folder: Path, device: str) -> dict[str, Any]:
    """To follow the scan's tumour, whose mask is written into `folder`."""
    write_mask(scan, folder / "tumour.nii")
    counts = {"spokes": scan.sampler.spokes, "prior_spokes": scan.sampler.prior_spokes}
    return counts | {"contours": folder / "tumour.nii", "contours_fit": True, "device": device}
