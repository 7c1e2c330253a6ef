"""What is trained, one after another: dAUTOMAP, and each level of SPyNET. Both learn from crops, which cost less."""

from collections import deque
from collections.abc import Sequence
from functools import partial
from typing import Protocol, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ksregnet.training.terpstra.examples import Examples
from ksregnet_core.methods.terpstra.dautomap import Dautomap
from ksregnet_core.methods.terpstra.method import Parts, run
from ksregnet_core.methods.terpstra.spynet import Spynet, shrink
from ksregnet_core.motion.filters import blur

CROP = 40
DAUTOMAP_RATE, SPYNET_RATE = 1e-3, 5e-4
TRANSFORM_RATE = 1e-5  # they start as the Fourier transform, which the paper's rate would wipe out
HFEN_FROM, HFEN_WEIGHT, HFEN_SIGMA = 1 / 6, 0.01, 1.5  # the paper adds it after 50 of 300 epochs
CROPS_A_PAIR = 4  # for dAUTOMAP
CROPS_A_NEW_PAIR = (4, 8, 12, 16)  # for each level of SPyNET: pairs cost more, the more levels must run on them first
POOL = 128  # pairs


class Stage(Protocol):
    @property
    def rates(self) -> Sequence[tuple[nn.Module, float]]:
        """The modules that it trains, and the learning rate of each."""

    def losses(self, batch: int, done: float) -> dict[str, Tensor]:
        """Of `batch` crops, when that share of the stage is over. Their sum is minimised."""


class DautomapStage:
    def __init__(self, parts: Parts, examples: Examples) -> None:
        self._network, self._examples = cast(Dautomap, parts["dautomap"]), examples
        self.rates = [(self._network.transforms, TRANSFORM_RATE), (self._network.refine, DAUTOMAP_RATE)]

    def losses(self, batch: int, done: float) -> dict[str, Tensor]:
        drawn = [self._examples.draw(flows=False) for _ in range(-(-batch // CROPS_A_PAIR))]
        gridded, full = torch.cat([each.gridded for each in drawn]), torch.cat([each.full for each in drawn])
        images = torch.cat([run(self._network.transformed, gridded), full[:, None]], 1).unbind()
        crops = torch.stack([_crop(images[n % len(images)], full[n % len(images)] + 0.05) for n in range(batch)])
        error = run(self._network.refine, crops[:, :2]) - crops[:, 2:]
        losses = {"squared": error.square().mean()}
        if done >= HFEN_FROM:
            losses["edges"] = HFEN_WEIGHT * _edges(error).norm() / (_edges(crops[:, 2:]).norm() + 1e-3)
        return losses


class SpynetStage:
    """Crops come from a pool of recent pairs, more of them where the coarser levels are still wrong."""

    def __init__(self, parts: Parts, examples: Examples, level: int) -> None:
        self._parts, self._network, self._examples, self.level = parts, cast(Spynet, parts["spynet"]), examples, level
        self.rates = [(self._network[level], SPYNET_RATE)]
        self._pool: deque[tuple[Tensor, Tensor]] = deque(maxlen=POOL)
        self._due = 0.0

    def inherit(self) -> None:
        """Start from what the coarser level has learned to see, as Ranjan and Black do."""
        if self.level:
            finer, coarser = (cast(nn.ModuleList, self._network[n].layers)[:-1] for n in (self.level, self.level - 1))
            finer.load_state_dict(coarser.state_dict())

    def losses(self, batch: int, done: float) -> dict[str, Tensor]:
        self._due += batch / CROPS_A_NEW_PAIR[self.level] / len(self._parts)  # dAUTOMAP makes a pair dearer still
        while self._due > 0:
            self._pool.append(self._prepared())
            self._due -= 1
        crops = torch.stack([_crop(*self._pool[n]) for n in torch.randint(len(self._pool), (batch,)).tolist()])
        error = run(self._network[self.level], crops[:, :4]) - crops[:, 4:]
        return {"end-point": error.norm(dim=1).mean() * shrink(self.level)}

    @torch.no_grad()
    def _prepared(self) -> tuple[Tensor, Tensor]:
        """The level's four inputs with the two components of the flow that it should give; and the odds for `_crop`."""
        gridded, full, flow = self._examples.draw()
        reference, frame = self._parts.reconstruct(gridded).split(1)
        inputs = run(partial(self._network.inputs, level=self.level), reference, frame)[0]
        flow, tissue = (F.avg_pool2d(x, shrink(self.level)) for x in (flow / shrink(self.level), full[1:]))
        return torch.cat([inputs, flow]), (flow - inputs[2:]).square().sum(0) * tissue[0] + 1e-5


def _crop(image: Tensor, odds: Tensor) -> Tensor:
    """A square of a (channel, y, x) image, about a pixel that is drawn by its odds."""
    middle = divmod(int(torch.searchsorted(total := odds.flatten().cumsum(0), total[-1] * torch.rand(()))), len(odds))
    top, left = (max(0, min(index - CROP // 2, len(odds) - CROP)) for index in middle)
    return image[:, top : top + CROP, left : left + CROP]


def _edges(images: Tensor) -> Tensor:
    """The Laplacian of a Gaussian, for the high-frequency error norm."""
    smooth = blur(images, HFEN_SIGMA)
    return smooth.diff(2, -1)[..., 1:-1, :] + smooth.diff(2, -2)[..., 1:-1]
