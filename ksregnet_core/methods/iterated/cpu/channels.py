"""Between planes of single-precision numbers and the network's arrays, whose channels lie side by side.

Those hold bfloat16 where the processor has it. NumPy lacks that type, so its bits are handled as integers.
"""

import numpy as np
import torch
from torch import Tensor

from ksregnet_core.compiled import formula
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


@formula
def activated(value: np.float32, slope: float) -> np.number:
    """After a leaky ReLU, as the network stores it."""
    return narrow(max(value, value * np.float32(slope)))


def as_array(tensor: Tensor) -> np.ndarray:
    """From a (slab, channel, y, x) tensor; a view, if its channels lie last."""
    tensor = tensor.contiguous(memory_format=torch.channels_last)
    return (tensor.view(torch.uint16) if HALVED else tensor).numpy().transpose(0, 2, 3, 1)


def as_tensor(array: np.ndarray) -> Tensor:
    return torch.from_numpy(array.transpose(0, 3, 1, 2)).view(PRECISION)


def zeros(slabs: int, rows: int, columns: int, channels: int) -> np.ndarray:
    return np.zeros((slabs, rows, columns, channels), np.uint16 if HALVED else np.float32)
