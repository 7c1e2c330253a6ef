"""How right the positions and the beam are, on a minute of the phantom with faults, through the whole chain."""

import itertools
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gadgets.messages import Tracked
from ksregnet.benchmark.tracking import tracking_settings
from ksregnet_core.formats.messages import Acquisition, Message
from ksregnet_core.gating import scoring
from ksregnet_core.gating.settings import DEFAULT_MARGIN_MM, GateSettings
from pipelines.chain import Chains
from pipelines.hosts.file import feed_offline
from pipelines.threads import use_threads
from simulators.faults import with_faults
from simulators.messages import Timed, scan_messages
from simulators.phantom import PhantomScan
from simulators.settings import FaultSettings

EVENTS = {"duration": 60, "cough_at": 17, "no_signal_at": 30, "shift_at": 56}
STREAM_FAULTS = {"drop": 2e-3, "repeat": 2e-3, "spike": 3e-4}
EXCUSED_FRAMES = 3  # a fault excuses a hold until the frames that it touched, and two more, are decided
SILENT_MM = 3.0
# The scan, and the time that a frame is taken to need from its last spoke to its decision
SCANS: dict[str, tuple[dict[str, Any], float]] = {
    "2D, 13 spokes": ({"spokes": 13}, 10),
    "3D stack-of-stars, 5 spokes": ({"spokes": 5, "acquisition": "stack-of-stars"}, 130),
}


@dataclass(frozen=True)
class Accuracy:
    frames: int
    error_mm: float  # the mean over trusted frames
    untracked_mm: float
    silent: int  # trusted frames that are more than SILENT_MM off
    doubted: float  # the share of fault-free frames that are untrusted
    gate: scoring.Score


def measure(options: dict[str, Any], latency_ms: float, device: str) -> Accuracy:
    """It runs on the scan's clock, so the result does not depend on how fast this machine is."""
    phantom = PhantomScan(**options, **EVENTS)
    faults = list(phantom.events.spells.values())
    with tempfile.TemporaryDirectory() as folder:
        chains = Chains(None, tracking_settings(phantom, Path(folder), device) | {"beam_delay_ms": latency_ms})
    frames = []

    def note(output: object) -> None:
        if isinstance(output, Tracked):
            frames.append((output.timing.time_s, output.centres["tumour"], output.trusted, output.decision))

    messages = _spoilt(phantom, faults)
    chain = chains.choose(header := next(messages))
    use_threads(chain.pipeline.settings.threads)
    feed_offline(itertools.chain([header], messages), chain, note)

    times_s, found, trusted, decisions = zip(*frames, strict=True)
    frame_s, truth = phantom.sampler.frame_readouts * phantom.sampler.tr_s, phantom.truth(times_s)
    errors, still = (np.linalg.norm(at - truth, axis=1)[list(trusted)] for at in (np.array(found), phantom.truth(0.0)))
    excused = [(start - frame_s, stop + EXCUSED_FRAMES * frame_s) for start, stop in faults]
    clean = [not any(start <= time_s <= stop for start, stop in excused) for time_s in times_s]
    limit = GateSettings.parse({}).gate_percent / 100
    outside = scoring.truly_outside(phantom.truth, phantom.mask(), phantom.geometry, DEFAULT_MARGIN_MM, limit)
    late_s = latency_ms / 1000  # the beam obeys each decision that much after the scan's clock has it made
    gate = scoring.score(decisions, lambda at_s: outside(at_s + late_s), excused)
    doubted = 1 - np.array(trusted)[clean].mean()
    return Accuracy(len(frames), errors.mean(), still.mean(), int(np.sum(errors > SILENT_MM)), doubted, gate)


def _spoilt(phantom: PhantomScan, faults: list[tuple[float, float]]) -> Iterator[Message]:
    """The scan with its stream's faults. The time of each spike is added to `faults`."""
    measured: list[Message] = []

    def noted(timed: Timed) -> Timed:
        measured[:] = timed[1:]
        return timed

    spoilt = with_faults(
        map(noted, scan_messages(phantom)), FaultSettings.parse(STREAM_FAULTS), phantom.sampler.lead_in_s
    )
    for due_s, message in spoilt:
        if isinstance(message, Acquisition) and message is not measured[0]:
            faults.append((due_s, due_s))
        yield message
