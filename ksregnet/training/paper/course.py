"""Train KS-RegNet or an ablation of it on spokes that are simulated from cines."""

from functools import cache, partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ksregnet.training.cines import SubjectCine
from ksregnet.training.course import Lesson, Recipe, new_rng
from ksregnet.training.paper.learner import BATCH, PaperLearner
from ksregnet.training.paper.pairs import Pairs
from ksregnet_core.encoding.trajectories import GOLDEN_ANGLE, planar, readout
from ksregnet_core.errors import InputError
from ksregnet_core.methods.gridding import Gridding
from ksregnet_core.methods.paper.method import aim_with_pipe, views_of
from ksregnet_core.methods.paper.network import Views

SPOKES = (5, 9, 13)  # unless the recipe says
MATRICES = (160, 192, 224, 256)  # a batch's field of view is resampled to one of these
MOST_SLICES, READOUT_OVERSAMPLING = 32, (1, 2)
RIM = 12  # pixels over which a window fades out


class PaperCourse(PaperLearner):
    """A `Course`. With a `window` in the recipe, the network and the losses see only so much of each image."""

    def __init__(self, recipe: Recipe, cines: list[SubjectCine], device: torch.device) -> None:
        cines = [cine for cine in cines if len(cine.images) > 1 and cine.images.shape[1] > recipe.volumes]
        if not cines:
            kind = "several phases and several slices" if recipe.volumes else "several phases"
            raise InputError(f"the {recipe.method} method learns from cines of {kind}: give some, or `phantom`")
        super().__init__(recipe, 3 if recipe.volumes else 2, device)
        self._recipe, self._pairs = recipe, Pairs(cines, recipe.phase_maps, device)
        self._slices = min(MOST_SLICES, max(cine.images.shape[1] for cine in cines)) if recipe.volumes else 1
        self._gridding = cache(partial(self._new_gridding, recipe.slices or BATCH))

    def lesson(self, done: float) -> Lesson:
        rng = new_rng()
        side, spokes = int(rng.choice(MATRICES)), rng.choice(self._recipe.spokes or SPOKES)
        pairs = [self._pairs.draw((self._slices, side, side), rng) for _ in range(self._recipe.slices or BATCH)]
        source, target = torch.stack(pairs, 1)
        angles = rng.uniform(0, 2 * np.pi) + GOLDEN_ANGLE * np.arange(spokes)
        return self._on_spokes(source, target, angles, int(rng.choice(READOUT_OVERSAMPLING)))

    def _on_spokes(self, source: Tensor, target: Tensor, angles: np.ndarray, oversampling: int) -> Lesson:
        """The streaks are always those of the whole field of view."""
        side = source.shape[-1]
        gridding = aim_with_pipe(self._gridding(side, False), self._spokes(angles, side * oversampling))
        kspace = gridding.sample(target.flatten(0, 1))
        views, window = views_of(gridding, source, kspace), torch.ones((), device=self._device)
        if (width := self._recipe.window or side) < side:
            *cut, target = _where_it_moves(torch.stack([*views, target], 1), width).unbind(1)
            views, window = Views(*cut), _window(width, self._device)
            gridding = self._gridding(width, True).aim(self._spokes(angles, width))
            kspace = gridding.sample(target.flatten(0, 1))
        return self.learn_from(views, gridding, kspace, window)

    def _spokes(self, angles: np.ndarray, samples: int) -> Tensor:
        return torch.from_numpy(planar(angles, readout(samples))).to(self._device)

    def _new_gridding(self, batch: int, side: int, faded: bool) -> Gridding:
        """A window is measured as if by one coil that sees nothing else."""
        coil = _window(side, self._device)[None, None] if faded else None
        return Gridding((batch * self._slices, side, side), coil)


def _window(width: int, device: torch.device) -> Tensor:
    index = torch.arange(width, device=device)
    edge = (torch.minimum(index, index.flip(0)) / RIM).clamp(max=1).square()
    return torch.outer(edge, edge)


def _where_it_moves(images: Tensor, width: int) -> Tensor:
    """Windows of (batch, image, z, y, x), most often around where the first image and the last differ most."""
    change = torch.view_as_real(images[:, 0] - images[:, -1]).square().sum((1, 4))
    odds = F.avg_pool2d(change, RIM).square() + 1e-30
    cells = torch.stack(torch.unravel_index(torch.multinomial(odds.flatten(1), 1)[:, 0].cpu(), odds.shape[1:]), 1)
    corners = (cells * RIM - torch.randint(width // 4, 3 * width // 4, cells.shape)).clamp(0, images.shape[-1] - width)
    return torch.stack([one[..., y : y + width, x : x + width] for one, (y, x) in zip(images, corners, strict=True)])
