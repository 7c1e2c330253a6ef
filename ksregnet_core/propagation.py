"""The propagation stage: the prior and its structures, carried into a frame."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
import torch
from numpy.typing import ArrayLike

from ksregnet_core.checks import checked_image, checked_masks, checked_points, checked_spacing
from ksregnet_core.encoding.coils import bright_level
from ksregnet_core.motion.contours import MovedStructure, Structure
from ksregnet_core.motion.deformation import Deformation
from ksregnet_core.motion.warping import Grid
from ksregnet_core.registration import Motion
from ksregnet_core.trust import PriorWatch, Surroundings, Verdict, judge_visibility


class Propagation:
    """The arguments are those of `Tracker`."""

    def __init__(
        self, prior: np.ndarray, spacing_mm: Sequence[float], structures: Mapping[str, np.ndarray] | None = None
    ) -> None:
        prior, spacing = checked_image(prior), checked_spacing(spacing_mm)
        magnitude = np.abs(prior)
        self.grid = Grid.of(magnitude.shape, spacing)
        self.magnitude = torch.from_numpy(magnitude.astype(np.float32, order="C"))
        self._watch = PriorWatch()
        masks = checked_masks(structures, magnitude.shape)
        self.structures = {name: Structure(mask, spacing) for name, mask in masks.items()}
        self._surroundings = {name: Surroundings(name, each.width_mm) for name, each in self.structures.items()}
        bright = bright_level(magnitude)
        self._visible = [
            judge_visibility(name, prior[each.surroundings], bright) for name, each in self.structures.items()
        ]

    @torch.inference_mode()
    def step(self, motion: Motion) -> "Frame":
        """A frame that registration trusts is doubted all the same if the surroundings of any structure fit badly."""
        deformation = motion.deformation
        self.magnitude = self.magnitude.to(deformation.field.device)
        moved = {name: structure.move(deformation) for name, structure in self.structures.items()}
        verdicts = [Verdict(motion.confidence, motion.reason), *self._visible]
        if motion.trusted and motion.evidence is not None:
            evidence = motion.evidence.cpu().numpy()
            for name, structure in self.structures.items():
                around = structure.mean_around(moved[name].centre_mm, evidence, deformation.box)
                verdicts.append(self._surroundings[name].judge(around))
        return Frame(self, deformation, moved, self._watch.advise(min(verdicts)))


class Frame:
    """One frame's results, on the prior's grid. Images are made when first read, so positions need not wait."""

    def __init__(
        self, stage: Propagation, deformation: Deformation, moved: dict[str, MovedStructure], verdict: Verdict
    ) -> None:
        self._stage, self._deformation, self._moved = stage, deformation, moved
        self.confidence, self.trusted, self.reason = verdict.confidence, not verdict.reason, verdict.reason
        # Centres of mass, any part that left the volume included: (z, y, x) mm from the first voxel's centre
        self.centres_mm = {name: structure.centre_mm for name, structure in moved.items()}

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
        return self._deformation.move_points(checked_points(points_mm))
