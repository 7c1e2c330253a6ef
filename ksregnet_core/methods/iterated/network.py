"""The U-Net of one pass. Its convolutions lie within slices; a volume adds layers that mix neighbouring slices."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

IN_PLANE_FEATURES, THROUGH_PLANE_FEATURES, CONTEXT, MEMORY, OUTPUTS = 8, 4, 8, 16, 12
COARSEST = 16  # working pixels in one pixel of the lowest level


def _conv(inputs: int, outputs: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, stride, 1)


def _act(x: Tensor) -> Tensor:
    return F.leaky_relu(x, 0.1, inplace=True)


def _up(x: Tensor) -> Tensor:
    with torch.autocast(x.device.type, enabled=False):  # which would widen it to single precision
        return F.interpolate(x, scale_factor=2, mode="bilinear")


class SliceMix(nn.Conv2d):
    """Adds to each slice what its neighbours hold. A single slice passes unchanged."""

    def __init__(self, channels: int) -> None:
        super().__init__(channels, channels, (3, 1), padding=(1, 0))

    def across(self, x: Tensor, slices: int) -> Tensor:
        if slices == 1:
            return x
        rows = x.unflatten(0, (-1, slices)).flatten(3).transpose(1, 2)  # (batch, channel, z, y x), and no copy
        return x + _act(self(rows)).transpose(1, 2).reshape(x.shape)


class UpdateNetwork(nn.Module):
    """Slices lie along the batch axis. Features are on the working grid; context and output on half of it."""

    def __init__(self) -> None:
        super().__init__()
        self.in_plane = nn.Conv2d(IN_PLANE_FEATURES, 32, 4, 2, 1)
        self.through_plane = nn.Conv2d(THROUGH_PLANE_FEATURES, 32, 2, 2, bias=False)
        self.context = nn.Conv2d(CONTEXT, 32, 1, bias=False)
        self.down4, self.at4 = _conv(32, 48, 2), _conv(48 + MEMORY, 48)
        self.down8, self.at8 = _conv(48, 64, 2), _conv(64, 64)
        self.down16, self.at16 = _conv(64, 96, 2), _conv(96, 96)
        self.overall = nn.Linear(96, 96)
        self.up16, self.up8, self.up4 = _conv(96, 64), _conv(64, 48), _conv(48, 32)
        self.remember = nn.Conv2d(48, 2 * MEMORY, 1)
        self.up2, self.head = _conv(32, 16), _conv(16, OUTPUTS)
        self.mixes = nn.ModuleList(SliceMix(channels) for channels in (48, 64, 96, 96, 64, 48))
        for layer in self.children():
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight, 0.5)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.get_parameter("bias"))
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(
        self, features: Tensor, across: Tensor | None, context: Tensor, memory: Tensor, slices: int
    ) -> tuple[Tensor, Tensor]:
        """Returns the outputs and the new memory, which is on a quarter of the working grid."""
        mixes = iter(self.mixes.children())

        def mixed(x: Tensor) -> Tensor:
            return next(mixes).across(_act(x), slices)  # type: ignore[operator]

        x2 = self.in_plane(features) + self.context(context)
        x2 = _act(x2 if across is None else x2 + self.through_plane(across))
        x4 = _act(self.at4(torch.cat([mixed(self.down4(x2)), memory.to(x2.dtype)], 1)))
        x8 = _act(self.at8(mixed(self.down8(x4))))
        x16 = mixed(self.down16(x8))
        overall = self.overall(x16.unflatten(0, (-1, slices)).mean((1, 3, 4)))
        x16 = mixed(self.at16(x16) + overall.repeat_interleave(slices, 0)[..., None, None])
        x8 = x8 + _up(mixed(self.up16(x16)))
        x4 = x4 + _up(mixed(self.up8(x8)))
        x2 = x2 + _up(_act(self.up4(x4)))
        gate, news = self.remember(x4).float().chunk(2, 1)
        return self.head(_act(self.up2(x2))).float(), torch.lerp(memory, news.tanh(), gate.sigmoid())
