"""Structures move inside their own box, which costs far less than moving the whole volume."""

import math
from dataclasses import dataclass

import numpy as np
import torch

from ksregnet_core.geometry import Vector
from ksregnet_core.motion import summaries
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
        ends = zip(self.start.tolist(), self.share.shape, shape, strict=True)
        spans = [(start, *(min(max(end, 0), count) for end in (start, start + size))) for start, size, count in ends]
        inside = self.share[tuple(slice(low - start, high - start) for start, low, high in spans)]
        mask[tuple(slice(low, high) for _, low, high in spans)] = inside >= 0.5
        return mask


class Structure:
    def __init__(self, mask: np.ndarray, spacing_mm: Vector) -> None:
        spans = [np.flatnonzero(mask.any(others)) for others in ((1, 2), (0, 2), (0, 1))]
        self._first, self._last = (np.array([span[end] for span in spans]) for end in (0, -1))
        rim = np.array([len(mask) > 1, 1, 1])  # of empty voxels, so that all beyond is outside
        block = np.pad(mask[tuple(map(slice, self._first, self._last + 1))], rim[:, None]).astype(np.float32, order="C")
        self._block, self._box = torch.from_numpy(block), Box.around(block.shape, spacing_mm, self._first - rim)
        self._spacing_mm = np.array(spacing_mm, float)
        self._centre_mm = (summaries.centre(block) + self._first - rim) * spacing_mm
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
        centre_mm = (summaries.centre(share) + start) * self._spacing_mm
        if math.isnan(centre_mm[0]):  # squeezed in between the voxels
            centre_mm = deformation.move_points([self._centre_mm])[0]
        return MovedStructure(share, start, centre_mm)

    def mean_around(self, centre_mm: np.ndarray, maps: np.ndarray, box: Box) -> np.ndarray:
        """The means of coarse (channel, z, y, x) maps over `box`, in a Gaussian window on the structure and its rim."""
        middle, sigmas = centre_mm - box.corner_mm, self._extent_mm / 4 + RIM_MM
        return summaries.windowed_means(maps, middle / box.size_mm, sigmas / box.size_mm)
