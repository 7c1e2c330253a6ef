"""Structures move inside their own box, which costs far less than moving the whole volume."""

from dataclasses import dataclass

import numpy as np

from ksregnet_core.geometry import Vector
from ksregnet_core.metrics import centre_mm
from ksregnet_core.motion.deformation import Carried, Deformation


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
        box = tuple(slice(span[0], span[-1] + 1) for span in spans)
        self._inside = Carried(mask[box], spacing_mm, [span[0] for span in spans], outside="zeros")
        self._centre_mm = centre_mm(mask, spacing_mm)

    def move(self, deformation: Deformation) -> MovedStructure:
        inside = self._inside
        # A voxel at r is inside if r + field(r) is, so the field's extremes say how far to look.
        least, most = deformation.range_mm / inside.spacing_mm
        start = np.floor(inside.start - most).astype(int)
        stop = np.ceil(inside.start + inside.shape - least).astype(int)
        share = inside.pull(deformation, start, stop - start)
        if not share.any():  # squeezed in between the voxels
            return MovedStructure(share, start, deformation.move_points([self._centre_mm])[0])
        return MovedStructure(share, start, centre_mm(share, inside.spacing_mm) + start * inside.spacing_mm)
