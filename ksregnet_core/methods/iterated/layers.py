"""The network's layers, and their packed form for tracking on a CPU."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ksregnet_core.devices import has_bfloat16

LEAK = 0.1


class Conv(nn.Conv2d):
    """A convolution that keeps the size (or halves it, with stride 2), then a leaky ReLU unless it is `linear`."""

    def __init__(
        self, inputs: int, outputs: int, size: tuple[int, int] = (3, 3), stride: int = 1, linear: bool = False
    ) -> None:
        super().__init__(inputs, outputs, size, stride, ((size[0] - 1) // 2, (size[1] - 1) // 2))
        nn.init.kaiming_normal_(self.weight, 0.5)
        self._linear, self._packed = linear, False
        self._calls: dict[torch.Size, tuple] = {}

    def pack(self) -> None:
        """Fix the weights. oneDNN then gets them in its own layout once, not at every call, and fuses the ReLU."""
        self._packed = self.weight.is_cpu and torch.backends.mkldnn.is_available()

    def forward(self, x: Tensor) -> Tensor:
        if not self._packed:
            return super().forward(x) if self._linear else activate(super().forward(x))
        if x.shape not in self._calls:
            geometry = self.padding, self.stride, self.dilation, self.groups
            kernel = torch.ops.mkldnn._reorder_convolution_weight(self.weight, *geometry, x.shape)
            fused = ("none", []) if self._linear else ("leaky_relu", [LEAK])
            self._calls[x.shape] = kernel, self.bias, *geometry, *fused, ""
        return torch.ops.mkldnn._convolution_pointwise.default(x, *self._calls[x.shape])


class SliceMix(Conv):
    """Adds to each slice what its neighbours hold. A single slice passes unchanged."""

    def __init__(self, channels: int) -> None:
        super().__init__(channels, channels, (3, 1))
        self.weight.data *= 0.2  # so that a volume starts out as its slices do

    def across(self, x: Tensor, slices: int) -> Tensor:
        if slices == 1:
            return x
        rows = x.unflatten(0, (-1, slices)).flatten(3).transpose(1, 2)  # (batch, channel, z, y x), and no copy
        return x + self(rows).transpose(1, 2).reshape(x.shape)


def activate(x: Tensor) -> Tensor:
    return F.leaky_relu(x, LEAK, inplace=True)


def add_doubled(fine: Tensor, coarse: Tensor) -> Tensor:
    with torch.autocast("cuda", enabled=False):  # which would widen it to single precision
        return fine + F.interpolate(coarse, scale_factor=2, mode="bilinear")


def prepare(network: nn.Module, device: torch.device) -> None:
    """Make a trained network fast on a device."""
    network.eval().requires_grad_(False).to(device, torch.bfloat16 if has_bfloat16(device) else torch.float32)
    for layer in network.modules():
        if isinstance(layer, Conv):
            layer.pack()
