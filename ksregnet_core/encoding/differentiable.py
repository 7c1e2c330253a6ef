"""Gradients through any `Encoding`: it is linear, so each direction's gradient is the other direction."""

from typing import Any, Self

import torch
from torch import Tensor

from ksregnet_core.encoding.operator import Encoding


class Differentiable:
    """An `Encoding` with gradients for images and k-space. It may be aimed elsewhere before the backward pass."""

    def __init__(self, encoding: Encoding[Tensor]) -> None:
        self._encoding = encoding

    def aim(self, trajectory: Tensor) -> Self:
        self._trajectory = trajectory
        return self

    def forward(self, images: Tensor) -> Tensor:
        return _Transform.apply(images, self._encoding, self._trajectory, "forward", "adjoint")

    def adjoint(self, kspace: Tensor) -> Tensor:
        return _Transform.apply(kspace, self._encoding, self._trajectory, "adjoint", "forward")


class _Transform(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, data: Tensor, encoding: Encoding[Tensor], trajectory: Tensor, there: str, back: str
    ) -> Tensor:
        ctx.reverse = encoding, trajectory, back, there
        return getattr(encoding.aim(trajectory), there)(data.detach().resolve_conj())

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return _Transform.apply(gradient, *ctx.reverse), None, None, None, None
