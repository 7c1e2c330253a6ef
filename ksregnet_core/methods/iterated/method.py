"""The iterated method for one prior: from a frame's spokes to a deformation."""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ksregnet_core import weights
from ksregnet_core.encoding.coils import compression
from ksregnet_core.encoding.density import radial_weights
from ksregnet_core.encoding.operator import Encoding
from ksregnet_core.encoding.torch_backends import fastest
from ksregnet_core.encoding.trajectories import is_volumetric
from ksregnet_core.geometry import Vector
from ksregnet_core.graphs import Replayed
from ksregnet_core.methods.interface import Fit
from ksregnet_core.methods.iterated.cpu.passes import CpuPasses
from ksregnet_core.methods.iterated.formulas import Value
from ksregnet_core.methods.iterated.layers import prepare
from ksregnet_core.methods.iterated.model import Anatomy, Measurement, split_anatomy, weigh
from ksregnet_core.methods.iterated.network import UpdateNetwork
from ksregnet_core.methods.iterated.passes import SQUARINGS, Estimate, at_rest, compare, improve
from ksregnet_core.methods.iterated.working_grid import WorkingGrid, taper
from ksregnet_core.motion.deformation import Deformation
from ksregnet_core.motion.fields import components
from ksregnet_core.motion.filters import blur, resize

WARM_PASSES, COLD_PASSES = (1, 5), (8, 12)  # the fewest and the most
# A pass that moves no patch of tissue further than SETTLED_MM is the last. Across slices, and after a first pass that
# moved further than JUMP_MM, warm passes converge slowly, and so go on to FINE_MM.
SETTLED_MM, FINE_MM, JUMP_MM = 1.5, 0.6, 4.0
PATCH = 4  # field voxels
VIRTUAL_COILS = {2: (3, 6), 3: (2, 6)}  # the fewest and the most, by the number of axes
SEEN_TISSUE, SEEN_POWER = 0.95, 0.5  # that share of the tissue keeps this share of its signal power
COMPILED_FOR = ("cpu",)  # other devices work on tensors throughout


