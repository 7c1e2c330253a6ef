"""The iterated method for one prior: from a frame's spokes to a deformation."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ksregnet_core import weights
from ksregnet_core.encoding.coils import compression
from ksregnet_core.encoding.density import radial_weights
from ksregnet_core.encoding.torch_backends import fastest
from ksregnet_core.encoding.trajectories import is_volumetric
from ksregnet_core.geometry import Vector
from ksregnet_core.graphs import Replayed
from ksregnet_core.methods.interface import Fit
from ksregnet_core.methods.iterated.layers import prepare
from ksregnet_core.methods.iterated.model import Measurement, split_anatomy, unexplained, weigh
from ksregnet_core.methods.iterated.network import UpdateNetwork
from ksregnet_core.methods.iterated.passes import SQUARINGS, Estimate, at_rest, improve
from ksregnet_core.methods.iterated.working_grid import WorkingGrid, taper
from ksregnet_core.motion.deformation import Deformation

WARM_PASSES, COLD_PASSES = 2, 8
VIRTUAL_COILS = 4


class Iterated:
    """A `Method`."""

    def __init__(
        self, prior: Tensor, spacing_mm: Vector, coil_maps: Tensor | None, weights_file: Path | str | None
    ) -> None:
        self._device, shape = prior.device, (prior.shape[0], prior.shape[1], prior.shape[2])
        self._network = UpdateNetwork()
        weights.load(self._network, "iterated", weights_file)
        prepare(self._network, self._device)

        self._grid = grid = WorkingGrid(shape, spacing_mm)
        peak = float(prior.abs().max())
        table = grid.table(prior / peak)
        maps = grid.maps(torch.ones_like(prior)[:, None] if coil_maps is None else coil_maps / coil_maps.abs().max())
        self._mixing = _virtual_coils(maps, table[:, ::2, ::2].abs())
        maps = (self._mixing @ maps.flatten(2)).unflatten(2, grid.shape[1:])
        self._anatomy, _ = split_anatomy(table[None], maps[None])
        self._at_rest = at_rest(self._anatomy, grid.slabs)
        self._zoom = torch.tensor(grid.zoom[::-1].copy(), dtype=torch.float32, device=self._device)
        self._flags = torch.tensor([0.0, 1.0], device=self._device)
        self._encodings = {kind: fastest(grid.shape, self._device, kind) for kind in (False, True)}
        self._warm = Replayed(lambda *frame: self._refine(WARM_PASSES, *frame))

    def fit(self, kspace: np.ndarray, trajectory: np.ndarray, start: Estimate | None) -> Fit:
        kept = self._within_reach(trajectory)
        arrays = kspace[..., kept], trajectory[..., kept, :], radial_weights(trajectory)[..., kept]
        frame = [torch.from_numpy(array).to(self._device) for array in arrays]
        if start is None or is_volumetric(trajectory):
            estimate, misfit = self._refine(WARM_PASSES if start else COLD_PASSES, *frame, start or self._at_rest)
        else:
            estimate, misfit = self._warm(*frame, start)
        return Fit(Deformation(estimate.velocity, estimate.field, SQUARINGS, self._grid.box), float(misfit), estimate)

    def _within_reach(self, trajectory: np.ndarray) -> slice:
        """The stretch of the readout that the working grid can hold."""
        spokes = trajectory.reshape(-1, *trajectory.shape[-2:])[:16, :, :2] * self._grid.zoom[:0:-1]
        (inside,) = np.nonzero((np.einsum("...i,...i", spokes, spokes) < 0.25).any(0))
        # In steps, so that the shapes stay the same from frame to frame
        return slice(inside[0] // 4 * 4, inside[-1] // 4 * 4 + 4) if len(inside) else slice(None)

    def _refine(
        self, passes: int, kspace: Tensor, trajectory: Tensor, density: Tensor, estimate: Estimate
    ) -> tuple[Estimate, Tensor]:
        measured, anatomy = self._onto_grid(kspace, trajectory, density), self._anatomy
        encoding = self._encodings[trajectory.shape[-1] == 3].aim(measured.trajectory)
        for done in range(passes):
            estimate = improve(self._network, anatomy, measured, encoding, estimate, self._flags[int(done == 0)])
        real, imaginary = (estimate.warped * anatomy.shading).unbind(1)
        left, explained = (
            torch.view_as_real(x).norm() for x in unexplained(anatomy, real, imaginary, measured, encoding)
        )
        return estimate, left / explained

    def _onto_grid(self, kspace: Tensor, trajectory: Tensor, density: Tensor) -> Measurement:
        axes = trajectory.shape[-1]
        trajectory = trajectory * self._zoom[:axes]
        window = taper(trajectory[..., :2]).prod(-1).unsqueeze(-3)
        kspace = (self._mixing @ kspace.flatten(-2)).unflatten(-1, kspace.shape[-2:])
        kspace = kspace * (window / torch.view_as_real(kspace).abs().max())  # the gain is fitted, so any scale will do
        measured = weigh(trajectory, kspace, density * float(self._grid.zoom.prod()), 1, self._grid.shape[-axes:])
        return measured._replace(trajectory=trajectory.clamp(-0.5, 0.5))


def _virtual_coils(maps: Tensor, magnitude: Tensor) -> Tensor:
    """The few mixtures of coils that see most of the tissue, dim tissue included, as a (virtual, coil) matrix."""
    signals = (maps * magnitude.sqrt()[:, None])[..., ::2, ::2].transpose(0, 1).flatten(1)
    return torch.from_numpy(compression(signals.cpu().numpy(), min(VIRTUAL_COILS, len(signals)))).to(maps)
