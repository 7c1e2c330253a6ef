"""The paper's chain for one prior. It works at full size and starts every frame from nothing."""

from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ksregnet_core import weights
from ksregnet_core.encoding.density import radial_weights
from ksregnet_core.encoding.torch_backends import KbNufft
from ksregnet_core.geometry import Vector
from ksregnet_core.methods.interface import Fit
from ksregnet_core.methods.paper.network import COARSEST, PaperNetwork
from ksregnet_core.motion.deformation import Deformation
from ksregnet_core.motion.fields import components, voxel_size
from ksregnet_core.motion.warping import Box, warp

SQUARINGS = 7


class Paper:
    """A `Method`. Closed-form density weights stand in for Pipe's iteration, which would cost more than the rest."""

    def __init__(
        self, prior: Tensor, spacing_mm: Vector, coil_maps: Tensor | None, weights_file: Path | str | None
    ) -> None:
        shape = (prior.shape[0], prior.shape[1], prior.shape[2])
        self._axes = components(shape)
        self._network = PaperNetwork(self._axes).eval()
        weights.load(self._network, "paper", weights_file)
        self._network.to(prior.device)
        self._peak = float(prior.abs().max())
        self._prior, self._encoding = prior / self._peak, KbNufft(shape, prior.device)
        self._maps = torch.ones_like(prior)[:, None] if coil_maps is None else coil_maps
        extra = [-count % COARSEST if count > 1 else 0 for count in shape]
        self._padding = (0, extra[2], 0, extra[1], 0, extra[0])
        self._padded = tuple(np.add(shape, extra).tolist())
        self._box = Box.around(self._padded, spacing_mm)

    def fit(self, kspace: np.ndarray, trajectory: np.ndarray, start: None) -> Fit:
        arrays = kspace / self._peak, trajectory, radial_weights(trajectory)[..., None, :, :]
        measured, points, density = (torch.from_numpy(array).to(self._prior.device) for array in arrays)
        encoding = self._encoding.aim(points)

        def sampled(image: Tensor) -> Tensor:
            return encoding.forward(image[:, None] * self._maps)

        def gridded(spokes: Tensor) -> Tensor:
            return (encoding.adjoint(spokes * density) * self._maps.conj()).sum(1)

        images = (self._prior, gridded(measured), gridded(sampled(self._prior)))
        inputs = F.pad(torch.stack([part for image in images for part in (image.real, image.imag)]), self._padding)[
            None
        ]
        velocity = self._network(inputs.squeeze(2)).view(1, self._axes, *self._padded)
        deformation = Deformation.of(velocity * voxel_size(self._padded, velocity.device), SQUARINGS, self._box)

        slices, rows, columns = self._prior.shape
        warped = warp(inputs[:, :2], deformation.field, self._padded)[0, :, :slices, :rows, :columns]
        expected = sampled(torch.complex(*warped))
        left, explained = ((x.abs().square() * density).sum() for x in (measured - expected, expected))
        return Fit(deformation, float((left / explained).sqrt()))
