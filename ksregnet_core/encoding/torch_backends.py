"""The `Encoding`s that work on tensors."""

from typing import Self

import numpy as np
import torch
from torch import Tensor

from ksregnet_core.encoding.finufft_backend import Finufft
from ksregnet_core.encoding.kb_library import kb_library
from ksregnet_core.encoding.operator import Encoding
from ksregnet_core.encoding.trajectories import partitions
from ksregnet_core.geometry import Shape


def fastest(shape: Shape, device: torch.device, volumetric: bool) -> Encoding[Tensor]:
    """The back end for the live path."""
    if device.type == "cpu":
        return TorchFinufft(shape)
    return KbNufft(shape, device, neighbours=3) if volumetric else SliceDft(shape)


class TorchFinufft:
    """FINUFFT on CPU tensors, without gradients. A stack-of-stars is summed along z first, and the rest is 2D."""

    def __init__(self, shape: Shape) -> None:
        self._nufft = Finufft(shape, threads=torch.get_num_threads())
        self._trajectory: Tensor | None = None
        self._to_partitions: Tensor | None = None

    def aim(self, trajectory: Tensor) -> Self:
        if trajectory is self._trajectory:
            return self
        self._trajectory, self._to_partitions, points = trajectory, None, trajectory.numpy()
        if (stars := partitions(points)) and np.ptp(stars[2]) == 0:
            kz, which, _ = stars
            self._spokes = np.argsort(which, kind="stable").reshape(len(kz), -1)  # (partition, spoke)
            self._to_partitions = _waves(-2 * torch.pi * torch.from_numpy(kz), self._nufft.shape[0]).T
            points = points[self._spokes, :, :2]
        self._nufft.aim(points)
        return self

    def forward(self, images: Tensor) -> Tensor:
        if self._to_partitions is None:
            return torch.from_numpy(self._nufft.forward(images.numpy()))
        stars = self._nufft.forward(torch.tensordot(self._to_partitions, images, 1).numpy())
        kspace = np.empty((stars.shape[1], self._spokes.size, stars.shape[3]), np.complex64)
        kspace[:, self._spokes] = stars.swapaxes(0, 1)
        return torch.from_numpy(kspace)

    def adjoint(self, kspace: Tensor) -> Tensor:
        if self._to_partitions is None:
            return torch.from_numpy(self._nufft.adjoint(kspace.numpy()))
        images = self._nufft.adjoint(kspace.numpy()[:, self._spokes].swapaxes(0, 1))
        return torch.tensordot(self._to_partitions.mH, torch.from_numpy(images), 1)


class KbNufft:
    """TorchKbNufft: differentiable, on any device, and the one that the paper used."""

    def __init__(self, shape: Shape, device: torch.device, neighbours: int = 6) -> None:
        self.shape, self._device, self._neighbours = shape, device, neighbours
        self._operators: dict[int, tuple[torch.nn.Module, torch.nn.Module]] = {}

    def aim(self, trajectory: Tensor) -> Self:
        self._readouts, self._axes = trajectory.shape[-3:-1], trajectory.shape[-1]
        self._omega = (2 * torch.pi * trajectory.flatten(-3, -2).flip(-1).mT).contiguous()
        if self._axes not in self._operators:
            options = {"im_size": self.shape[-self._axes :], "numpoints": self._neighbours, "device": self._device}
            self._operators[self._axes] = kb_library().KbNufft(**options), kb_library().KbNufftAdjoint(**options)
        self._forward, self._adjoint = self._operators[self._axes]
        return self

    def forward(self, images: Tensor) -> Tensor:
        if self._axes == 3:
            return self._forward(images.transpose(0, 1)[None].contiguous(), self._omega)[0].unflatten(
                -1, self._readouts
            )
        return self._forward(images, self._omega).unflatten(-1, self._readouts)

    def adjoint(self, kspace: Tensor) -> Tensor:
        if self._axes == 3:
            return self._adjoint(kspace.flatten(-2)[None], self._omega)[0].transpose(0, 1)
        return self._adjoint(kspace.flatten(-2), self._omega)


class SliceDft:
    """The exact transform of each slice, as matrix products. For a few spokes on a GPU that beats any gridding."""

    def __init__(self, shape: Shape) -> None:
        self.shape = shape

    def aim(self, trajectory: Tensor) -> Self:
        self._readouts = trajectory.shape[-3:-1]
        kx, ky = (-2 * torch.pi * trajectory.reshape(-1, 1, self._readouts.numel(), 2)).unbind(-1)
        self._rows, self._columns = _waves(ky, self.shape[1]), _waves(kx, self.shape[2])
        return self

    def forward(self, images: Tensor) -> Tensor:
        partial = (images.flatten(1, 2) @ self._columns).unflatten(1, images.shape[1:3])
        return (partial * self._rows[:, None]).sum(2).unflatten(-1, self._readouts)

    def adjoint(self, kspace: Tensor) -> Tensor:
        partial = kspace.flatten(-2).conj()[:, :, None] * self._rows[:, None]
        return (partial.flatten(1, 2) @ self._columns.mT).unflatten(1, partial.shape[1:3]).conj().resolve_conj()


def _waves(radians_per_voxel: Tensor, count: int) -> Tensor:
    """From ([slice, 1,] point) to ([slice,] voxel, point)."""
    phase = radians_per_voxel * (torch.arange(count, device=radians_per_voxel.device) - count // 2)[:, None]
    return torch.polar(phase.new_ones(()), phase)
