"""The paper's VoxelMorph U-Net, in 2D or 3D."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

COARSEST = 16  # every side of the input is a multiple of this


class PaperNetwork(nn.Module):
    """From the prior, the undersampled frame and the undersampled prior (six real channels) to a velocity in voxels."""

    def __init__(self, axes: int) -> None:
        super().__init__()
        conv = nn.Conv3d if axes == 3 else nn.Conv2d
        self.down = nn.ModuleList(conv(a, b, 3, 2, 1) for a, b in ((6, 16), (16, 32), (32, 32), (32, 32)))
        self.up = nn.ModuleList(conv(a, 32, 3, 1, 1) for a in (32, 64, 64, 48))
        self.last = nn.ModuleList(conv(a, b, 3, 1, 1) for a, b in ((38, 32), (32, 16)))
        self.velocity = conv(16, axes, 3, 1, 1)
        nn.init.normal_(self.velocity.weight, std=1e-5)  # it starts from no motion
        nn.init.zeros_(self.velocity.get_parameter("bias"))

    def forward(self, x: Tensor) -> Tensor:
        skips = []
        for layer in self.down:
            skips.append(x)
            x = F.leaky_relu(layer(x), 0.2)
        for layer in self.up:
            x = torch.cat([F.interpolate(F.leaky_relu(layer(x), 0.2), scale_factor=2), skips.pop()], 1)
        for layer in self.last:
            x = F.leaky_relu(layer(x), 0.2)
        return self.velocity(x)
