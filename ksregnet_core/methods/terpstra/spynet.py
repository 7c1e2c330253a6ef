"""SPyNET (Ranjan and Black 2017) as Terpstra et al. changed it: grey images, four levels and no warping."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

LEVELS = 4
CHANNELS, KERNEL = (4, 32, 64, 32, 16, 2), 7
GREY, USUAL_CHANGE, USUAL_FLOW_PX = 0.3, 0.2, 5.0  # inputs of about unit size are learned from far sooner


class Level(nn.Module):
    """From (batch, [reference, frame, the coarser flow's y, x], y, x) to a better flow, in this level's pixels."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Conv2d(a, b, KERNEL, padding="same") for a, b in pairwise(CHANNELS))
        for layer in self.layers[:-1]:
            nn.init.kaiming_uniform_(layer.get_parameter("weight"), nonlinearity="relu")
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, inputs: Tensor) -> Tensor:
        reference, frame, flow = inputs.split([1, 1, 2], 1)
        x = torch.cat([reference + frame - 2 * GREY, (frame - reference) / USUAL_CHANGE, flow / USUAL_FLOW_PX], 1)
        x = x.contiguous(memory_format=torch.channels_last)
        for layer in self.layers[:-1]:
            x = layer(x).relu_()
        return flow + self.layers[-1](x)


class Spynet(nn.ModuleList):
    """The levels, from the coarsest."""

    def __init__(self) -> None:
        super().__init__(Level() for _ in range(LEVELS))

    def forward(self, reference: Tensor, frame: Tensor) -> Tensor:
        """As `flow.optical_flow`. The images' sides are multiples of 8."""
        return self[-1](self.inputs(reference, frame, LEVELS - 1))

    def inputs(self, reference: Tensor, frame: Tensor, level: int) -> Tensor:
        """What a level is shown, once those below it have run."""
        pair = F.avg_pool2d(torch.stack([reference, frame], 1), shrink(level))
        if level == 0:
            return torch.cat([pair, torch.zeros_like(pair)], 1)
        coarse = self[level - 1](self.inputs(reference, frame, level - 1))
        return torch.cat([pair, 2 * F.interpolate(coarse, scale_factor=2, mode="bilinear")], 1)


def shrink(level: int) -> int:
    """How many times smaller than the images a level is."""
    return 2 ** (LEVELS - 1 - level)
