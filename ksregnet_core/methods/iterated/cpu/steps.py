"""`layers.Steps` for one volume, on arrays. Torch takes longer to start on most of them than these take to finish."""

import numpy as np
from torch import nn

from ksregnet_core.compiled import loop, single
from ksregnet_core.methods.iterated import network
from ksregnet_core.methods.iterated.cpu import channels, convolution
from ksregnet_core.methods.iterated.cpu.channels import NETWORK_ARRAY, activated, as_array, as_tensor, narrow, widen
from ksregnet_core.methods.iterated.layers import LEAK, Conv, SliceMix, Steps
from ksregnet_core.methods.iterated.network import MEMORY, UpdateNetwork


class CpuSteps(Steps):
    """Arrays are as `channels` has them. The first of two is changed in place."""

    def __init__(self, trained: UpdateNetwork, slices: int) -> None:
        self._overall = trained.overall.weight.float().numpy(), trained.overall.bias.float().numpy()
        own = slices == 1 and convolution.SUITS_THIS_CPU
        layers = (layer for layer in trained.children() if type(layer) is Conv and layer.in_channels % 4 == 0)
        self._convolutions = {layer: convolution.Convolution(layer) for layer in layers} if own else {}

    def convolved(self, layer: Conv, x: np.ndarray) -> np.ndarray:
        return self._convolutions[layer](x) if self._convolutions else as_array(layer(as_tensor(x)))

    taken_in = convolved

    def mixed(self, layer: SliceMix, x: np.ndarray, slices: int) -> np.ndarray:
        return x if slices == 1 else as_array(layer.across(as_tensor(x), slices))

    def summed(self, first: np.ndarray, second: np.ndarray, linear: bool = False) -> np.ndarray:
        return _summed(first, second, 1.0 if linear else LEAK)

    def beside(self, x: np.ndarray, memory: np.ndarray) -> np.ndarray:
        return _beside(x, memory)

    def with_overall(self, local: np.ndarray, x: np.ndarray, layer: nn.Linear, slices: int) -> np.ndarray:
        return _with_overall(local, x, *self._overall, LEAK)

    def with_doubled(self, fine: np.ndarray, coarse: np.ndarray) -> np.ndarray:
        return _with_doubled(fine, coarse)


@loop(f"{NETWORK_ARRAY}({NETWORK_ARRAY}, {NETWORK_ARRAY}, f4)", channels)
def _summed(first: np.ndarray, second: np.ndarray, slope: float) -> np.ndarray:
    total, more = first.ravel(), second.ravel()
    for i in range(len(total)):
        total[i] = activated(widen(total[i]) + widen(more[i]), slope)
    return first


@loop(f"{NETWORK_ARRAY}({NETWORK_ARRAY}, f4[:, :, :, ::1])", channels, network)
def _beside(x: np.ndarray, memory: np.ndarray) -> np.ndarray:
    slabs, rows, columns, depth = x.shape
    out = np.empty((slabs, rows, columns, depth + MEMORY), x.dtype)
    both, own, kept = out.reshape(-1, depth + MEMORY), x.reshape(-1, depth), memory.reshape(-1, MEMORY)
    for pixel in range(len(both)):
        for channel in range(depth):
            both[pixel, channel] = own[pixel, channel]
        rest = both[pixel, depth:]
        for channel in range(MEMORY):
            rest[channel] = narrow(kept[pixel, channel])
    return out


@loop(f"{NETWORK_ARRAY}({NETWORK_ARRAY}, {NETWORK_ARRAY}, f4[:, ::1], f4[::1], f4)", channels)
def _with_overall(local: np.ndarray, x: np.ndarray, weight: np.ndarray, bias: np.ndarray, slope: float) -> np.ndarray:
    depth = len(bias)
    pixels, total, overall = x.reshape(-1, depth), np.zeros_like(bias), np.empty_like(bias)
    for pixel in pixels:
        for channel in range(depth):
            total[channel] += widen(pixel[channel])
    for new in range(depth):
        product = np.float32(0)
        for channel in range(depth):
            product += weight[new, channel] * total[channel]
        overall[new] = bias[new] + product / np.float32(len(pixels))
    for pixel in local.reshape(-1, depth):
        for channel in range(depth):
            pixel[channel] = activated(widen(pixel[channel]) + overall[channel], slope)
    return local


@loop(f"{NETWORK_ARRAY}({NETWORK_ARRAY}, {NETWORK_ARRAY})", channels)
def _with_doubled(fine: np.ndarray, coarse: np.ndarray) -> np.ndarray:
    """Bilinear doubling is to repeat each pixel and blur by (1, 2, 1) / 4, which makes every sweep a long one."""
    slabs, rows, columns, depth = coarse.shape
    size = 2 * columns * depth
    repeated, wide = np.empty((2 * columns + 2, depth), coarse.dtype), np.empty((rows, size), np.float32)
    flat, words = repeated.ravel(), repeated.view(np.uint64)
    before, here, after = flat[:size], flat[depth:], flat[2 * depth :]
    for z in range(slabs):
        for y in range(rows):
            source = coarse[z, y].view(np.uint64)
            for word in range(words.shape[1]):
                for x in range(len(words)):
                    words[x, word] = source[min(max(x - 1, 0) // 2, columns - 1), word]
            for i in range(size):
                wide[y, i] = single(0.25) * (widen(before[i]) + widen(after[i])) + single(0.5) * widen(here[i])
        for y in range(2 * rows):
            near, far, out = wide[y // 2], wide[min(max(y // 2 + 2 * (y % 2) - 1, 0), rows - 1)], fine[z, y].ravel()
            for i in range(size):
                out[i] = narrow(widen(out[i]) + single(0.75) * near[i] + single(0.25) * far[i])
    return fine
