"""The phantom, played by a scanner in another process, through the whole chain to a report."""

import multiprocessing
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain, count
from multiprocessing.connection import Connection
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from threadpoolctl import threadpool_limits

from ksregnet.progress import Progress
from ksregnet.report import conclude
from ksregnet.report.run import Truth
from ksregnet.view import live_view
from ksregnet_core.formats.zeromq import FREE_PORT, ScannerEnd, StreamBroken
from ksregnet_core.gating.scoring import truly_outside
from pipelines.run import run_scan
from pipelines.sinks.run_folder import check_folder, holds_run
from simulators.exports import write_mask
from simulators.messages import scan_messages
from simulators.phantom import PhantomScan
from simulators.scanner import publish

SCAN_2D: dict[str, Any] = {"spokes": 13, "prior_spokes": 403}
SCAN_3D: dict[str, Any] = {"spokes": 5, "prior_spokes": 250, "acquisition": "stack-of-stars"}  # two breaths, to gate
TARGET = "tumour"
WAIT_FOR_BROWSER_S = 15


def demonstrate(out: Path, volume: bool, seconds: float, view: bool = False) -> str:
    """Returns the summary."""
    folder, options = free_folder(out), (SCAN_3D if volume else SCAN_2D) | {"duration": seconds}
    check_folder(folder, overwrite=False)
    with TemporaryDirectory() as scratch, _scanner(options) as scanner:
        phantom, contours = PhantomScan(**options), Path(scratch, f"{TARGET}.nii.gz")
        write_mask(phantom, contours)
        settings = {name: options[name] for name in ("spokes", "prior_spokes")}
        settings |= {"contours": contours, "contours_fit": True, "extra_images": "undersampled"}  # both at end-exhale
        with (
            live_view(view, WAIT_FOR_BROWSER_S) as page,
            Progress("the phantom", len(phantom.sampler), page) as progress,
        ):
            run_scan(scanner.recv(), folder, settings, watcher=progress)
    outside = partial(truly_outside, phantom.truth, phantom.mask(), phantom.geometry)
    return conclude(folder, Truth({TARGET: phantom.truth}, outside))


def free_folder(wanted: Path) -> Path:
    """`wanted`, or the first numbered name beside it that holds no run."""
    base = wanted if wanted.name not in ("", "..") else wanted / "ksregnet-demo"
    numbered = (base.with_name(f"{base.name}-{number}") for number in count(2))
    return next(folder for folder in chain([wanted], numbered) if not holds_run(folder))


@contextmanager
def _scanner(options: dict[str, Any]) -> Iterator[Connection]:
    """A scanner that sends its address down the pipe when it is ready, and never outlives the block."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe(duplex=False)
    process = context.Process(target=_play, args=(options, theirs), daemon=True)
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)  # inherited, so that Ctrl-C is ours alone to handle
    try:
        with theirs:
            process.start()
    finally:
        signal.signal(signal.SIGINT, handler)
    try:
        with ours:
            yield ours
    finally:
        process.terminate()
        process.join()


def _play(options: dict[str, Any], pipe: Connection) -> None:
    phantom = PhantomScan(**options)
    with threadpool_limits(1), suppress(StreamBroken), ScannerEnd(FREE_PORT) as scanner:
        pipe.send(scanner.address)
        publish(scan_messages(phantom), scanner)
