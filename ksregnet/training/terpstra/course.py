"""The course of `spynet`, `dautomap-flow` and `dautomap-spynet`."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ksregnet.training.cines import SubjectCine
from ksregnet.training.course import Lesson, Recipe, descend, gradients_of, pace
from ksregnet.training.terpstra.examples import Examples
from ksregnet.training.terpstra.stages import DautomapStage, SpynetStage, Stage
from ksregnet_core.errors import InputError
from ksregnet_core.methods.terpstra.method import Parts
from ksregnet_core.methods.terpstra.spynet import LEVELS

BATCH = 8
WARM_UP, DECAY_FROM = 0.02, 0.5  # shares of a stage


class TerpstraCourse:
    """A `Course` whose stages get equal shares of the steps. Each leaves the others' weights as they are.

    Given weights to start from, `dautomap-spynet` keeps their dAUTOMAP and trains only SPyNET.
    """

    def __init__(self, recipe: Recipe, cines: Sequence[SubjectCine], device: torch.device) -> None:
        if recipe.volumes:
            raise InputError(f"{recipe.method} has no 3D network: it takes volumes slice by slice, so leave out --3d")
        self.network = parts = Parts(recipe.method).to(device)
        self._recipe, examples = recipe, Examples(recipe, cines, device)
        self._stages: list[Stage] = [SpynetStage(parts, examples, n) for n in range(LEVELS) if "spynet" in parts]
        if "dautomap" in parts and not (recipe.start and self._stages):
            self._stages.insert(0, DautomapStage(parts, examples))
        if recipe.steps < len(self._stages):
            raise InputError(f"{recipe.method} trains in {len(self._stages)} stages: give at least as many steps")
        self._adams = {part: torch.optim.Adam(part.parameters()) for stage in self._stages for part, _ in stage.rates}
        self.optimisers = list(self._adams.values())

    def lesson(self, done: float) -> Lesson:
        stage, share = self._stage(done)
        untouched = not self._adams[stage.rates[0][0]].state
        if untouched and isinstance(stage, SpynetStage) and not self._recipe.start:
            stage.inherit()
        losses = stage.losses(self._recipe.slices or BATCH, share)
        return Lesson(gradients_of(torch.stack(list(losses.values())).sum(), self.network), losses)

    def update(self, gradients: Sequence[Tensor], done: float) -> None:
        stage, share = self._stage(done)
        of = dict(zip(self.network.parameters(), gradients, strict=True))
        now = pace(share, 0.1, WARM_UP, DECAY_FROM)
        for part, rate in stage.rates:
            descend(self._adams[part], part.parameters(), [of[each] for each in part.parameters()], rate * now)

    def _stage(self, done: float) -> tuple[Stage, float]:
        """The one that is running, and how much of it is over."""
        index, share = divmod(done * len(self._stages) + 1e-9, 1)
        return self._stages[int(index)], share
