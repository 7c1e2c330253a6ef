"""Time `Tracker` on the phantom, from a frame's last spoke, beside the paper's chain."""

import cProfile
import pstats
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ksregnet.benchmark.processes import own_process, peak_mb
from ksregnet_core.geometry import Vector
from pipelines.threads import use_threads
from simulators.phantom import PhantomScan

if TYPE_CHECKING:
    from ksregnet.benchmark.floor import Floor

DISTINCT_FRAMES, PAPER_FRAMES, WARM_UP = 12, 5, 3
SLAB_MM = 96
# Each stage of the default method, by the (file, function) that does it
STAGES = {
    "NUFFT": ("finufft_backend.py", "_run"),
    "network": ("network.py", "forward"),
    "warping": ("warping.py", "warp"),
    "contours": ("contours.py", "move"),
    "image": ("propagation.py", "image"),
}


@dataclass(frozen=True)
class Case:
    matrix: int
    slices: int
    coils: int
    spokes: int


@dataclass(frozen=True)
class Exam:
    prior: np.ndarray
    spacing_mm: Vector
    mask: np.ndarray
    coil_maps: np.ndarray
    frames: list[tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class Timing:
    """Times are in milliseconds, as (median, 99th percentile)."""

    position_ms: tuple[float, float]
    image_ms: tuple[float, float]
    stages_ms: dict[str, float]  # empty on a GPU, where a whole frame is one launch
    floor: "Floor | None"  # the same
    peak_mb: float  # of the process: libraries and input arrays included
    device: str


def compare(case: Case, frames: int, device: str, threads: int | None) -> tuple[Timing, Timing]:
    """The default method and the paper's on the same spokes, each in a process of its own for its peak memory."""
    exam = _examine(case)

    def timed(method: str, count: int) -> Timing:
        with own_process() as process:
            return process.submit(_time, exam, method, count, device, threads).result()

    return timed("iterated", frames), timed("paper", min(frames, PAPER_FRAMES * (1 if case.slices > 1 else 8)))


def _examine(case: Case) -> Exam:
    slice_mm = min(8, SLAB_MM / case.slices)
    scan = PhantomScan(**vars(case), slice_mm=slice_mm, readout_oversampling=1, lead_in="held", prior_spokes=8)
    frames = [scan.frame(number) for number in range(DISTINCT_FRAMES)]
    return Exam(scan.image(), scan.geometry.spacing_mm, scan.mask(), scan.coil_maps, frames)


def _time(exam: Exam, method: str, frames: int, device: str, threads: int | None) -> Timing:
    import torch

    from ksregnet_core import Tracker, weights
    from ksregnet_core.devices import choose_device
    from ksregnet_core.methods.paper.network import PaperNetwork

    on, threads = choose_device(device), use_threads(threads)
    with tempfile.TemporaryDirectory() as folder:
        untrained = None
        if method == "paper":  # it takes as long as it would trained
            untrained = Path(folder, "paper.safetensors")
            weights.write(untrained, method, PaperNetwork(2 + (len(exam.prior) > 1)).state_dict())
        tracker = Tracker(exam.prior, exam.spacing_mm, {"tumour": exam.mask}, exam.coil_maps, method, device, untrained)

    times = np.array(list(_steps(tracker, exam, WARM_UP + frames)))[WARM_UP:]
    position_ms, image_ms = np.percentile(times, [50, 99], axis=0).T.tolist()
    peak, split = peak_mb(), method == "iterated" and on.type == "cpu"
    stages, least = (_stages(tracker, exam, image_ms[0]), _floor(exam)) if split else ({}, None)
    where = torch.cuda.get_device_name(on) if on.type == "cuda" else f"CPU, {threads} thread{'s' * (threads > 1)}"
    return Timing(tuple(position_ms), tuple(image_ms), stages, least, peak, where)


def _floor(exam: Exam) -> "Floor":
    import torch

    from ksregnet.benchmark.floor import floor
    from ksregnet_core.methods.iterated.method import Iterated

    prior, maps = (torch.from_numpy(x.astype(np.complex64)) for x in (exam.prior, exam.coil_maps))
    return floor(Iterated(prior, exam.spacing_mm, maps, None), exam.frames, prior.real.nbytes)


def _steps(tracker: Any, exam: Exam, count: int) -> Iterator[tuple[float, float]]:
    """The frames go forwards and then backwards, so that the motion never jumps."""
    there_and_back = exam.frames + exam.frames[-2:0:-1]
    for number in range(count):
        start = time.perf_counter()
        frame = tracker.step(*there_and_back[number % len(there_and_back)])
        _ = frame.centres_mm
        position = time.perf_counter()
        _ = frame.image, frame.masks
        yield 1000 * (position - start), 1000 * (time.perf_counter() - start)


def _stages(tracker: Any, exam: Exam, whole_ms: float) -> dict[str, float]:
    """Each stage's share of a profiled run, applied to the time of the runs that were not profiled."""
    with cProfile.Profile() as profile:
        total_s = sum(image_ms for _, image_ms in _steps(tracker, exam, DISTINCT_FRAMES)) / 1000
    rows = pstats.Stats(profile).stats.items()  # type: ignore[attr-defined]
    spent_s = {(Path(file).name, function): row[3] for (file, _, function), row in rows}
    stages = {name: spent_s[key] / total_s * whole_ms for name, key in STAGES.items()}
    return stages | {"rest": whole_ms - sum(stages.values())}
