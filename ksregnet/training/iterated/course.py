"""The default method's course. It follows many simulated scans at once, a few passes a step, as a tracker would."""

import math
import random
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import torch
from torch import Tensor

from ksregnet.training.cines import SubjectCine
from ksregnet.training.course import Lesson, Recipe
from ksregnet.training.iterated.bank import Bank
from ksregnet.training.iterated.episodes import Episode, Protocol, Truth
from ksregnet.training.iterated.losses import WEIGHTS, Losses, judge
from ksregnet.training.iterated.optimiser import PEAK_RATE, REFINING_RATE, Optimiser
from ksregnet.training.iterated.streams import carried_on, in_turn
from ksregnet_core.encoding.torch_backends import fastest
from ksregnet_core.errors import InputError
from ksregnet_core.graphs import Replayed
from ksregnet_core.methods.iterated.model import Anatomy, Measurement
from ksregnet_core.methods.iterated.network import UpdateNetwork
from ksregnet_core.methods.iterated.passes import Estimate, improve

# (z, y, x), coils, most spokes, and how often each is drawn
PROTOCOLS = (
    ((1, 128, 128), 1, 5, 3),
    ((1, 96, 96), 1, 5, 2),
    ((1, 128, 112), 1, 13, 2),
    ((1, 80, 96), 1, 16, 2),
    ((1, 80, 80), 1, 34, 1),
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
SLICES = 6  # unless the recipe says: a batch has as many voxels as this many slices of 128 × 128


class Pass(NamedTuple):
    measured: Measurement
    truth: Truth
    fresh: Tensor


class IteratedCourse:
    """A `Course`. One network serves 2D and 3D, and every spoke count."""

    def __init__(self, recipe: Recipe, cines: list[SubjectCine], device: torch.device) -> None:
        if recipe.spokes or recipe.phase_maps or recipe.volumes:
            raise InputError(
                "the iterated method draws its own spokes, phase and slices: drop --spokes, --phase-maps, --3d"
            )
        self.network = UpdateNetwork().to(device)
        self._optimiser = Optimiser(self.network, REFINING_RATE if recipe.start else PEAK_RATE)
        self.optimisers = self._optimiser.parts
        self._bank, voxels = Bank(cines, recipe.abdomens, device), (recipe.slices or SLICES) * 128**2
        self._protocols = [
            Protocol(max(1, round(voxels / math.prod(shape))), shape, coils, spokes, device)
            for shape, coils, spokes, _ in PROTOCOLS
        ]
        self._flags = torch.tensor([0.0, 1.0], device=device)
        self._learn, self._interleaved = Replayed(self._gradients), in_turn(self._lessons, EPISODES_AT_ONCE, -1)

    def lesson(self, done: float) -> Lesson:
        gradients, losses = next(self._interleaved)
        return Lesson(gradients, Losses(*losses)._asdict())

    def update(self, gradients: Sequence[Tensor], done: float) -> None:
        self._optimiser.step(gradients, done)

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
            estimate = improve(self.network, anatomy, measured, encoding.aim(measured.trajectory), estimate, fresh)
            terms.append(torch.stack(judge(anatomy, truth, estimate)) * (1 - 0.4 * fresh))
        losses = torch.stack(terms).mean(0)
        total = torch.stack([weight * loss for weight, loss in zip(WEIGHTS, losses, strict=True)]).sum()
        gradients = torch.autograd.grad(total, list(self.network.parameters()), materialize_grads=True)
        return carried_on(estimate), [gradient.nan_to_num(0, 0, 0) for gradient in gradients], losses.detach()
