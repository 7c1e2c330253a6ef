"""Random numbers and smooth random fields, made on the device and never read back."""

import math
from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor

from ksregnet_core.motion.filters import along_axes


class Chance:
    """Draws for a batch of (z, y, x) volumes. Single numbers are (batch, 1, 1, 1), so that they broadcast."""

    def __init__(self, batch: int, shape: Sequence[int], device: torch.device, slice_px: float) -> None:
        self.batch, self.shape, self.device, self._slice_px = batch, tuple(shape), device, slice_px

    def uniform(self, low: float = 0, high: float = 1) -> Tensor:
        return torch.empty(self.batch, 1, 1, 1, device=self.device).uniform_(low, high)

    def log_uniform(self, low: float, high: float) -> Tensor:
        return self.uniform(math.log(low), math.log(high)).exp()

    def normal(self, *lead: int) -> Tensor:
        return torch.randn(*lead, self.batch, 1, 1, 1, device=self.device)

    def sometimes(self, probability: float) -> Tensor:
        return self.uniform() < probability

    def smooth(self, sigma: float, *lead: int) -> Tensor:
        """Gaussian noise of unit variance, (*lead, batch, z, y, x), blurred over `sigma` pixels."""
        sigmas = (sigma / self._slice_px, sigma, sigma)
        bases = [_basis(count, width, self.device) for count, width in zip(self.shape, sigmas, strict=True)]
        knots = torch.randn(*lead, self.batch, *(basis.shape[1] for basis in bases), device=self.device)
        return along_axes(knots, [None if self.shape[0] == 1 else bases[0], *bases[1:]])


@lru_cache(maxsize=256)
def _basis(count: int, sigma: float, device: torch.device) -> Tensor:
    step = max(sigma, 1)
    knots = torch.arange(-step, count + step, step, device=device) if count > 1 else torch.zeros(1, device=device)
    reach = (torch.arange(count, device=device)[:, None] - knots).abs() / sigma
    basis = torch.exp(-0.5 * reach**2) * (reach < 5)
    return basis / basis.norm(dim=1, keepdim=True)
