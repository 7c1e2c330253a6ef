"""The iterated method for one prior: from a frame's spokes to a deformation."""

import math
import time
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ksregnet_core import weights
from ksregnet_core.geometry import Vector
from ksregnet_core.methods.interface import Fit
from ksregnet_core.methods.iterated.cpu.passes import CpuPasses
from ksregnet_core.methods.iterated.layers import prepare
from ksregnet_core.methods.iterated.model import Anatomy, Measurement, split_anatomy
from ksregnet_core.methods.iterated.network import UpdateNetwork
from ksregnet_core.methods.iterated.passes import SQUARINGS, Estimate
from ksregnet_core.methods.iterated.runners import TensorPasses
from ksregnet_core.methods.iterated.spokes import Spokes, virtual_coils
from ksregnet_core.methods.iterated.working_grid import WorkingGrid
from ksregnet_core.motion.deformation import Deformation

WARM_PASSES, COLD_PASSES = (1, 5), (8, 12)  # the fewest and the most
# A pass that moves no patch of tissue further than SETTLED_MM is the last. Across slices, and after a first pass that
# moved further than JUMP_MM, warm passes converge slowly, and so go on to FINE_MM.
SETTLED_MM, FINE_MM, JUMP_MM = 1.5, 0.6, 4.0
HURRIED_MM = 2.0  # for a volume that is due: a further pass would gain less than the target moves meanwhile


class Iterated:
    """A `Method`."""

    def __init__(
        self, prior: Tensor, spacing_mm: Vector, coil_maps: Tensor | None, weights_file: Path | str | None
    ) -> None:
        network = UpdateNetwork()
        weights.load(network, "iterated", weights_file)
        prepare(network, prior.device)

        grid = WorkingGrid((prior.shape[0], prior.shape[1], prior.shape[2]), spacing_mm)
        table = grid.table(prior / prior.abs().max())
        maps = grid.maps(torch.ones_like(prior)[:, None] if coil_maps is None else coil_maps)
        maps = maps / maps.abs().max()
        mixing = virtual_coils(maps, table[:, ::2, ::2].abs())
        maps = (torch.from_numpy(mixing).to(maps) @ maps.flatten(2)).unflatten(2, grid.shape[1:])
        anatomy, _ = split_anatomy(table[None], maps[None])

        self.parts: tuple[UpdateNetwork, Anatomy, WorkingGrid] = network, anatomy, grid
        self._grid, self._device, self._spokes = grid, prior.device, Spokes(grid, mixing)
        self._passes = (CpuPasses if prior.is_cpu else TensorPasses)(*self.parts)

    @np.errstate(all="ignore")  # spokes with no signal give NaN, which registration looks for
    def fit(self, kspace: np.ndarray, trajectory: np.ndarray, start: Estimate | None, due_s: float = math.inf) -> Fit:
        measured, noise = self.measure(kspace, trajectory)
        estimate, (fewest, most) = start or self._passes.at_rest, WARM_PASSES if start else COLD_PASSES
        enough_mm = SETTLED_MM
        for done in range(most):
            estimate, moved_mm = self._passes.improve(measured, estimate, fresh=done == 0)
            if start and self._grid.slabs > 1:
                enough_mm = FINE_MM if time.monotonic() < due_s else HURRIED_MM
            elif start and done == 0 and moved_mm > JUMP_MM:
                enough_mm = FINE_MM
            if done + 1 >= fewest and not moved_mm > enough_mm:
                break
        (left, explained, whole), evidence = self._passes.assess(measured, estimate)
        deformation = Deformation(estimate.velocity, estimate.field, SQUARINGS, self._grid.box)
        noise_alone = noise / whole * math.hypot(left, explained) / explained
        return Fit(deformation, float(left / explained), float(noise_alone), evidence, estimate)

    def measure(self, kspace: np.ndarray, trajectory: np.ndarray) -> tuple[Measurement, float]:
        """As `Spokes.measure`, on the device. In training, a batch of frames may lie along the slice axis."""
        measured, noise = self._spokes.measure(kspace, trajectory)
        return Measurement(*(part.to(self._device) for part in measured)), noise
