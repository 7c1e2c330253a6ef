"""The network's layers, and their packed form for tracking on a CPU."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ksregnet_core.devices import has_bfloat16
from ksregnet_core.methods.iterated.formulas import Value

LEAK = 0.1


class Conv(nn.Conv2d):
    """A convolution that keeps the size (or halves it, with stride 2), then a leaky ReLU unless it is `linear`."""

    def __init__(
        self, inputs: int, outputs: int, size: tuple[int, int] = (3, 3), stride: int = 1, linear: bool = False
    ) -> None:
        super().__init__(inputs, outputs, size, stride, ((size[0] - 1) // 2, (size[1] - 1) // 2))
        nn.init.kaiming_normal_(self.weight, 0.5)
        self._linear, self._packed, self.slope = linear, False, 1.0 if linear else LEAK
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


class Steps:
    """The steps that the network is made of, on tensors. Tracking on a CPU has its own, on arrays."""

    def taken_in(self, layer: Conv, x: Value) -> Value:
        return layer(x.to(layer.weight.dtype).contiguous(memory_format=torch.channels_last))

    def convolved(self, layer: Conv, x: Value) -> Value:
        return layer(x)

    def mixed(self, layer: SliceMix, x: Value, slices: int) -> Value:
        return layer.across(x, slices)

    def summed(self, first: Value, second: Value, linear: bool = False) -> Value:
        return first.add_(second) if linear else activate(first.add_(second))

    def beside(self, x: Value, memory: Value) -> Value:
        return torch.cat([x, memory.to(x.dtype)], 1)

    def with_overall(self, local: Value, x: Value, layer: nn.Linear, slices: int) -> Value:
        """Add to `local` what the layer makes of each volume's mean of `x`."""
        overall = layer(x.unflatten(0, (-1, slices)).mean((1, 3, 4)))[..., None, None]
        return activate(local + (overall if len(overall) == 1 else overall.repeat_interleave(slices, 0)))

    def with_doubled(self, fine: Value, coarse: Value) -> Value:
        with torch.autocast("cuda", enabled=False):  # which would widen it to single precision
            return fine + F.interpolate(coarse, scale_factor=2, mode="bilinear")


def prepare(network: nn.Module, device: torch.device) -> None:
    """Make a trained network fast on a device."""
    network.eval().requires_grad_(False).to(device, torch.bfloat16 if has_bfloat16(device) else torch.float32)
    for layer in network.modules():
        if isinstance(layer, Conv):
            layer.pack()
