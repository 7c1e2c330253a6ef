"""The propagation stage: the prior and its structures, carried into a frame."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
import torch
from numpy.typing import ArrayLike

from ksregnet_core.checks import checked_image, checked_mask, checked_spacing
from ksregnet_core.motion.contours import MovedStructure, Structure
from ksregnet_core.motion.warping import Box, Grid
from ksregnet_core.registration import Motion


class Propagation:
    """The arguments are those of `Tracker`."""

    def __init__(
        self, prior: np.ndarray, spacing_mm: Sequence[float], structures: Mapping[str, np.ndarray] | None = None
    ) -> None:
        magnitude, spacing = np.abs(checked_image(prior)), checked_spacing(spacing_mm)
        self.grid = Grid(magnitude.shape, Box.around(magnitude.shape, spacing))
        self.magnitude = torch.from_numpy(magnitude.astype(np.float32, order="C"))
        self.structures = {
            name: Structure(checked_mask(name, mask, magnitude.shape), spacing)
            for name, mask in (structures or {}).items()
        }

    def step(self, motion: Motion) -> "Frame":
        self.magnitude = self.magnitude.to(motion.deformation.field.device)
        return Frame(self, motion)


class Frame:
    """One frame's results, on the prior's grid. Each is computed when first read: positions need no image."""

    def __init__(self, stage: Propagation, motion: Motion) -> None:
        self._stage, self._deformation = stage, motion.deformation
        self.confidence, self.trusted, self.reason = motion.confidence, motion.trusted, motion.reason

    @cached_property
    def centres_mm(self) -> dict[str, np.ndarray]:
        """Centres of mass, any part that left the volume included: (z, y, x) mm from the first voxel's centre."""
        return {name: moved.centre_mm for name, moved in self._moved.items()}

    @cached_property
    def masks(self) -> dict[str, np.ndarray]:
        return {name: moved.mask(self._stage.grid.shape) for name, moved in self._moved.items()}

    @cached_property
    @torch.inference_mode()
    def image(self) -> np.ndarray:
        """The magnitude of the deformed prior."""
        return self._deformation.pull(self._stage.magnitude, self._stage.grid.box, self._stage.grid)

    @cached_property
    @torch.inference_mode()
    def field_mm(self) -> np.ndarray:
        """(3, z, y, x), such that frame(r) = prior(r + field(r))."""
        return self._deformation.field_mm(self._stage.grid)

    @torch.inference_mode()
    def move_points(self, points_mm: ArrayLike) -> np.ndarray:
        """Where (n, [z, y, x]) points of the prior are now, in mm from the first voxel's centre."""
        return self._deformation.move_points(points_mm)

    @cached_property
    @torch.inference_mode()
    def _moved(self) -> dict[str, MovedStructure]:
        return {name: structure.move(self._deformation) for name, structure in self._stage.structures.items()}
