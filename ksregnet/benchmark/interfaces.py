"""What each interface adds to a 2D frame: the same spokes through each, against the chain called from Python."""

import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gadgets.messages import Pictures, Tracked
from ksregnet.benchmark.processes import own_process, own_server
from ksregnet.benchmark.tracking import Times, through_zeromq, track
from ksregnet.driving import fitting_pipeline, with_tumour
from ksregnet_core.errors import InputError
from ksregnet_core.formats.messages import ConfigName, Message
from ksregnet_core.formats.mrd_writers import write_scan
from ksregnet_core.formats.tcp import connect
from ksregnet_core.formats.zeromq import JOIN_TIMEOUT_S
from pipelines.chain import PIPELINE_2D, Chain, flow
from pipelines.loader import SHIPPED, load_pipeline
from pipelines.threads import use_threads
from simulators.client import drive
from simulators.exports import write_mask
from simulators.messages import Timed, file_messages, scan_messages
from simulators.phantom import PhantomScan
from simulators.scanner import play

SETTLING_S = 1.0  # after the lead-in, while the prior is made: these frames are not counted
TR_MS = 2.8


@dataclass(frozen=True)
class Row:
    """Milliseconds, as (median, 99th percentile). What is added is taken frame by frame."""

    interface: str
    until: str
    frames: int
    taken_ms: tuple[float, float]
    added_ms: tuple[float, float] | None


def measure(matrix: int, coils: int, spokes: int, frames: int, device: str, others: Sequence[str]) -> Iterator[Row]:
    """`others` are the `mrd://` addresses of servers that are running already, each with any `#PIPELINE`."""
    duration = SETTLING_S + frames * spokes * TR_MS / 1000
    scan = PhantomScan(matrix=matrix, coils=coils, spokes=spokes, duration=duration, readout_oversampling=1)
    messages, counted = list(scan_messages(scan)), range(scan.sampler.frames - frames, scan.sampler.frames)
    with tempfile.TemporaryDirectory() as name, own_process() as tracker:
        folder = Path(name)
        file, mask = folder / "scan.h5", folder / "tumour.nii"
        write_scan(file, (message for _, message in messages))
        write_mask(scan, mask)
        settings = {"spokes": spokes, "contours": mask, "device": device}

        whole = _intervals(tracker.submit(_direct, file, settings, paced=False).result()[2])
        position, images, _ = tracker.submit(_direct, file, settings, paced=True).result()
        from_file = _intervals(tracker.submit(track, file, folder / "file", settings).result())
        yield _row("Python", "the position", position, None, counted)
        yield _row("ZeroMQ", "the position", _zeromq(tracker, scan, messages, folder, settings), position, counted)
    yield _row("Python", "its images", images, None, counted)
    with own_server(device) as (address, _):
        yield _row("MRD socket", "its images", _round_trips(scan, messages, address), images, counted)
    for address in others:
        yield _row(address, "its images", _round_trips(scan, messages, address), images, counted)
    yield _row("Python, flat out", "the next frame", whole, None, counted)
    yield _row("file", "the next frame", from_file, whole, counted)


def _row(interface: str, until: str, times: Times, python: Times | None, counted: range) -> Row:
    frames = [frame for frame in counted if frame in times]
    if not frames:
        raise InputError(f"no frame came through {interface}")

    def spread(seconds: list[float]) -> tuple[float, float]:
        median, p99 = 1000 * np.percentile(seconds, [50, 99])
        return median, p99

    added = spread([times[frame] - python[frame] for frame in frames]) if python else None
    return Row(interface, until, len(frames), spread([times[frame] for frame in frames]), added)


def _intervals(moments: Times) -> Times:
    return {frame: moment - moments[frame - 1] for frame, moment in moments.items() if frame - 1 in moments}


def _direct(file: Path, settings: dict[str, Any], paced: bool) -> tuple[Times, Times, Times]:
    """From a frame's last spoke to its position and to its images, and the moment of each position."""
    chain = Chain(load_pipeline(SHIPPED / PIPELINE_2D).overridden(settings))
    use_threads(chain.pipeline.settings.threads)
    position, images, moments = {}, {}, {}

    def feed(message: Message) -> None:
        start, frame = time.monotonic(), None
        for output in flow(chain.gadgets, message):
            if isinstance(output, Tracked):
                frame, now = output.timing.frame or 0, time.monotonic()
                position[frame], moments[frame] = now - start, now
            elif isinstance(output, Pictures) and output.render() and frame is not None:
                images[frame] = time.monotonic() - start

    play(list(file_messages(file)), feed, paced)
    return position, images, moments


def _zeromq(tracker: Executor, scan: PhantomScan, messages: list[Timed], folder: Path, settings: dict) -> Times:
    streamed, sampler = through_zeromq(tracker, messages, folder / "zeromq", settings), scan.sampler
    _, *last_spokes = streamed.sent_s[sampler.lead_in_readouts - 1 :: sampler.frame_readouts]
    return {frame: moment - last_spokes[frame] for frame, moment in streamed.tracked_s.items()}


def _round_trips(scan: PhantomScan, messages: list[Timed], address: str) -> Times:
    server, _, name = address.partition("#")
    pipeline = ConfigName(name) if name else fitting_pipeline(scan, keep=False)
    with connect(server, JOIN_TIMEOUT_S) as connection:
        exchange = drive(with_tumour(messages, scan), connection, pipeline)
    if exchange.errors:
        raise InputError(f"{address}: {exchange.errors[0]}")
    return {frame: result.back_s - result.sent_s for frame, result in exchange.results.items()}
