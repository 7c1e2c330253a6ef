"""How KS-RegNet learns from a batch, whether its spokes are simulated or measured."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from ksregnet.training import processes
from ksregnet.training.course import Lesson, Recipe, descend, gradients_of
from ksregnet.training.paper.losses import image_losses, kspace_losses
from ksregnet_core.devices import training_precision
from ksregnet_core.methods.gridding import Gridding
from ksregnet_core.methods.paper.network import PaperNetwork, Views

BATCH = 4  # unless the recipe says
FIRST_RATE, FACTOR, PATIENCE, STEPS_AN_EPOCH = 4e-4, 0.8, 5, 100
LOGGED_TIMES = 1000  # so that four decimals show the losses


class PaperLearner:
    """All of a `Course` but drawing the batch."""

    def __init__(self, recipe: Recipe, axes: int, device: torch.device) -> None:
        self.network, self._device = PaperNetwork(axes, recipe.method, recipe.demodulate).to(device), device
        self.optimisers = [torch.optim.Adam(self.network.parameters(), FIRST_RATE)]
        self._loss = torch.zeros((), device=device)

    def learn_from(self, views: Views, gridding: Gridding, kspace: Tensor, window: Tensor | float = 1.0) -> Lesson:
        """`gridding` is aimed at the frames' `kspace`. `window` weighs the pixels in an image-domain loss."""
        with training_precision(self.network, self._device):
            velocity = self.network(views)
        if self.network.variant.kspace_loss:
            losses = kspace_losses(gridding, views.prior, kspace, velocity)
        else:
            losses = image_losses(views.undersampled_prior, views.undersampled_frame, velocity, window)
        self._loss = losses.total.detach()
        terms = {name: LOGGED_TIMES * loss.detach() for name, loss in {"total": self._loss, **losses._asdict()}.items()}
        return Lesson(gradients_of(losses.total, self.network), terms)

    def update(self, gradients: Sequence[Tensor], done: float) -> None:
        """Adam, whose rate falls by a fifth whenever the loss has not improved for five epochs.

        The schedule's own state is kept among Adam's, so that a checkpoint holds it.
        """
        (adam,), parameters = self.optimisers, list(self.network.parameters())
        state = adam.state[parameters[0]]
        rate, best, stalled, total = state["plateau"].tolist() if state else (FIRST_RATE, math.inf, 0, 0)
        descend(adam, parameters, gradients, rate)
        total += float(processes.averaged([self._loss.nan_to_num(0, 0, 0)])[0])
        if state["step"] % STEPS_AN_EPOCH == 0:
            best, stalled, total = min(best, total), 0 if total < best else stalled + 1, 0
            if stalled > PATIENCE:
                rate, stalled = rate * FACTOR, 0
        state["plateau"] = torch.tensor([rate, best, stalled, total])
