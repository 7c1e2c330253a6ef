"""The paper's VoxelMorph U-Net, in 2D or 3D, and its ablations."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ksregnet_core.motion.filters import blur

COARSEST = 16  # every side of the input is padded to a multiple of this
LEAK = 0.2
DIFFERENCE_GAIN = 16.0
PHASE_SIGMA = 4.0  # pixels


class Variant(NamedTuple):
    """What the network sees besides the undersampled frame, and where its training compares."""

    full_prior: bool
    undersampled_prior: bool
    kspace_loss: bool


VARIANTS = {
    "paper": Variant(full_prior=True, undersampled_prior=True, kspace_loss=True),
    "paper-nup": Variant(full_prior=True, undersampled_prior=False, kspace_loss=True),
    "regnet": Variant(full_prior=False, undersampled_prior=True, kspace_loss=False),
    "regnet-prior": Variant(full_prior=True, undersampled_prior=True, kspace_loss=False),
}


class Views(NamedTuple):
    """Complex (batch, z, y, x) images, on a scale where `peak` of the prior is 1."""

    prior: Tensor
    undersampled_frame: Tensor
    undersampled_prior: Tensor


def peak(image: Tensor) -> Tensor:
    """The paper's unit of brightness: the largest real or imaginary part."""
    return torch.view_as_real(image).abs().max()


class PaperNetwork(nn.Module):
    """From `Views` of any size to a velocity in voxels, (batch, component, z, y, x).

    `demodulate` is not the paper's: it takes the prior's smooth phase out of all inputs. Weights carry it with them.
    """

    def __init__(self, axes: int, name: str = "paper", demodulate: bool = False) -> None:
        super().__init__()
        self.demodulate = nn.Buffer(torch.tensor(demodulate))
        self.axes, self.variant = axes, VARIANTS[name]
        conv, inputs = nn.Conv3d if axes == 3 else nn.Conv2d, 2 * (1 + sum(self.variant[:2]))
        self.down = nn.ModuleList(conv(a, b, 3, 2, 1) for a, b in ((inputs, 16), (16, 32), (32, 32), (32, 32)))
        self.bridge = conv(32, 32, 3, 1, 1)
        self.up = nn.ModuleList(conv(a, 32, 3, 1, 1) for a in (32, 64, 64, 48))
        self.last = nn.ModuleList(conv(a, b, 3, 1, 1) for a, b in ((32 + inputs, 32), (32, 16)))
        self.velocity = conv(16, axes, 3, 1, 1)
        for parameter in self.parameters():
            if parameter.ndim > 1:
                nn.init.kaiming_normal_(parameter, LEAK)
            else:
                nn.init.zeros_(parameter)
        nn.init.normal_(self.velocity.weight, std=1e-5)  # it starts from no motion

    def forward(self, views: Views) -> Tensor:
        batch, *shape = views.prior.shape
        if self.demodulate:
            views = _without_phase(views, views.prior if self.variant.full_prior else views.undersampled_prior)
        x, sides = self._channels(views).squeeze(2), shape[-self.axes :]
        x = F.pad(x, [extra for count in reversed(sides) for extra in (0, -count % COARSEST)])
        velocity = self._u_net(x).float().reshape(batch, self.axes, -1, *x.shape[-2:])
        return velocity[:, :, : shape[0], : shape[1], : shape[2]]

    def _channels(self, views: Views) -> Tensor:
        """Real and imaginary parts. The frame goes in as its difference from the undersampled prior, where that does.

        Convolutions could form that themselves, so it changes only how soon they learn, and not what they can.
        """
        images = [views.prior] if self.variant.full_prior else []
        if self.variant.undersampled_prior:
            images += [
                DIFFERENCE_GAIN * (views.undersampled_frame - views.undersampled_prior),
                views.undersampled_prior,
            ]
        else:
            images += [views.undersampled_frame]
        return torch.stack([part for image in images for part in (image.real, image.imag)], 1)

    def _u_net(self, x: Tensor) -> Tensor:
        if torch.is_autocast_enabled(x.device.type):
            layout = torch.channels_last if self.axes == 2 else torch.channels_last_3d
            x = x.to(torch.get_autocast_dtype(x.device.type), memory_format=layout)
        skips = []
        for layer in self.down:
            skips.append(x)
            x = F.leaky_relu_(layer(x), LEAK)
        x = F.leaky_relu_(self.bridge(x), LEAK)
        for layer in self.up:
            x = torch.cat([F.interpolate(F.leaky_relu_(layer(x), LEAK), scale_factor=2), skips.pop()], 1)
        for layer in self.last:
            x = F.leaky_relu_(layer(x), LEAK)
        return self.velocity(x)


def _without_phase(views: Views, reference: Tensor) -> Views:
    smooth = blur(torch.stack([reference.real, -reference.imag]), PHASE_SIGMA).float()
    unwinding = torch.complex(*smooth).sgn()
    return Views(*(image * unwinding for image in views))
