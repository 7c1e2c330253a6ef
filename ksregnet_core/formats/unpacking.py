"""Reading voxels that may be compressed, without believing what a header or a stream says of its own size."""

import io
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ksregnet_core import limits
from ksregnet_core.errors import InputError

BLOCK_BYTES = 4 * limits.MIB


def check_voxels(shape: Sequence[int], voxel_bytes: int, limit: limits.Limit, source: Path | str) -> None:
    if min(shape, default=0) < 1:
        raise InputError(f"{source} has no voxels")
    limit.check(math.prod(shape), source)
    limits.FILE_BYTES.check(math.prod(shape) * voxel_bytes, source)


def read_voxels(stream: io.BufferedIOBase, shape: Sequence[int], dtype: np.dtype) -> np.ndarray:
    """An array whose first axis runs fastest. Memory is taken as bytes arrive; too few of them raise `EOFError`."""
    data, size = bytearray(), math.prod(shape) * dtype.itemsize
    while len(data) < size:
        if not (block := stream.read(min(size - len(data), BLOCK_BYTES))):
            raise EOFError
        data += block
    return np.frombuffer(data, dtype).reshape(shape, order="F")
