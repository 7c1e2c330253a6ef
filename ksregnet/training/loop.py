"""The training loop. It follows many simulated scans at once, a few passes a step, as a tracker would meet them."""

import math
import random
import time
from ast import literal_eval
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from ksregnet.training.bank import Bank
from ksregnet.training.episodes import Episode, Protocol, Truth
from ksregnet.training.losses import WEIGHTS, Losses, judge
from ksregnet.training.optimiser import Optimiser
from ksregnet_core import weights
from ksregnet_core.encoding.torch_backends import fastest
from ksregnet_core.errors import InputError
from ksregnet_core.graphs import Replayed
from ksregnet_core.methods.iterated.model import Anatomy, Measurement
from ksregnet_core.methods.iterated.network import UpdateNetwork
from ksregnet_core.methods.iterated.passes import Estimate, improve

METHOD = "iterated"
# (z, y, x), coils, most spokes, and how often each is drawn
PROTOCOLS = (
    ((1, 128, 128), 1, 5, 3),
    ((1, 96, 96), 1, 5, 2),
    ((1, 128, 112), 1, 13, 2),
    ((1, 80, 96), 1, 16, 2),
    ((1, 96, 112), 4, 7, 2),
    ((6, 80, 80), 1, 5, 4),
    ((8, 112, 112), 1, 5, 2),
    ((10, 64, 64), 3, 9, 2),
    ((3, 80, 64), 1, 13, 1),
)
# Steps in an episode, how often, and the shares of abdomens, pairs and cines. Long ones teach it not to drift.
LENGTHS = ((2, 7, (0.2, 0.75, 0.05)), (4, 4, (0.35, 0.45, 0.2)), (10, 3, (0.5, 0.3, 0.2)), (50, 0.5, (0.55, 0.3, 0.15)))
EPISODES_AT_ONCE = 16
PASSES_A_STEP = 4
COLD_PASSES, WARM_PASSES = (3, 4, 4, 6, 8, 8), (1, 1, 2, 2, 2, 2, 3, 4)  # of a frame: one is drawn
REPORT_EVERY, CHECKPOINT_EVERY_S = 50, 60


class Pass(NamedTuple):
    measured: Measurement
    truth: Truth
    fresh: Tensor


@dataclass(frozen=True)
class Recipe:
    """A resumed run may change its length, and nothing else."""

    steps: int
    slices: int  # a batch has as many voxels as this many slices of 128 × 128
    abdomens: int
    seed: int


