"""What every published method does with a frame's spokes: sample an image on them, grid them, and judge a fit."""

from typing import Self

import torch
from torch import Tensor

from ksregnet_core.encoding.density import radial_weights
from ksregnet_core.encoding.differentiable import Differentiable
from ksregnet_core.encoding.operator import Encoding
from ksregnet_core.encoding.torch_backends import fastest
from ksregnet_core.encoding.trajectories import is_volumetric
from ksregnet_core.geometry import Shape
from ksregnet_core.motion.deformation import Deformation
from ksregnet_core.motion.warping import Grid, warp_between


class Gridding:
    """Between complex (z, y, x) images and k-space as `encoding.operator` shapes it, with gradients.

    `coil_maps` are (z, coil, y, x), or None for one coil. A batch of 2D images is a volume whose slices each have
    spokes of their own. `encoding` is the NUFFT; by default the fastest for the device.
    """

    def __init__(self, shape: Shape, coil_maps: Tensor | None = None, encoding: Encoding[Tensor] | None = None) -> None:
        self.shape, self._maps, self._encoding = shape, coil_maps, encoding
        if coil_maps is not None:  # so that gridding gives back the image, whatever the scale of the maps
            power = coil_maps.abs().square().sum(1, keepdim=True)
            self._combining = coil_maps.conj() / power.clamp(min=1e-3 * float(power.max()))

    def aim(self, trajectory: Tensor, density: Tensor | None = None) -> Self:
        """`density` is each sample's share of k-space, (..., spoke, sample); by default the closed form."""
        points = trajectory.cpu().numpy()
        if self._encoding is None:
            self._encoding = Differentiable(fastest(self.shape, trajectory.device, is_volumetric(points)))
        density = torch.from_numpy(radial_weights(points)) if density is None else density
        self._aimed, self.density = self._encoding.aim(trajectory), density.to(trajectory.device)[..., None, :, :]
        return self

    def sample(self, image: Tensor) -> Tensor:
        """The spokes that the coils would measure."""
        return self._aimed.forward(image[:, None] if self._maps is None else image[:, None] * self._maps)

    def grid(self, kspace: Tensor) -> Tensor:
        """The coil-combined image of the spokes, streaks and all."""
        images = self._aimed.adjoint(kspace * self.density)
        return images[:, 0] if self._maps is None else (images * self._combining).sum(1)

    def undersample(self, image: Tensor) -> Tensor:
        """An image as these spokes would show it."""
        return self.grid(self.sample(image))

    def misfit(self, prior: Tensor, grid: Grid, deformation: Deformation, kspace: Tensor) -> float:
        """A `Fit`'s misfit: what the complex prior on `grid`, deformed, leaves unexplained of `kspace`."""
        parts = torch.stack([prior.real, prior.imag])[None]
        expected = self.sample(
            torch.complex(*warp_between(parts, grid.box, deformation.field, deformation.box, grid)[0])
        )
        left, explained = ((x.abs().square() * self.density).sum() for x in (kspace - expected, expected))
        return float((left / explained).sqrt())
