"""Muon for the inner layers and AdamW for the rest."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ksregnet.training.course import pace

PEAK_RATE, WARM_UP, DECAY_FROM = 1.5e-3, 0.005, 0.25  # the last two are shares of the run
REFINING_RATE = 1e-4  # the peak for trained weights, which the full rate would scatter
OUTER_LAYERS = ("in_plane", "through_plane", "context", "head")


class Optimiser:
    def __init__(self, network: nn.Module, peak_rate: float = PEAK_RATE) -> None:
        self._peak_rate = peak_rate
        inner = [p.ndim > 1 and not name.startswith(OUTER_LAYERS) for name, p in network.named_parameters()]
        self._views = [nn.Parameter(_as_matrix(p.data)) for p in network.parameters()]
        groups = [
            [view for view, flag in zip(self._views, inner, strict=True) if flag == want] for want in (True, False)
        ]
        self.parts: list[torch.optim.Optimizer] = [
            torch.optim.Muon(groups[0], weight_decay=0.03, adjust_lr_fn="match_rms_adamw"),
            torch.optim.AdamW(groups[1], betas=(0.9, 0.99), weight_decay=0.0),
        ]

    def step(self, gradients: Sequence[Tensor], done: float) -> None:
        """`gradients` are in the order of the network's parameters; `done` is the share of the run that is over."""
        for view, gradient in zip(self._views, gradients, strict=True):
            view.grad = _as_matrix(gradient)
        nn.utils.clip_grad_norm_(self._views, 1.0)
        for optimiser, share in zip(self.parts, (1.0, 0.3), strict=True):
            optimiser.param_groups[0]["lr"] = share * self._peak_rate * pace(done, 0.02, WARM_UP, DECAY_FROM)
            optimiser.step()


def _as_matrix(tensor: Tensor) -> Tensor:
    """Muon takes matrices. For a channels-last kernel this is a view, so a step changes the network itself."""
    return tensor.movedim(1, -1).flatten(1) if tensor.ndim == 4 else tensor
