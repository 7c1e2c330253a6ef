"""Passes for tracking with one prior: what every device's have in common, and those on tensors."""

from abc import ABC, abstractmethod

import numpy as np
import torch
from torch import Tensor

from ksregnet_core.encoding.operator import Encoding
from ksregnet_core.encoding.torch_backends import fastest
from ksregnet_core.graphs import Replayed
from ksregnet_core.methods.iterated.formulas import Value
from ksregnet_core.methods.iterated.model import Anatomy, Measurement, unexplained
from ksregnet_core.methods.iterated.network import UpdateNetwork
from ksregnet_core.methods.iterated.passes import Estimate, at_rest, improve
from ksregnet_core.methods.iterated.working_grid import WorkingGrid
from ksregnet_core.motion.filters import blur, resize

PATCH = 4  # field voxels
DETAIL_SIGMA = 2.0  # field voxels: a smooth change of brightness says nothing about position


class Passes(ABC):
    """`network` has been through `layers.prepare`."""

    def __init__(self, network: UpdateNetwork, anatomy: Anatomy, grid: WorkingGrid) -> None:
        self._network, self._anatomy, self._grid = network, anatomy, grid
        self.at_rest = rest = at_rest(anatomy, grid.slabs)
        to_mm = anatomy.shading.new_tensor(grid.box.size_mm[-rest.field.shape[1] :] / 2)[:, None, None, None]
        patches = (grid.slabs, *(count // 2 // PATCH for count in grid.shape[1:]))
        brightness = resize(torch.hypot(*rest.warped[0]) * anatomy.shading[0], patches)
        self._tissue_mm = (brightness * 10).clamp(max=1) * to_mm
        self._encodings = {axes: fastest(grid.shape, anatomy.table.device, axes == 3) for axes in (2, 3)}

    @abstractmethod
    def improve(self, measured: Measurement, before: Estimate, fresh: bool) -> tuple[Estimate, Value]:
        """As `passes.improve`; and the furthest that it moved any patch of tissue, in millimetres."""

    @abstractmethod
    def assess(self, measured: Measurement, estimate: Estimate) -> tuple[np.ndarray, Tensor]:
        """The sizes of what the deformed prior alone leaves of the spokes, of what it explains, and of all.

        Also the evidence, as `trust.Surroundings` reads it.
        """

    def _aimed(self, measured: Measurement) -> Encoding[Tensor]:
        return self._encodings[measured.trajectory.shape[-1]].aim(measured.trajectory)


class TensorPasses(Passes):
    """On a GPU they are replayed as CUDA graphs. 3D encoding goes through TorchKbNufft, which cannot be recorded."""

    def __init__(self, network: UpdateNetwork, anatomy: Anatomy, grid: WorkingGrid) -> None:
        super().__init__(network, anatomy, grid)
        self._flags = anatomy.shading.new_tensor([0.0, 1.0]).unbind()
        self._improved, self._assessed = Replayed(self._improve), Replayed(self._assess)

    def improve(self, measured: Measurement, before: Estimate, fresh: bool) -> tuple[Estimate, Value]:
        run = self._improve if measured.trajectory.shape[-1] == 3 else self._improved
        return run(measured, before, self._flags[fresh])

    def assess(self, measured: Measurement, estimate: Estimate) -> tuple[np.ndarray, Tensor]:
        run = self._assess if measured.trajectory.shape[-1] == 3 else self._assessed
        sizes, evidence = run(measured, estimate)
        return sizes.cpu().numpy(), evidence

    def _improve(self, measured: Measurement, before: Estimate, fresh: Tensor) -> tuple[Estimate, Tensor]:
        estimate = improve(self._network, self._anatomy, measured, self._aimed(measured), before, fresh)
        change = resize(estimate.field[0] - before.field[0], self._tissue_mm.shape[1:]) * self._tissue_mm
        return estimate, (change * change).sum(0).max().sqrt()

    def _assess(self, measured: Measurement, estimate: Estimate) -> tuple[Tensor, Tensor]:
        real, imaginary = (estimate.warped * self._anatomy.shading).unbind(1)
        parts = (*unexplained(self._anatomy, real, imaginary, measured, self._aimed(measured)), measured.kspace)
        sizes = torch.linalg.vector_norm(torch.view_as_real(torch.stack([part.ravel() for part in parts])), dim=(1, 2))
        images = torch.cat([resize(image, estimate.doubt.shape[1:]) for image in (estimate.correction, real)])
        detail = (images - blur(images, DETAIL_SIGMA)).square()
        return sizes, torch.cat([detail, estimate.doubt.exp() * self._grid.pixel_mm])
