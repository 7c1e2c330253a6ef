"""Structures move inside their own box, which costs far less than moving the whole volume."""

from dataclasses import dataclass

import numpy as np
import torch

from ksregnet_core.geometry import Vector
from ksregnet_core.metrics import centre_mm
from ksregnet_core.motion.deformation import Deformation
from ksregnet_core.motion.warping import Box, Grid

RIM_MM = 4.0


@dataclass(frozen=True)
class MovedStructure:
    share: np.ndarray  # of each voxel that is inside, in a box that may reach out of the volume
    start: np.ndarray  # the index of the box's first voxel
    centre_mm: np.ndarray

    def mask(self, shape: tuple[int, ...]) -> np.ndarray:
        mask = np.zeros(shape, bool)
        low, high = np.clip([self.start, self.start + self.share.shape], 0, shape)
        mask[tuple(map(slice, low, high))] = self.share[tuple(map(slice, low - self.start, high - self.start))] >= 0.5
        return mask


class Structure:
    def __init__(self, mask: np.ndarray, spacing_mm: Vector) -> None:
        spans = [np.flatnonzero(mask.any(others)) for others in ((1, 2), (0, 2), (0, 1))]
        self._first, self._last = (np.array([span[end] for span in spans]) for end in (0, -1))
        rim = np.array([len(mask) > 1, 1, 1])  # of empty voxels, so that all beyond is outside
        block = np.pad(mask[tuple(map(slice, self._first, self._last + 1))], rim[:, None]).astype(np.float32)
        self._block, self._box = torch.from_numpy(block), Box.around(block.shape, spacing_mm, self._first - rim)
        self._spacing_mm, self._centre_mm = spacing_mm, centre_mm(mask, spacing_mm)
        self._extent_mm = (self._last - self._first + 1) * spacing_mm
        reach = np.round(RIM_MM / np.array(spacing_mm)).astype(int)
        self.surroundings = tuple(map(slice, np.maximum(self._first - reach, 0), self._last + reach + 1))
        self.width_mm = float(self._extent_mm[1:].min())

    def move(self, deformation: Deformation) -> MovedStructure:
        # A voxel at r is inside if r + field(r) is, so the field's extremes say how far to look.
        least, most = deformation.range_mm / self._spacing_mm
        start = np.floor(self._first - most).astype(int)
        shape = tuple((np.ceil(self._last - least).astype(int) + 1 - start).tolist())
        self._block = self._block.to(deformation.field.device)
        share = deformation.pull(self._block, self._box, Grid.of(shape, self._spacing_mm, start))
        if not share.any():  # squeezed in between the voxels
            return MovedStructure(share, start, deformation.move_points([self._centre_mm])[0])
        return MovedStructure(share, start, centre_mm(share, self._spacing_mm) + start * self._spacing_mm)

    def mean_around(self, centre_mm: np.ndarray, maps: np.ndarray, box: Box) -> np.ndarray:
        """The means of coarse (channel, z, y, x) maps over `box`, in a Gaussian window on the structure and its rim."""
        sigmas = self._extent_mm / 4 + RIM_MM
        for axis in (2, 1, 0):
            count = maps.shape[-1]
            offsets = box.corner_mm[axis] + (np.arange(count) + 0.5) * box.size_mm[axis] / count - centre_mm[axis]
            exponents = (offsets / sigmas[axis]) ** 2 / 2
            window = np.exp(-np.minimum(exponents - exponents.min(), 30), dtype=np.float32)
            maps = maps @ (window / window.sum())
        return maps
