"""Every training image, held on the device as one tall volume."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ksregnet.training.cines import SubjectCine
from ksregnet.training.iterated.abdomens import abdomen
from ksregnet_core.methods.iterated.model import sharpen
from ksregnet_core.methods.iterated.working_grid import PIXEL_MM, band_limiting
from ksregnet_core.motion.fields import centres
from ksregnet_core.motion.filters import along_axes
from ksregnet_core.motion.warping import sample

SIDE, BANK_PIXEL_MM = 256, PIXEL_MM / 2
ABDOMEN, PAIR, CINE = range(3)


class Series(NamedTuple):
    """Rows of the bank: slice z of phase p is row `start + p × depth + z`. Each is a tensor with an entry a series."""

    start: Tensor
    depth: Tensor
    phases: Tensor
    kind: Tensor


class Bank:
    """Two channels: the band-limited image, and a region (a contour, or an abdomen's cavity)."""

    def __init__(self, cines: Sequence[SubjectCine], abdomens: int, device: torch.device) -> None:
        series = [_series(cine, device) for cine in cines]
        square = (BANK_PIXEL_MM, BANK_PIXEL_MM)
        series += [(ABDOMEN, abdomen(SIDE, BANK_PIXEL_MM, device)[:, None], square) for _ in range(abdomens)]
        self.volume = torch.cat([_filtered(images, pixel_mm).flatten(1, 2) for _, images, pixel_mm in series], 1)[None]
        kind, phases, depth = torch.tensor([(kind, *images.shape[1:3]) for kind, images, _ in series], device=device).T
        self.series = Series((phases * depth).cumsum(0) - phases * depth, depth, phases, kind)
        self.device = device

    def draw(self, count: int, shares: tuple[float, float, float]) -> Series:
        """Series at random, each kind as often as its share says, as (count, 1, 1, 1) tensors."""
        kinds = [self.series.kind == kind for kind in (ABDOMEN, PAIR, CINE)]
        odds = sum(share * chosen / chosen.sum().clamp(min=1) for share, chosen in zip(shares, kinds, strict=True))
        race = torch.empty(count, len(self.series.kind), device=self.device).exponential_()
        picked = (odds / race).argmax(1)
        return Series(*(column[picked].view(-1, 1, 1, 1) for column in self.series))

    def read(self, series: Series, phase: Tensor, z: Tensor, y: Tensor, x: Tensor) -> Tensor:
        """([image, region], batch, z, y, x). `z` counts a series' slices; `y` and `x` are in box units."""
        row = series.start + phase * series.depth + z.clamp(min=0).minimum(series.depth - 1)
        at = torch.stack(torch.broadcast_tensors((2 * row + 1) / self.volume.shape[2] - 1, y, x))
        return sample(self.volume, at.flatten(1, 2)[None], "zeros")[0].unflatten(1, at.shape[1:3])


def _series(cine: SubjectCine, device: torch.device) -> tuple[int, Tensor, Sequence[float]]:
    """The kind, the ([image, region], phase, z, y, x) tensor and the (y, x) pixel size."""
    images = np.abs(cine.images)
    regions = np.stack([cine.masks[0], cine.masks[1]]) if cine.paired else np.zeros_like(images)
    return PAIR if cine.paired else CINE, torch.from_numpy(np.stack([images, regions])).to(device), cine.spacing_mm[1:]


def _filtered(images: Tensor, pixel_mm: Sequence[float]) -> Tensor:
    """On the bank's grid, as sharp as the working grid allows, with the brightest tissue near 1."""
    matrices = []
    for count, step_mm in zip(images.shape[-2:], pixel_mm, strict=True):
        spacing = step_mm / PIXEL_MM
        matrix, covered = band_limiting(count, spacing, centres(SIDE) * SIDE / 4 + (count - 1) * spacing / 2)
        matrices.append((matrix * covered[:, None]).to(images))
    image, region = along_axes(images, [None, *matrices])
    return torch.stack([sharpen(image[None])[0] / image.max(), region.clamp(0, 1)])
