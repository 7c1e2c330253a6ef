"""dAUTOMAP (Schlemper et al. 2019) at Terpstra's size: from gridded k-space to a magnitude image."""

import torch
from torch import Tensor, nn

from ksregnet_core.methods.terpstra.canvas import SIDE

HEADROOM = 0.4  # images start out this much darker, where tanh is nearly straight


class Transform(nn.Module):
    """A learned linear map of every column, then of every row, of (batch, [real, imaginary], y, x); then tanh.

    It starts as a given complex matrix along both axes.
    """

    def __init__(self, matrix: Tensor) -> None:
        super().__init__()
        self.axes = nn.ModuleList(nn.Linear(2 * SIDE, 2 * SIDE) for _ in range(2))
        real = torch.cat([torch.cat([matrix.real, -matrix.imag], 1), torch.cat([matrix.imag, matrix.real], 1)])
        for layer in self.axes:
            layer.load_state_dict({"weight": real, "bias": torch.zeros(2 * SIDE)})

    def forward(self, x: Tensor) -> Tensor:
        for layer in self.axes:  # each turns the image over, so the two turn it back
            x = layer(x.flatten(1, 2).mT).unflatten(2, (2, SIDE)).transpose(1, 2)
        return x.tanh()


class Dautomap(nn.Module):
    """Two transforms, which start as the inverse Fourier transform and as nothing, then three convolutions."""

    def __init__(self) -> None:
        super().__init__()
        same = torch.eye(SIDE, dtype=torch.complex64)
        self.transforms = nn.Sequential(Transform(torch.fft.ifft(same, norm="ortho") * HEADROOM**0.5), Transform(same))
        layers = [nn.Conv2d(a, b, size, padding="same") for a, b, size in ((2, 64, 5), (64, 64, 5), (64, 1, 7))]
        for layer in layers:
            nn.init.xavier_uniform_(layer.weight)
            nn.init.zeros_(layer.get_parameter("bias"))
        self.refine = nn.Sequential(layers[0], nn.ReLU(True), layers[1], nn.ReLU(True), layers[2])
        self.refine.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, gridded: Tensor) -> Tensor:
        """From the NUFFT's complex (slice, 224, 224) image to a magnitude image."""
        return self.refine(self.transformed(gridded))[:, 0]

    def transformed(self, gridded: Tensor) -> Tensor:
        """What the convolutions are shown. The image's spectrum is the density-compensated spokes on a square grid."""
        kspace = torch.fft.fft2(gridded, norm="ortho")
        return self.transforms(torch.stack([kspace.real, kspace.imag], 1))
