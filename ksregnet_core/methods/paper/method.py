"""The paper's chain for one prior. It works at full size and starts every frame from nothing."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ksregnet_core import weights
from ksregnet_core.encoding.pipe import pipe_weights
from ksregnet_core.encoding.torch_backends import KbNufft
from ksregnet_core.geometry import Vector
from ksregnet_core.methods.gridding import Gridding
from ksregnet_core.methods.interface import Fit
from ksregnet_core.methods.paper.network import PaperNetwork, Views, peak
from ksregnet_core.motion.deformation import Deformation
from ksregnet_core.motion.fields import components, voxel_size
from ksregnet_core.motion.warping import Grid

SQUARINGS = 7


def aim_with_pipe(gridding: Gridding, trajectory: Tensor) -> Gridding:
    """Aim it with the paper's density weights."""
    return gridding.aim(trajectory, torch.from_numpy(pipe_weights(trajectory.cpu().numpy(), gridding.shape)))


def views_of(gridding: Gridding, prior: Tensor, kspace: Tensor) -> Views:
    """What the network sees of a complex (batch, z, y, x) prior and a frame. The batch lies along `gridding`'s z."""
    frame, undersampled = gridding.grid(kspace), gridding.undersample(prior.flatten(0, 1))
    return Views(prior, frame.reshape(prior.shape), undersampled.reshape(prior.shape))


class Paper:
    """A `Method`. `name` is one of `network.VARIANTS`."""

    def __init__(
        self,
        prior: Tensor,
        spacing_mm: Vector,
        coil_maps: Tensor | None,
        weights_file: Path | str | None,
        name: str = "paper",
    ) -> None:
        shape = (prior.shape[0], prior.shape[1], prior.shape[2])
        self._network = PaperNetwork(components(shape), name).eval()
        weights.load(self._network, name, weights_file, volumes=shape[0] > 1)
        self._network.to(prior.device)
        self._peak = float(peak(prior))
        self._prior, self._grid = prior / self._peak, Grid.of(shape, spacing_mm)
        self._gridding = Gridding(shape, coil_maps, KbNufft(shape, prior.device))

    def fit(self, kspace: np.ndarray, trajectory: np.ndarray, start: None, due_s: float = np.inf) -> Fit:
        measured, points = (torch.from_numpy(x).to(self._prior.device) for x in (kspace / self._peak, trajectory))
        gridding = aim_with_pipe(self._gridding, points)
        velocity = self._network(views_of(gridding, self._prior[None], measured))
        deformation = Deformation.of(
            velocity * voxel_size(self._grid.shape, velocity.device), SQUARINGS, self._grid.box
        )
        return Fit(deformation, gridding.misfit(self._prior, self._grid, deformation, measured))
