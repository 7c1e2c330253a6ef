"""Between planes of single-precision numbers and the network's arrays, whose channels lie side by side.

Those hold bfloat16 where the processor has it. NumPy lacks that type, so its bits are handled as integers.
"""

import numpy as np
import torch
from torch import Tensor

from ksregnet_core.compiled import formula, loop, single
from ksregnet_core.devices import has_bfloat16

HALVED = has_bfloat16(torch.device("cpu"))
PRECISION = torch.bfloat16 if HALVED else torch.float32
NETWORK_ARRAY = f"{'u2' if HALVED else 'f4'}[:, :, :, ::1]"  # (slab, y, x, channel)

if HALVED:

    @formula
    def narrow(value: np.float32) -> np.number:
        return np.uint16((np.float32(value).view(np.uint32) + np.uint32(0x8000)) >> np.uint32(16))

    @formula
    def widen(stored: np.number) -> np.float32:
        return np.uint32(np.uint32(stored) << np.uint32(16)).view(np.float32)

else:

    @formula
    def narrow(value: np.float32) -> np.number:
        return value

    @formula
    def widen(stored: np.number) -> np.float32:
        return np.float32(stored)


def as_array(tensor: Tensor) -> np.ndarray:
    """From a (slab, channel, y, x) tensor; a view, if its channels lie last."""
    tensor = tensor.contiguous(memory_format=torch.channels_last)
    return (tensor.view(torch.uint16) if HALVED else tensor).numpy().transpose(0, 2, 3, 1)


def as_tensor(array: np.ndarray) -> Tensor:
    return torch.from_numpy(array.transpose(0, 3, 1, 2)).view(PRECISION)


def zeros(slabs: int, rows: int, columns: int, channels: int) -> np.ndarray:
    return np.zeros((slabs, rows, columns, channels), np.uint16 if HALVED else np.float32)


def add_doubled(fine: Tensor, coarse: Tensor) -> Tensor:
    """As `layers.add_doubled`, in place."""
    fine = fine.contiguous(memory_format=torch.channels_last)
    _add_doubled(as_array(fine), as_array(coarse))
    return fine


@loop(f"void({NETWORK_ARRAY}, {NETWORK_ARRAY})")
def _add_doubled(fine: np.ndarray, coarse: np.ndarray) -> None:
    """Bilinear doubling is to repeat each pixel and blur by (1, 2, 1) / 4, which makes every sweep a long one."""
    slabs, rows, columns, channels = coarse.shape
    size = 2 * columns * channels
    repeated, wide = np.empty((2 * columns + 2, channels), coarse.dtype), np.empty((rows, size), np.float32)
    flat, words = repeated.ravel(), repeated.view(np.uint64)
    before, here, after = flat[:size], flat[channels:], flat[2 * channels :]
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
