"""`TensorPasses` and `passes.improve`, step for step, with the same formulas inside compiled loops."""

import numpy as np
import torch
from torch import Tensor

from ksregnet_core.encoding.operator import Encoding
from ksregnet_core.methods.iterated import formulas
from ksregnet_core.methods.iterated.cpu import channels, loops
from ksregnet_core.methods.iterated.cpu.steps import CpuSteps
from ksregnet_core.methods.iterated.model import Anatomy, Measurement, leftover
from ksregnet_core.methods.iterated.network import CONTEXT, IN_PLANE_FEATURES, UpdateNetwork
from ksregnet_core.methods.iterated.passes import CONTRAST_SIGMA, ROUGHNESS_SIGMA, SQUARINGS, Estimate, through_plane
from ksregnet_core.methods.iterated.runners import DETAIL_SIGMA, PATCH, Passes
from ksregnet_core.methods.iterated.working_grid import WorkingGrid
from ksregnet_core.motion.fields import voxel_size
from ksregnet_core.motion.filters import blurring, resize, resizing
from ksregnet_core.motion.warping import integrate, warp


class CpuPasses(Passes):
    def __init__(self, network: UpdateNetwork, anatomy: Anatomy, grid: WorkingGrid) -> None:
        super().__init__(network, anatomy, grid)
        self._maps, self._conjugates, self._shading = (x[0].contiguous().numpy() for x in anatomy[1:])
        slabs, (_, rows, columns) = grid.slabs, grid.shape
        self._no_correction, self._tissue = np.zeros_like(self._shading), self._tissue_mm.contiguous().numpy()
        self._features = channels.zeros(slabs, rows, columns, IN_PLANE_FEATURES)
        self._context = channels.zeros(slabs, rows // 2, columns // 2, CONTEXT)
        self._steps = CpuSteps(network, slabs)

        cpu = torch.device("cpu")
        self._voxel = voxel_size((slabs, rows // 2, columns // 2), cpu).numpy().ravel()
        self._mean, self._spread, self._blur, self._double, self._halve, self._backdrop, self._patches = (
            (matrix(rows).numpy(), matrix(columns).numpy())
            for matrix in (
                lambda count: blurring(count // 4, CONTRAST_SIGMA / 4, cpu) @ resizing(count // 4, count, cpu),
                lambda count: resizing(count, count // 4, cpu),
                lambda count: blurring(count // 2, ROUGHNESS_SIGMA, cpu),
                lambda count: resizing(count, count // 2, cpu),
                lambda count: resizing(count // 2, count, cpu),
                lambda count: blurring(count // 2, DETAIL_SIGMA, cpu),
                lambda count: resizing(count // 2 // PATCH, count // 2, cpu),
            )
        )

    def improve(self, measured: Measurement, before: Estimate, fresh: bool) -> tuple[Estimate, float]:
        velocity, correction = before.velocity.numpy()[0], before.correction.numpy()[0]
        slabs, shape, encoding = self._grid.slabs, self._grid.shape, self._aimed(measured)
        parts, left, _ = self._compare(before, _resliced(correction, shape[0]), measured, encoding)
        coil_images = encoding.adjoint(torch.from_numpy(left * measured.roots.numpy())).contiguous().numpy()
        missing = _resliced(loops.in_phase(coil_images, self._conjugates, parts), slabs)
        magnitude = _resliced(parts[0], slabs)

        contrast = loops.describe_images(magnitude, missing, correction, self._mean, self._spread, self._features)
        told = float(fresh), measured.streaks.item()
        roughness = loops.describe_velocity(velocity, self._voxel, self._blur, *told, self._context)
        across, z_step = None, correction[:0]
        if slabs > 1:
            images = magnitude, correction + missing, contrast
            about_z, step = through_plane(*(torch.from_numpy(image[None]) for image in images))
            across, z_step = channels.as_array(about_z.to(channels.PRECISION)), step.numpy()[0]
        memory = before.memory.numpy().transpose(0, 2, 3, 1)
        packed, notes = self._network(self._features, across, self._context, memory, slabs, self._steps)

        outputs = loops.read_outputs(packed, z_step)
        moving = torch.from_numpy(loops.next_velocity(velocity, self._voxel, roughness, outputs)[None])
        field = integrate(moving, SQUARINGS)
        correction = loops.next_correction(correction, missing, contrast, outputs, self._double)
        memory = loops.next_memory(memory, notes)
        rest = correction[None], memory.transpose(0, 3, 1, 2), outputs[None, formulas.DOUBT]
        moved_mm = loops.furthest(field.numpy()[0], before.field.numpy()[0], self._patches, self._tissue)
        return Estimate(moving, field, warp(self._anatomy.table, field, shape), *map(torch.from_numpy, rest)), moved_mm

    def assess(self, measured: Measurement, estimate: Estimate) -> tuple[np.ndarray, Tensor]:
        _, left, expected = self._compare(estimate, self._no_correction, measured, self._aimed(measured))
        real = _resliced(estimate.warped.numpy()[0, 0] * self._shading, self._grid.slabs)
        images = estimate.correction.numpy()[0], real
        evidence = loops.details(*images, self._halve, self._backdrop)
        np.exp(estimate.doubt.numpy()[0], out=evidence[2])
        evidence[2] *= self._grid.pixel_mm
        energies = [np.vdot(part, part).real for part in (left, expected, measured.kspace.numpy())]
        return np.sqrt(energies), torch.from_numpy(evidence)

    def _compare(
        self, estimate: Estimate, correction: np.ndarray, measured: Measurement, encoding: Encoding[Tensor]
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        parts, seen = loops.through_coils(estimate.warped.numpy()[0], self._shading, correction, self._maps)
        expected = encoding.forward(torch.from_numpy(seen)).numpy() * measured.roots.numpy()
        return parts, leftover(measured.kspace.numpy(), expected, 1), expected


def _resliced(image: np.ndarray, count: int) -> np.ndarray:
    return image if len(image) == count else resize(torch.from_numpy(image), (count, *image.shape[1:])).numpy()
