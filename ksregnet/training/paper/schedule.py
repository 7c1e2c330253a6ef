"""The paper's optimiser: Adam, whose rate falls by a fifth whenever the loss has not improved for five epochs."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ksregnet.training import processes
from ksregnet.training.course import descend

FIRST_RATE, FACTOR, PATIENCE, STEPS_AN_EPOCH = 4e-4, 0.8, 5, 100


class PlateauAdam:
    """The schedule's own state is kept among Adam's, so that a checkpoint holds it."""

    def __init__(self, network: nn.Module) -> None:
        self._parameters = list(network.parameters())
        self.adam = torch.optim.Adam(self._parameters, FIRST_RATE, fused=True)

    def step(self, gradients: Sequence[Tensor], loss: Tensor) -> None:
        """`loss` is this process's own, of the batch that gave the gradients."""
        state = self.adam.state[self._parameters[0]]
        rate, best, stalled, total = state["plateau"].tolist() if state else (FIRST_RATE, math.inf, 0, 0)
        descend(self.adam, self._parameters, gradients, rate)
        total += float(processes.averaged([loss.nan_to_num(0, 0, 0)])[0])
        if state["step"] % STEPS_AN_EPOCH == 0:
            best, stalled, total = min(best, total), 0 if total < best else stalled + 1, 0
            if stalled > PATIENCE:
                rate, stalled = rate * FACTOR, 0
        state["plateau"] = torch.tensor([rate, best, stalled, total])
