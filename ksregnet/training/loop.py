"""The one training loop: checkpoints, resuming, the log, and several processes."""

import math
import time
from ast import literal_eval
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import cast

import torch
from torch import Tensor

from ksregnet.training import processes
from ksregnet.training.cines import SubjectCine
from ksregnet.training.course import Course, Recipe, course_for
from ksregnet_core import weights
from ksregnet_core.errors import InputError
from ksregnet_core.files import check_empty

REPORT_EVERY, CHECKPOINT_EVERY_S = 50, 60
SEEDS_A_PROCESS = 1_000_003
Stored = tuple[dict[str, Tensor], dict[str, str]]


def train(recipe: Recipe, cines: Sequence[SubjectCine], folder: Path, device: torch.device) -> Path:
    """Train to the end, and give the weights file."""
    training = Training(lambda: course_for(recipe, cines, device), folder, recipe)
    for _ in training.run():
        pass
    return training.result


class Training:
    """Writes `checkpoint.safetensors` and `losses.log` into its folder as it goes, and `METHOD.safetensors` at the end.

    `make_course` is called once the seed is set. Of several processes, only the first reads and writes the folder.
    """

    def __init__(self, make_course: Callable[[], Course], folder: Path, recipe: Recipe) -> None:
        self.recipe, self.step, self.seconds, self.cpu_seconds = recipe, 0, 0.0, 0.0
        self._checkpoint, self.result = folder / "checkpoint.safetensors", folder / f"{recipe.method}.safetensors"
        self._log, self.writes = folder / "losses.log", processes.rank() == 0
        stored = processes.from_first(self._stored() if self.writes else None)
        if isinstance(stored, InputError):
            raise stored
        torch.manual_seed(recipe.seed)
        self.course = make_course()
        if stored:
            self._restore(*cast(Stored, stored))
        if self.writes:
            folder.mkdir(parents=True, exist_ok=True)

    def run(self, most_seconds: float = math.inf) -> Iterator[dict[str, float]]:
        """Train to the end, or until time is up. Now and then it yields the mean losses since it last did."""
        torch.manual_seed(self.recipe.seed + self.step + 1 + SEEDS_A_PROCESS * processes.rank())
        began = saved = time.monotonic()
        earlier, earlier_cpu, recent = self.seconds, self.cpu_seconds - time.process_time(), []
        try:
            while self.step < self.recipe.steps and not processes.from_first(time.monotonic() - began >= most_seconds):
                recent.append(self._learn())
                self.seconds, self.cpu_seconds = earlier + time.monotonic() - began, earlier_cpu + time.process_time()
                if self.step % REPORT_EVERY == 0 or self.step == self.recipe.steps:
                    yield self._report(recent)
                    recent.clear()
                if time.monotonic() - saved > CHECKPOINT_EVERY_S:
                    self._save_checkpoint()
                    saved = time.monotonic()
        finally:
            self._save_checkpoint()
        if self.step >= self.recipe.steps:
            self._save(self.result, _nameless(self.recipe), {})

    def _learn(self) -> dict[str, Tensor]:
        done = self.step / self.recipe.steps
        gradients, losses = self.course.lesson(done)
        means = processes.averaged([*gradients, *(loss.detach() for loss in losses.values())])
        self.course.update(means[: len(gradients)], done)
        self.step += 1
        return dict(zip(losses, means[len(gradients) :], strict=True))

    def _report(self, recent: list[dict[str, Tensor]]) -> dict[str, float]:
        names = dict.fromkeys(name for losses in recent for name in losses)
        means = {name: float(torch.stack([one[name] for one in recent if name in one]).mean()) for name in names}
        if self.writes:
            terms = " ".join(f"{name} {value:.4f}" for name, value in means.items())
            with self._log.open("a") as log:
                print(f"step {self.step} seconds {self.seconds:.0f} {terms}", file=log)
        return means

    def _save_checkpoint(self) -> None:
        self._save(self._checkpoint, self.recipe, self._optimisers_state())

    def _save(self, path: Path, recipe: Recipe, more: dict[str, Tensor]) -> None:
        if self.writes:
            counts = {"step": self.step, "seconds": self.seconds, "cpu_seconds": self.cpu_seconds}
            notes = {name: f"{value:.0f}" for name, value in counts.items()} | {"recipe": str(asdict(recipe))}
            weights.write(path, self.recipe.method, self.course.network.state_dict() | more, **notes)

    def _optimisers_state(self) -> dict[str, Tensor]:
        return {
            f"optimiser.{which}.{index}.{name}": value
            for which, optimiser in enumerate(self.course.optimisers)
            for index, entries in optimiser.state_dict()["state"].items()
            for name, value in entries.items()
        }

    def _stored(self) -> Stored | InputError | None:
        """The checkpoint, or else the starting weights without notes. An error is returned, to reach every process."""
        method = self.recipe.method
        try:
            if self.result.exists():
                raise InputError(f"{self.result} exists: train into another folder, with --from to go on from it")
            if not self._checkpoint.exists():
                check_empty(self._log.parent, but=[self._log.name, ".*"])  # a run that was killed early leaves those
                return (weights.read(Path(self.recipe.start), method)[0], {}) if self.recipe.start else None
            tensors, notes = weights.read(self._checkpoint, method)
        except InputError as error:
            return error
        if replace(Recipe(**literal_eval(notes["recipe"])), steps=self.recipe.steps) != self.recipe:
            return InputError(f"{self._checkpoint} was made with {notes['recipe']}: give the same, or another folder")
        return tensors, notes

    def _restore(self, tensors: dict[str, Tensor], notes: dict[str, str]) -> None:
        weights.fill(self.course.network, self.recipe.method, tensors, self._checkpoint if notes else self.recipe.start)
        if not notes:
            return
        for which, optimiser in enumerate(self.course.optimisers):
            whole = optimiser.state_dict()
            for key, value in tensors.items():
                if key.startswith(f"optimiser.{which}."):
                    *_, index, name = key.split(".")
                    whole["state"].setdefault(int(index), {})[name] = value
            optimiser.load_state_dict(whole)
        self.step, self.seconds = int(notes["step"]), float(notes["seconds"])
        self.cpu_seconds = float(notes.get("cpu_seconds", 0))


def _nameless(recipe: Recipe) -> Recipe:
    """For weights, which get handed on: subjects and files are often named after the patient."""
    return replace(recipe, left_out=recipe.left_out and ("...",) * len(recipe.left_out), start=recipe.start and "...")
