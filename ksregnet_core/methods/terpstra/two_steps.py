"""Reconstruct, then register: the chain that Terpstra's methods and Elastix share. Every frame starts from nothing."""

import math
from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ksregnet_core.geometry import Vector
from ksregnet_core.methods.gridding import Gridding
from ksregnet_core.methods.interface import Fit
from ksregnet_core.methods.terpstra.canvas import Canvas, white_level
from ksregnet_core.motion.deformation import Deformation
from ksregnet_core.motion.fields import components, voxel_size
from ksregnet_core.motion.warping import Grid

Reconstruction = Callable[[Tensor], Tensor]  # from the NUFFT's complex (slice, y, x) image to a magnitude
Estimator = Callable[[Tensor, Tensor], Tensor]  # as `flow.optical_flow`


class TwoSteps:
    """A `Method`. The reference is the prior as the frame's own spokes show it, unless `full_prior` is set."""

    def __init__(
        self,
        prior: Tensor,
        spacing_mm: Vector,
        coil_maps: Tensor | None,
        reconstruct: Reconstruction,
        estimate: Estimator,
        full_prior: bool = False,
    ) -> None:
        shape = (prior.shape[0], prior.shape[1], prior.shape[2])
        self._prior, self._grid = prior / white_level(prior.abs()), Grid.of(shape, spacing_mm)
        self._canvas, self._gridding = Canvas(shape, spacing_mm), Gridding(shape, coil_maps)
        self._reconstruct, self._estimate, self._full_prior = reconstruct, estimate, full_prior

    def fit(self, kspace: np.ndarray, trajectory: np.ndarray, start: None, due_s: float = np.inf) -> Fit:
        measured, points = (torch.from_numpy(array).to(self._prior.device) for array in (kspace, trajectory))
        gridding = self._gridding.aim(points)
        at_rest = gridding.sample(self._prior)
        measured = _with_gain_of(at_rest, measured)
        if not measured.isfinite().all():
            return Fit(Deformation.none(self._grid, measured.device), math.inf)

        images = self._prior if self._full_prior else gridding.grid(at_rest), gridding.grid(measured)
        voxels = self._estimate(*(self._reconstruct(self._canvas.place(image)) for image in images))
        shape = (len(voxels), *voxels.shape[2:])
        field = F.pad(voxels.movedim(1, 0), (0, 0) * 3 + (components(shape) - voxels.shape[1], 0))  # 0 through slices
        deformation = Deformation.displacing(field[None] * voxel_size(shape, field.device), self._canvas.box)
        return Fit(deformation, gridding.misfit(self._prior, self._grid, deformation, measured))


def _with_gain_of(expected: Tensor, measured: Tensor) -> Tensor:
    """The spokes at the size and phase of those expected. Motion changes neither much; a receiver may change both."""
    measured = measured / measured.abs().max()
    return measured * (expected.norm() / measured.norm() * torch.vdot(measured.flatten(), expected.flatten()).sgn())