class Iterated:
    """A `Method`."""

    def __init__(
        self, prior: Tensor, spacing_mm: Vector, coil_maps: Tensor | None, weights_file: Path | str | None
    ) -> None:
        self._device, shape = prior.device, (prior.shape[0], prior.shape[1], prior.shape[2])
        self._compiled, self._network = self._device.type in COMPILED_FOR, UpdateNetwork()
        weights.load(self._network, "iterated", weights_file)
        prepare(self._network, self._device)

        self._grid = grid = WorkingGrid(shape, spacing_mm)
        table = grid.table(prior / prior.abs().max())
        maps = grid.maps(torch.ones_like(prior)[:, None] if coil_maps is None else coil_maps)
        maps = maps / maps.abs().max()
        mixing = _virtual_coils(maps, table[:, ::2, ::2].abs())
        maps = (torch.from_numpy(mixing).to(maps) @ maps.flatten(2)).unflatten(2, grid.shape[1:])
        self._anatomy, _ = split_anatomy(table[None], maps[None])
        self._at_rest = at_rest(self._anatomy, grid.slabs)
        if self._compiled:
            passes = CpuPasses(self._network, self._anatomy, grid.slabs)
            self._improve, self._compare = passes.improve, passes.compare
        else:
            self._improve, self._compare = (
                partial(improve, self._network, self._anatomy),
                partial(compare, self._anatomy),
            )

        new = self._anatomy.shading.new_tensor
        self._mixing, self._zoom = self._placed(mixing), self._placed(grid.zoom[::-1].astype(np.float32))
        self._flags = new([0.0, 1.0]).unbind()
        to_mm = new(grid.box.size_mm[-self._at_rest.field.shape[1] :] / 2)[:, None, None, None]
        self._patches = (grid.slabs, *(count // 2 // PATCH for count in grid.shape[1:]))
        brightness = resize(torch.hypot(*self._at_rest.warped[0]) * self._anatomy.shading[0], self._patches)
        self._tissue_mm = (brightness * 10).clamp(max=1) * to_mm
        self._encodings = {kind: fastest(grid.shape, self._device, kind) for kind in (False, True)}
        self._stages: list[Callable[..., Any]] = [self._measure, self._pass, self._assess]
        self._recorded = self._stages if self._compiled else [Replayed(stage) for stage in self._stages]

    @np.errstate(all="ignore")  # spokes with no signal give NaN, which registration looks for
    def fit(self, kspace: np.ndarray, trajectory: np.ndarray, start: Estimate | None) -> Fit:
        # On a GPU, 3D encoding goes through TorchKbNufft, which cannot be recorded.
        measure, one_pass, assess = self._stages if is_volumetric(trajectory) else self._recorded
        measured, noise = measure(*self._arrays(kspace, trajectory))

        estimate, (fewest, most) = start or self._at_rest, WARM_PASSES if start else COLD_PASSES
        slow = start is not None and self._grid.slabs > 1
        for done in range(most):
            estimate, moved_mm = one_pass(measured, estimate, self._flags[int(done == 0)])
            slow = slow or (start is not None and done == 0 and bool(moved_mm > JUMP_MM))
            if done + 1 >= fewest and not moved_mm > (FINE_MM if slow else SETTLED_MM):
                break
        sizes, evidence = assess(measured, estimate)
        deformation = Deformation(estimate.velocity, estimate.field, SQUARINGS, self._grid.box)
        left, explained, whole = sizes.cpu().numpy()
        misfit, noise_alone = left / explained, float(noise) / whole * np.hypot(left, explained) / explained
        return Fit(deformation, float(misfit), float(noise_alone), evidence, estimate)

    @property
    def parts(self) -> tuple[UpdateNetwork, Anatomy, WorkingGrid]:
        """For training on a patient's own spokes."""
        return self._network, self._anatomy, self._grid

    def measurement(self, kspace: np.ndarray, trajectory: np.ndarray) -> Measurement:
        """Spokes as a pass takes them, for the same purpose. A batch of frames may lie along the slice axis."""
        return self._measure(*self._arrays(kspace, trajectory))[0]

    def _placed(self, array: np.ndarray) -> Value:
        return array if self._compiled else torch.from_numpy(array).to(self._device)

    def _arrays(self, kspace: np.ndarray, trajectory: np.ndarray) -> list[Value]:
        """The arguments of `_measure`."""
        kept = self._within_reach(trajectory)
        far_end, trajectory = kspace[..., -math.ceil(kspace.shape[-1] / 32) :], trajectory[..., kept, :]
        return [self._placed(x) for x in (kspace[..., kept], trajectory, radial_weights(trajectory), far_end)]

    def _within_reach(self, trajectory: np.ndarray) -> slice:
        """The stretch of the readout that the working grid can hold."""
        spokes, (_, tall, wide) = trajectory.reshape(-1, *trajectory.shape[-2:])[:16], self._grid.zoom.tolist()
        (inside,) = np.nonzero(((spokes[..., 0] * wide) ** 2 + (spokes[..., 1] * tall) ** 2).min(0) < 0.25)
        # In steps, so that the shapes stay the same from frame to frame
        return slice(inside[0] // 4 * 4, inside[-1] // 4 * 4 + 4) if len(inside) > 1 else slice(None)

    def _measure(self, kspace: Value, trajectory: Value, density: Value, far_end: Value) -> tuple[Measurement, Value]:
        """The spokes on the working grid, and the size of their noise: the far end of a spoke holds little else."""
        axes = trajectory.shape[-1]
        trajectory = trajectory * self._zoom[:axes]
        kspace, far_end = (
            (self._mixing @ x.reshape(*x.shape[:-2], -1)).reshape(*x.shape[:-3], -1, *x.shape[-2:])
            for x in (kspace, far_end)
        )
        scale = abs(kspace).max()  # the gain is fitted, so any scale will do
        windows = taper(trajectory)
        window = (windows[..., 0] * windows[..., 1])[..., None, :, :]
        density = density * float(self._grid.zoom.prod())
        measured = weigh(trajectory, kspace * (window / scale), density, 1, self._grid.shape[-axes:])
        sigma = abs(far_end).mean() * 2 / (math.sqrt(math.pi) * scale)
        repeats = math.prod(kspace.shape) / math.prod(window.shape)
        noise = sigma * torch.linalg.vector_norm(measured.roots * torch.as_tensor(window)) * math.sqrt(repeats)
        return measured._replace(trajectory=measured.trajectory.clamp(-0.5, 0.5)), noise

    def _pass(self, measured: Measurement, before: Estimate, fresh: Tensor) -> tuple[Estimate, Tensor]:
        """Also the furthest that it moved any patch of tissue, in millimetres."""
        estimate = self._improve(measured, self._aimed(measured), before, fresh)
        change = resize(estimate.field[0] - before.field[0], self._patches) * self._tissue_mm
        return estimate, (change * change).sum(0).max().sqrt()

    def _assess(self, measured: Measurement, estimate: Estimate) -> tuple[Tensor, Tensor]:
        """The sizes of what the deformed prior leaves of the spokes, of what it explains, and of all; and evidence."""
        parts = (*self._compare(measured, self._aimed(measured), estimate), measured.kspace)
        sizes = torch.linalg.vector_norm(torch.view_as_real(torch.stack([part.ravel() for part in parts])), dim=(1, 2))

        coarse, real = estimate.doubt.shape[1:], estimate.warped[:, 0] * self._anatomy.shading
        images = torch.cat([resize(estimate.correction, coarse), resize(real, coarse)])
        detail = (images - blur(images, 2.0)).square()  # a smooth change of brightness says nothing about position
        return sizes, torch.cat([detail, estimate.doubt.exp() * self._grid.pixel_mm])

    def _aimed(self, measured: Measurement) -> Encoding[Tensor]:
        return self._encodings[measured.trajectory.shape[-1] == 3].aim(measured.trajectory)


def _virtual_coils(maps: Tensor, magnitude: Tensor) -> np.ndarray:
    """The fewest mixtures of coils that see nearly all the tissue, dim tissue too, as a (virtual, coil) matrix."""
    fewest, most = VIRTUAL_COILS[components(magnitude.shape)]
    signals = (maps * magnitude.sqrt()[:, None])[..., ::2, ::2].transpose(0, 1).flatten(1).cpu().numpy()
    mixing = compression(signals, most)
    power = (abs(signals) ** 2).sum(0)
    kept = (abs(mixing @ signals) ** 2).cumsum(0) >= SEEN_POWER * power
    too_few = np.count_nonzero(kept @ power < SEEN_TISSUE * power.sum())
    return mixing[: max(fewest, too_few + 1)].astype(np.complex64)
