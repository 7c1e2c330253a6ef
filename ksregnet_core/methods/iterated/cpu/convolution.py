"""One slice's convolutions, on the bfloat16 instructions of AVX-512.

oneDNN's kernels are as fast, but at this size torch takes as long to find one as it then runs. With AMX they win.
"""

import numpy as np
import torch
import torch.nn.functional as F
from numba.core.registry import cpu_target

from ksregnet_core.compiled import loop
from ksregnet_core.methods.iterated.cpu import tiles
from ksregnet_core.methods.iterated.cpu.channels import HALVED, NETWORK_ARRAY
from ksregnet_core.methods.iterated.cpu.tiles import LANES, PIXELS, write_tile
from ksregnet_core.methods.iterated.layers import Conv

_, _, _FEATURES = cpu_target.target_context.codegen().magic_tuple()  # what Numba compiles for, which users can set
SUITS_THIS_CPU = HALVED and "+avx512bf16" in _FEATURES and "+amx-bf16" not in _FEATURES


class Convolution:
    """A square `Conv` on (1, y, x, channel) arrays, with a multiple of four channels coming in."""

    def __init__(self, layer: Conv) -> None:
        spare = -layer.out_channels % LANES
        weight = F.pad(layer.weight.movedim(1, -1).flatten(1), (0, 0, 0, spare))
        words = weight.contiguous().view(torch.uint32).unflatten(0, (-1, LANES)).mT.contiguous()
        bias = F.pad(layer.get_parameter("bias").float(), (0, spare))
        geometry = layer.out_channels, layer.kernel_size[0], layer.stride[0], int(layer.padding[0])
        self._layer = words.numpy(), bias.numpy(), layer.slope, *geometry

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return _convolve(x, *self._layer)


if SUITS_THIS_CPU:

    @loop(f"{NETWORK_ARRAY}({NETWORK_ARRAY}, u4[:, :, ::1], f4[::1], f4, i8, i8, i8, i8)", tiles)
    def _convolve(
        x: np.ndarray,
        weights: np.ndarray,
        bias: np.ndarray,
        slope: float,
        outputs: int,
        size: int,
        stride: int,
        rim: int,
    ) -> np.ndarray:
        given = x[0].reshape(x.shape[1], -1).view(np.uint32)
        depth, rows, columns = x.shape[3] // 2, x.shape[1] // stride, x.shape[2] // stride
        pitch = given.shape[1] + 2 * rim * depth
        words = np.zeros((len(given) + 2 * rim) * pitch, np.uint32)
        for y in range(len(given)):
            line = words[(y + rim) * pitch + rim * depth :]
            for i in range(given.shape[1]):
                line[i] = given[y, i]
        steps = np.array([y * pitch + i for y in range(size) for i in range(0, size * depth, 2)])
        corners = np.zeros(rows * columns + PIXELS, np.int64)
        for y in range(rows):
            for i in range(columns):
                corners[y * columns + i] = stride * (y * pitch + i * depth)

        # A tile is always written whole. What it spills is overwritten later, or lies past the end.
        out = np.empty(len(corners) * len(bias), np.uint16)
        for block in range(len(weights) - 1, -1, -1):
            own, offsets, channels = weights[block], bias[block * LANES :], out[block * LANES :]
            for first in range(0, rows * columns, PIXELS):
                write_tile(words, corners[first:], steps, own, offsets, slope, channels[first * outputs :], outputs)
        return out[: rows * columns * outputs].reshape(1, rows, columns, outputs)