class Training:
    """Writes `checkpoint.safetensors` into its folder as it goes, and `iterated.safetensors` at the end."""

    def __init__(self, data: Path | None, folder: Path, recipe: Recipe, device: torch.device) -> None:
        self.recipe, self.step, self.seconds = recipe, 0, 0.0
        self._checkpoint, self.result = folder / "checkpoint.safetensors", folder / f"{METHOD}.safetensors"
        if self.result.exists():
            raise InputError(f"{self.result} exists: train into another folder")
        torch.manual_seed(recipe.seed)
        self._network = UpdateNetwork().to(device)
        self._optimiser = Optimiser(self._network)
        if self._checkpoint.exists():
            self._resume()
        self._bank = Bank(data, recipe.abdomens, device)
        self._protocols = [
            Protocol(max(1, round(recipe.slices * 128**2 / math.prod(shape))), shape, coils, spokes, device)
            for shape, coils, spokes, _ in PROTOCOLS
        ]
        self._flags = torch.tensor([0.0, 1.0], device=device)
        self._learn = Replayed(self._gradients)
        folder.mkdir(parents=True, exist_ok=True)

    def run(self, most_seconds: float) -> Iterator[Losses]:
        """Train to the end, or until time is up. Now and then it yields the mean losses since it last did."""
        torch.manual_seed(self.recipe.seed + self.step + 1)
        dice = random.Random(self.recipe.seed + self.step)
        streams = [self._lessons(dice) for _ in range(EPISODES_AT_ONCE)]
        began = saved = time.monotonic()
        earlier, recent = self.seconds, []
        try:
            while self.step < self.recipe.steps and time.monotonic() - began < most_seconds:
                gradients, losses = next(streams[self.step % len(streams)])
                self._optimiser.step(gradients, self.step / self.recipe.steps)
                self.step, self.seconds = self.step + 1, earlier + time.monotonic() - began
                recent.append(losses)
                if self.step % REPORT_EVERY == 0 or self.step == self.recipe.steps:
                    yield Losses(*torch.stack(recent).mean(0).cpu())
                    recent.clear()
                if time.monotonic() - saved > CHECKPOINT_EVERY_S:
                    self._save(self._checkpoint, self._optimiser.state())
                    saved = time.monotonic()
        finally:
            self._save(self._checkpoint, self._optimiser.state())
        if self.step >= self.recipe.steps:
            self._save(self.result, {})

    def _lessons(self, dice: random.Random) -> Iterator[tuple[list[Tensor], Tensor]]:
        """One episode after another, a few passes at a time."""
        while True:
            (protocol,) = dice.choices(self._protocols, [often for *_, often in PROTOCOLS])
            ((steps, _, shares),) = dice.choices(LENGTHS, [often for _, often, _ in LENGTHS])
            episode = Episode(self._bank, protocol, shares)
            passes = self._passes(episode, dice)
            for _ in range(steps):
                lesson = list(islice(passes, PASSES_A_STEP))
                episode.estimate, gradients, losses = self._learn(episode.anatomy, episode.estimate, lesson)
                yield gradients, losses

    def _passes(self, episode: Episode, dice: random.Random) -> Iterator[Pass]:
        """The first frame gets many, as from cold; the rest a few each."""
        count = dice.choice(COLD_PASSES)
        while True:
            frame = episode.next_frame()
            for done in range(count):
                yield Pass(*frame, self._flags[int(done == 0)])
            count = dice.choice(WARM_PASSES)

    def _gradients(
        self, anatomy: Anatomy, estimate: Estimate, lesson: list[Pass]
    ) -> tuple[Estimate, list[Tensor], Tensor]:
        batch, slices, rows, columns = anatomy.shading.shape
        encoding = fastest((batch * slices, rows, columns), anatomy.shading.device, volumetric=False)
        terms = []
        for measured, truth, fresh in lesson:
            estimate = improve(self._network, anatomy, measured, encoding.aim(measured.trajectory), estimate, fresh)
            terms.append(torch.stack(judge(anatomy, truth, estimate)) * (1 - 0.4 * fresh))
        losses = torch.stack(terms).mean(0)
        total = torch.stack([weight * loss for weight, loss in zip(WEIGHTS, losses, strict=True)]).sum()
        gradients = torch.autograd.grad(total, list(self._network.parameters()), materialize_grads=True)
        estimate = tree_map(lambda x: x.detach().nan_to_num(0, 0, 0), estimate)
        return estimate, [gradient.nan_to_num(0, 0, 0) for gradient in gradients], losses.detach()

    def _save(self, path: Path, more: dict[str, Tensor]) -> None:
        notes = {"recipe": str(asdict(self.recipe)), "step": str(self.step), "seconds": f"{self.seconds:.0f}"}
        weights.write(path, METHOD, self._network.state_dict() | more, **notes)

    def _resume(self) -> None:
        tensors, notes = weights.read(self._checkpoint, METHOD)
        if replace(Recipe(**literal_eval(notes["recipe"])), steps=self.recipe.steps) != self.recipe:
            raise InputError(f"{self._checkpoint} was made with {notes['recipe']}: give the same, or another folder")
        weights.load(self._network, METHOD, self._checkpoint)
        self._optimiser.restore(tensors)
        self.step, self.seconds = int(notes["step"]), float(notes["seconds"])
