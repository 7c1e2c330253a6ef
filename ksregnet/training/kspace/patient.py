"""One scan on the iterated method's working grid, and how well a deformation fits some of its spokes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ksregnet.training.kspace.scans import Frame, RadialScan
from ksregnet.training.kspace.splits import Splits, as_slices
from ksregnet_core.devices import to_tensor
from ksregnet_core.encoding.operator import Encoding
from ksregnet_core.encoding.torch_backends import fastest
from ksregnet_core.methods.iterated.method import Iterated
from ksregnet_core.methods.iterated.model import Anatomy, Measurement, as_image, unexplained
from ksregnet_core.methods.iterated.passes import at_rest

SLICES = 2  # in a batch, unless the recipe says


class Misfit(NamedTuple):
    value: Tensor  # (batch,): the log of the share of the spokes' energy that is left unexplained
    gradient: Tensor  # of that, with respect to the warped prior: (batch, [real, imaginary], z, y, x)


class Patient:
    """A batch is `slices` frames of one slice, or fewer of a stack; with 3D encoding it is one frame."""

    def __init__(self, scan: RadialScan, device: torch.device, slices: int | None = None) -> None:
        prior, volumetric = scan.prior, scan.frames[0].trajectory.shape[-1] == 3
        maps = None if prior.coil_maps is None else to_tensor(prior.coil_maps, np.complex64, device)
        self._method = Iterated(to_tensor(prior.image, np.complex64, device), prior.geometry.spacing_mm, maps, None)
        self.shipped, anatomy, self.grid = self._method.parts
        depth, rows, columns = self.grid.shape
        self.splits, self.batch = Splits(scan), 1 if volumetric else max(1, (slices or SLICES) // depth)
        self.anatomy = Anatomy(*(part.expand(self.batch, *part.shape[1:]) for part in anatomy))
        self.at_rest = at_rest(self.anatomy, self.grid.slabs)
        shape = (self.batch * depth, rows, columns)
        self._encodings = [fastest(shape, device, volumetric) for _ in range(2)]  # so that each keeps its aim

    def measure(self, frames: Sequence[Frame]) -> Measurement:
        """Of one frame for each of the batch."""
        return self._method.measure(*as_slices(frames))[0]

    def aimed(self, shown: Measurement) -> Encoding[Tensor]:
        return self._encodings[0].aim(shown.trajectory)

    @torch.no_grad()
    def misfit(self, warped: Tensor, withheld: Measurement) -> Misfit:
        """Of the deformed prior alone, so that only motion can lower it. The logarithm tames a frame with a spike.

        The gradient is in closed form, since the fast encodings give none.
        """
        anatomy, encoding = self.anatomy, self._encodings[1].aim(withheld.trajectory)
        real, imaginary = (warped * anatomy.shading[:, None]).unbind(1)
        left, explained = unexplained(anatomy, real, imaginary, withheld, encoding)
        missed, found = (torch.view_as_real(x).reshape(self.batch, -1).square().sum(1) for x in (left, explained))
        image = as_image(anatomy, left, withheld, encoding) * anatomy.shading * (-2 / missed)[:, None, None, None]
        return Misfit((missed / (missed + found)).log(), torch.stack([image.real, image.imag], 1))
