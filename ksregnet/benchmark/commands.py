"""How long each command takes, from its launch to its end, and some steps within them; on a small and a large scan."""

import os
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any

from gadgets.messages import Plan, Tracked
from ksregnet.benchmark.live import LARGE
from ksregnet.benchmark.processes import KSREGNET, own_process
from ksregnet.cli import COMMANDS
from ksregnet.exports.prior import SAVED
from ksregnet_core.errors import InputError
from ksregnet_core.formats.contours.sources import Contours
from ksregnet_core.formats.messages import Acquisition
from ksregnet_core.formats.mrd_file import read_header, read_scan
from ksregnet_core.formats.mrd_writers import write_scan
from ksregnet_core.formats.prior_file import load_prior, prior_series
from ksregnet_core.formats.zeromq import FREE_PORT, ScannerEnd
from ksregnet_core.settings import PropagationSettings
from pipelines.chain import Chains, flow
from pipelines.threads import use_threads
from simulators.messages import scan_messages
from simulators.phantom import PhantomScan

PACE_READOUTS, PACE_COILS = 1024, 32
TRAINING_STEPS = 2  # after one that is not timed


@dataclass(frozen=True)
class Size:
    title: str
    options: dict[str, Any]  # of the phantom
    file_bytes: float  # for reading
    training_slices: int


SIZES = {
    "small": Size("Small: 192², 8 coils, 5 s", {"duration": 5}, 1e8, 6),
    "large": Size("Large: 256² × 32, 16 coils, 3 frames", LARGE | {"duration": 3}, 2e9, 48),
}


@dataclass
class Taken:
    seconds: float = 0.0
    cpu_seconds: float = 0.0

    def each(self, count: int) -> "Taken":
        return Taken(self.seconds / count, self.cpu_seconds / count)

    def __str__(self) -> str:
        unit, scale = ("ms", 1000) if self.seconds < 0.1 else ("s", 1)
        return f"{scale * self.seconds:.3g} {unit} ({scale * self.cpu_seconds:.3g})"


@contextmanager
def stopwatch() -> Iterator[Taken]:
    """The processor's time is that of this process, and of its children that ended within the block."""
    taken, (began_s, began_cpu_s) = Taken(), _now()
    yield taken
    now_s, now_cpu_s = _now()
    taken.seconds, taken.cpu_seconds = now_s - began_s, now_cpu_s - began_cpu_s


def _now() -> tuple[float, float]:
    children = os.times()
    return time.monotonic(), time.process_time() + children.children_user + children.children_system


def command(*words: object) -> Taken:
    with stopwatch() as taken:
        done = subprocess.run([*KSREGNET, *map(str, words)], capture_output=True, text=True)
    if done.returncode:
        raise InputError(f"`ksregnet {words[0]}` failed: {done.stderr.strip().rpartition(os.linesep)[-1]}")
    return taken


