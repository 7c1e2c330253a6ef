"""The grid that the method works on, whatever the scan's matrix, and how images get onto it."""

import math

import numpy as np
import torch
from torch import Tensor

from ksregnet_core.geometry import Shape, Vector
from ksregnet_core.methods.iterated.formulas import taper
from ksregnet_core.methods.iterated.network import COARSEST
from ksregnet_core.motion.filters import interpolation
from ksregnet_core.motion.warping import Box, Grid

PIXEL_MM, SLAB_MM = 2.7, 6.0
FINEST_MM, SLICE_PIXELS = 2.2, 128**2  # a single small slice gets finer pixels, for the time that a usual one takes
FEWEST_PIXELS, MOST_PIXELS = 64, 256  # along the longer side
KERNEL_REACH = 8  # working pixels


def band_limiting(count: int, spacing: float, at: Tensor) -> tuple[Tensor, Tensor]:
    """The matrix that filters `count` samples by `taper` and reads them at `at`, with the end samples continued.

    Also the share of each reading that the samples themselves cover. Lengths are in working pixels from sample 0.
    """
    first = math.floor((min(float(at.min()), 0) - KERNEL_REACH) / spacing)
    last = math.ceil((max(float(at.max()), count * spacing) + KERNEL_REACH) / spacing)
    index = torch.arange(first, last + 1)
    steps = 2 * (last - first) + 1  # so that the kernel does not repeat within the range
    k = (torch.arange(steps, dtype=torch.float64) + 0.5) / steps * min(0.5, 0.5 / spacing)
    reading, sampled = (torch.exp(2j * torch.pi * torch.outer(x.double(), k)) for x in (at, index * spacing))
    kernel = ((reading * taper(k)) @ sampled.conj().T).real
    kernel = (kernel / kernel.sum(1, keepdim=True)).float()
    matrix = torch.zeros(len(at), count).index_add_(1, index.clamp(0, count - 1), kernel)
    return matrix, kernel[:, -first : count - first].sum(1).clamp(min=0)


class WorkingGrid:
    """Square pixels of about 2.2 to 2.7 mm around the prior's voxel n // 2, on the prior's own slices."""

    def __init__(self, shape: Shape, spacing_mm: Vector) -> None:
        extent = np.multiply(shape, spacing_mm)
        longest = extent[1:].max()
        affordable = math.sqrt(extent[1] * extent[2] / SLICE_PIXELS) if shape[0] == 1 else PIXEL_MM
        wanted = min(PIXEL_MM, max(affordable, FINEST_MM, min(spacing_mm[1:])))
        self.pixel_mm = longest / np.clip(round(longest / wanted / COARSEST) * COARSEST, FEWEST_PIXELS, MOST_PIXELS)
        rows, columns = (max(2, math.ceil(side / self.pixel_mm / COARSEST - 1e-6)) * COARSEST for side in extent[1:])
        self.shape = (shape[0], rows, columns)
        self.slabs = min(shape[0], max(2, round(shape[0] / max(1, round(SLAB_MM / spacing_mm[0])))))

        working = np.array([spacing_mm[0], self.pixel_mm, self.pixel_mm])
        corner = np.array(shape) // 2 * spacing_mm - (np.array(self.shape) // 2 + 0.5) * working
        self.box = Box(corner, working * self.shape)
        self._prior = Grid.of(shape, spacing_mm)
        self.zoom = working / spacing_mm  # (z, y, x): prior voxels in a working voxel

    def table(self, prior: Tensor) -> Tensor:
        """A complex (z, y, x) image, band-limited, at twice the working resolution."""
        return _in_plane(prior, [matrix for _, matrix, _ in self._readings(2)])

    def maps(self, coil_maps: Tensor) -> Tensor:
        """Smooth (z, coil, y, x) maps on the working grid, fading out where the prior's field of view ends."""
        matrices = [interpolation(at, matrix.shape[1]) * covered[:, None] for at, matrix, covered in self._readings(1)]
        return _in_plane(coil_maps, matrices)

    def _readings(self, fineness: int) -> list[tuple[Tensor, Tensor, Tensor]]:
        """For y and x: where the pixels lie among the prior's, and what `band_limiting` gives for them."""
        slices, rows, columns = self.shape
        indices = Grid((slices, fineness * rows, fineness * columns), self.box).indices_in(self._prior)
        lines = list(zip(indices, self._prior.shape, self.zoom.tolist(), strict=True))[1:]
        return [(at, *band_limiting(count, 1 / zoom, at / zoom)) for at, count, zoom in lines]


def _in_plane(volume: Tensor, matrices: list[Tensor]) -> Tensor:
    """Real matrices along y and x of a complex (z, ..., y, x) volume, at half the cost of complex ones."""
    y, x = (matrix.to(volume.device) for matrix in matrices)

    def down_and_turned(matrix: Tensor, image: Tensor) -> Tensor:
        return (matrix @ image.contiguous().view(torch.float32)).view(torch.complex64).mT

    return torch.stack([down_and_turned(x, down_and_turned(y, image)) for image in volume])
