"""`passes.improve` for one prior, step for step, with the same formulas inside compiled loops."""

import numpy as np
import torch
from torch import Tensor

from ksregnet_core.encoding.operator import Encoding
from ksregnet_core.methods.iterated import formulas
from ksregnet_core.methods.iterated.cpu import channels, loops
from ksregnet_core.methods.iterated.model import Anatomy, Measurement, leftover
from ksregnet_core.methods.iterated.network import CONTEXT, IN_PLANE_FEATURES, UpdateNetwork
from ksregnet_core.methods.iterated.passes import CONTRAST_SIGMA, ROUGHNESS_SIGMA, SQUARINGS, Estimate, through_plane
from ksregnet_core.motion.fields import voxel_size
from ksregnet_core.motion.filters import blurring, resize, resizing
from ksregnet_core.motion.warping import integrate, warp


class CpuPasses:
    """`network` has been through `layers.prepare`."""

    def __init__(self, network: UpdateNetwork, anatomy: Anatomy, slabs: int) -> None:
        self._network, self._table, self._slabs = network, anatomy.table, slabs
        self._maps, self._conjugates, self._shading = (x[0].contiguous().numpy() for x in anatomy[1:])
        _, rows, columns = self._shading.shape
        self._no_correction = np.zeros_like(self._shading)
        self._features = channels.zeros(slabs, rows, columns, IN_PLANE_FEATURES)
        self._context = channels.zeros(slabs, rows // 2, columns // 2, CONTEXT)
        self._inputs = channels.as_tensor(self._features), channels.as_tensor(self._context)

        cpu = torch.device("cpu")
        self._voxel = voxel_size((slabs, rows // 2, columns // 2), cpu).numpy().ravel()
        self._mean, self._spread, self._blur, self._double = (
            (matrix(rows).numpy(), matrix(columns).numpy())
            for matrix in (
                lambda count: blurring(count // 4, CONTRAST_SIGMA / 4, cpu) @ resizing(count // 4, count, cpu),
                lambda count: resizing(count, count // 4, cpu),
                lambda count: blurring(count // 2, ROUGHNESS_SIGMA, cpu),
                lambda count: resizing(count, count // 2, cpu),
            )
        )

    def improve(self, measured: Measurement, encoding: Encoding[Tensor], estimate: Estimate, fresh: Tensor) -> Estimate:
        velocity, correction, shape = estimate.velocity.numpy()[0], estimate.correction.numpy()[0], self._shading.shape
        parts, left, _ = self._compare(estimate, _resliced(correction, shape[0]), measured, encoding)
        coil_images = encoding.adjoint(torch.from_numpy(left * measured.roots.numpy())).contiguous().numpy()
        missing = _resliced(loops.in_phase(coil_images, self._conjugates, parts), self._slabs)
        magnitude = _resliced(parts[0], self._slabs)

        contrast = loops.describe_images(magnitude, missing, correction, self._mean, self._spread, self._features)
        told = fresh.item(), measured.streaks.item()
        roughness = loops.describe_velocity(velocity, self._voxel, self._blur, *told, self._context)
        across, z_step = None, correction[:0]
        if self._slabs > 1:
            images = magnitude, correction + missing, contrast
            across, step = through_plane(*(torch.from_numpy(image[None]) for image in images))
            z_step = step.numpy()[0]
        features, context = self._inputs
        packed, notes = self._network(features, across, context, estimate.memory, self._slabs, channels.add_doubled)

        outputs = loops.read_outputs(channels.as_array(packed), z_step)
        moving = torch.from_numpy(loops.next_velocity(velocity, self._voxel, roughness, outputs)[None])
        field = integrate(moving, SQUARINGS)
        correction = loops.next_correction(correction, missing, contrast, outputs, self._double)
        memory = loops.next_memory(estimate.memory.numpy().transpose(0, 2, 3, 1), channels.as_array(notes))
        rest = correction[None], memory.transpose(0, 3, 1, 2), outputs[None, formulas.DOUBT]
        return Estimate(moving, field, warp(self._table, field, shape), *map(torch.from_numpy, rest))

    def compare(self, measured: Measurement, encoding: Encoding[Tensor], estimate: Estimate) -> tuple[Tensor, Tensor]:
        """As `passes.compare`."""
        _, left, expected = self._compare(estimate, self._no_correction, measured, encoding)
        return torch.from_numpy(left), torch.from_numpy(expected)

    def _compare(
        self, estimate: Estimate, correction: np.ndarray, measured: Measurement, encoding: Encoding[Tensor]
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        parts, seen = loops.through_coils(estimate.warped.numpy()[0], self._shading, correction, self._maps)
        expected = encoding.forward(torch.from_numpy(seen)).numpy() * measured.roots.numpy()
        return parts, leftover(measured.kspace.numpy(), expected, 1), expected


def _resliced(image: np.ndarray, count: int) -> np.ndarray:
    return image if len(image) == count else resize(torch.from_numpy(image), (count, *image.shape[1:])).numpy()