class Desk:
    """The files of one size, in `folder`. A step that makes a file is done once, whoever needs it first."""

    def __init__(self, size: Size, folder: Path, device: str) -> None:
        self.size, self._folder, self._device = size, folder, device
        self._scan, self._mask, self._run = folder / "scan.h5", folder / "tumour.nii", folder / "run"

    def help(self) -> Taken:
        asked = [(), *((name,) for name in COMMANDS)]
        return max((command(*words, "--help") for words in asked), key=lambda taken: taken.seconds)

    def pace(self) -> Taken:
        messages = scan_messages(PhantomScan(**self.size.options | {"coils": PACE_COILS, "lead_in": "free"}))
        with stopwatch() as taken:
            count = sum(1 for _ in islice(messages, PACE_READOUTS))
        return taken.each(count)

    @cached_property
    def simulated(self) -> Taken:
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in self.size.options.items()]
        return command("simulate", "phantom", *flags, "--mask", self._mask, "--to", self._scan)

    @property
    def scan(self) -> Path:
        _ = self.simulated
        return self._scan

    def read(self) -> Taken:
        """The scan's readouts over and over make a file of the size wanted, which is then in the system's cache."""
        path = self._folder / "long.h5"
        again = (each for scan in repeat(self.scan) for each in read_scan(scan) if isinstance(each, Acquisition))
        last = next(islice(again, 100, None))  # past the noise readouts, which have no trajectory
        count = round(self.size.file_bytes / (last.data.nbytes + last.trajectory.nbytes))
        write_scan(path, chain([read_header(self.scan)], islice(again, count)))
        with stopwatch() as taken:
            for _ in read_scan(path):
                pass
        path.unlink()
        return taken

    @cached_property
    def prior(self) -> Taken:
        return command("prior", self.scan, "--out", self._folder / "prior")

    def start_up(self) -> Taken:
        """Until it joins the scanner, which then leaves."""
        _ = self.scan
        with stopwatch() as taken, ScannerEnd(FREE_PORT) as scanner:
            words = self._tracking(scanner.address, self._folder / "never")
            with subprocess.Popen([*KSREGNET, *words], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as tracker:
                try:
                    scanner.wait_for_tracker()
                finally:
                    tracker.kill()
        return taken

    def first_position(self) -> Taken:
        with own_process() as tracker:
            return tracker.submit(_first_position, self.scan, {"contours": self._mask, "device": self._device}).result()

    @cached_property
    def tracked(self) -> Taken:
        return command(*self._tracking(self.scan, self._run), "--no-report")

    def report(self) -> Taken:
        _ = self.tracked
        return command("report", self._run, "--overwrite")

    @cached_property
    def exported(self) -> Taken:
        _ = self.tracked
        return command("export", self._run, "--frame", 2, "--out", self._folder / "frame")

    def contours(self, planned: bool) -> Taken:
        """The exported frame stands in for a plan."""
        _, dicom = (self.prior, self.exported), self._folder / "frame" / "dicom"
        prior = load_prior(self._folder / "prior" / SAVED).prior
        files = {"contours": dicom / "RTSTRUCT.dcm", "planning_image": dicom if planned else None}
        with stopwatch() as taken:
            Contours(PropagationSettings.parse(files)).place(prior, prior_series(prior))
        return taken

    def training_step(self) -> Taken:
        with own_process() as trainer:
            return trainer.submit(_training_step, self.size.training_slices, self._device).result()

    def _tracking(self, source: Path | str, out: Path) -> list[str]:
        contours = "--contours", self._mask, "--contours-fit"
        return [str(word) for word in ("track", source, *contours, "--device", self._device, "--out", out)]


ROWS: dict[str, tuple[str, Callable[[Desk], Taken]]] = {
    "help": ("The slowest `--help`", Desk.help),
    "pace": (f"The simulator, for each readout of {PACE_COILS} coils", Desk.pace),
    "simulate": ("`simulate`, into a file", lambda desk: desk.simulated),
    "inspect": ("`inspect`", lambda desk: command("inspect", desk.scan)),
    "read": ("Reading a file of 0.1 GB, or of 2 GB", Desk.read),
    "prior": ("`prior`", lambda desk: desk.prior),
    "start-up": ("`track`, until it joins a scanner", Desk.start_up),
    "first-position": ("From the end of the lead-in to the first position", Desk.first_position),
    "track": ("`track --no-report`, from a file", lambda desk: desk.tracked),
    "report": ("`report`", Desk.report),
    "export": ("`export`", lambda desk: desk.exported),
    "contours": ("Importing an RTSTRUCT", lambda desk: desk.contours(planned=False)),
    "planning": ("The same, carried from a planning image", lambda desk: desk.contours(planned=True)),
    "training": ("A training step on 6 slices, or on 48", Desk.training_step),
}


def _first_position(scan: Path, settings: dict[str, Any]) -> Taken:
    """From the arrival of the readout that completes the lead-in."""
    gadgets = (chosen := Chains(None, settings).choose(read_header(scan))).gadgets
    use_threads(chosen.pipeline.settings.threads)
    began, has_prior = _now(), False
    for message in read_scan(scan):
        began = began if has_prior else _now()
        for output in flow(gadgets, message):
            has_prior |= isinstance(output, Plan)
            if isinstance(output, Tracked):
                return Taken(*(now - then for now, then in zip(_now(), began, strict=True)))
    raise InputError("the scan gave no position")


def _training_step(slices: int, device: str) -> Taken:
    from ksregnet.training.course import Recipe, course_for
    from ksregnet_core.devices import choose_device

    course = course_for(Recipe(TRAINING_STEPS, slices, abdomens=2), [], choose_device(device))

    def step() -> None:
        gradients, losses = course.lesson(0.0)
        course.update(gradients, 0.0)
        float(next(iter(losses.values())).detach())  # waits for a GPU

    step()
    with stopwatch() as taken:
        for _ in range(TRAINING_STEPS):
            step()
    return taken.each(TRAINING_STEPS)
