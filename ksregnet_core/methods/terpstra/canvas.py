"""The grid that these methods work on, whatever the scan's matrix: Terpstra's 224 × 224, on the prior's own slices."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ksregnet_core.motion.filters import along_axes
from ksregnet_core.motion.warping import Box, Grid

SIDE, PIXEL_MM = 224, 1.4
WHITE = 99  # the percentile of the prior that reads as 1


class Canvas:
    """Square pixels about the prior's middle, wide enough to hold all of it. Beyond the prior, images are 0."""

    def __init__(self, shape: tuple[int, ...], spacing_mm: Sequence[float]) -> None:
        thickness, height, width = spacing_mm
        prior = Grid.of(shape, (thickness, height, width))
        self.pixel_mm = max(prior.box.size_mm[1:].max() / SIDE, min(PIXEL_MM, height, width))
        self.spacing_mm = (thickness, self.pixel_mm, self.pixel_mm)
        size_mm = np.multiply((shape[0], SIDE, SIDE), self.spacing_mm)
        self.box = Box(prior.box.corner_mm + (prior.box.size_mm - size_mm) / 2, size_mm)
        _, *lines = zip(Grid((shape[0], SIDE, SIDE), self.box).indices_in(prior), shape, strict=True)
        self._matrices = [_reading(at, count) for at, count in lines]

    def place(self, images: Tensor) -> Tensor:
        """From (..., y, x) on the prior's grid, real or complex, to (..., 224, 224)."""
        return along_axes(images, [None, *(matrix.to(images) for matrix in self._matrices)])


def white_level(magnitude: Tensor) -> float:
    """What to divide an image by. The percentile is taken over what is not empty, however little that is."""
    values = magnitude.cpu().numpy()
    return float(np.percentile(values[values > 1e-3 * values.max()], WHITE))


def _reading(at: Tensor, count: int) -> Tensor:
    """Linear interpolation at evenly spaced indices, widened to an average where they lie more than 1 apart."""
    shares = (1 - (at[:, None] - torch.arange(count)).abs() / (at[1] - at[0]).clamp(min=1)).clamp(min=0)
    inside = (at - (count - 1) / 2).abs() <= count / 2
    return shares / shares.sum(1, keepdim=True).clamp(min=1e-6) * inside[:, None]
