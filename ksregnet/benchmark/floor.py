"""The least time that the default method's frame could take on this CPU, from its measured rates."""

import timeit
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy import fft
from torch import Tensor, nn

from ksregnet_core.methods.iterated.method import Iterated
from ksregnet_core.methods.iterated.runners import TensorPasses

OVERSAMPLING = 1.25  # of FINUFFT's grid
PRODUCT_SIDE, REPEATS = 1024, 30


class Floor(NamedTuple):
    passes: float  # in the median frame
    parts_ms: dict[str, float]


@torch.inference_mode()
def floor(method: Iterated, frames: Sequence[tuple[np.ndarray, np.ndarray]], image_bytes: int) -> Floor:
    """The FFTs alone, the network's arithmetic at the rate of a large matrix product, and one copy of every array."""
    network, anatomy, grid = method.parts
    passes, products, activation_bytes = _count(method, frames)
    slices, rows, columns = grid.shape
    sides = [fft.next_fast_len(int(OVERSAMPLING * count)) for count in (rows, columns)]
    images = np.ones((slices * anatomy.maps.shape[2], *sides), np.complex64)
    transform_ms = _fastest_ms(lambda: fft.fft2(images, workers=torch.get_num_threads()))

    matrix = torch.rand(PRODUCT_SIDE, PRODUCT_SIDE).to(network.head.weight.dtype)
    product_ms = _fastest_ms(lambda: matrix @ matrix) / PRODUCT_SIDE**3

    read = activation_bytes + sum(x.nbytes for x in (*network.parameters(), *anatomy))
    source, target = torch.ones(2, (read + image_bytes) // 4).unbind()
    byte_ms = _fastest_ms(lambda: target.copy_(source)) / source.nbytes
    return Floor(
        passes,
        {
            "FFTs": (2 * passes + 1) * transform_ms,  # there and back in each pass, and once more to judge the fit
            "arithmetic": passes * products * product_ms,
            "bytes": (passes * read + image_bytes) * byte_ms,
        },
    )


def _count(method: Iterated, frames: Sequence[tuple[np.ndarray, np.ndarray]]) -> tuple[float, int, int]:
    """The passes of the median frame; and the multiplications of one pass, and the bytes that its layers give."""
    network, outputs, state = method.parts[0], {}, None
    passes: list[list[None]] = []
    with network.register_forward_hook(lambda *_: passes[-1].append(None)):
        for frame in frames:
            passes.append([])
            state = method.fit(*frame, state).state

    def note(layer: nn.Module, _: object, output: Tensor) -> None:
        outputs[layer] = output

    for layer in network.children():
        layer.register_forward_hook(note)
    on_tensors = TensorPasses(*method.parts)
    on_tensors.improve(method.measure(*frames[0])[0], on_tensors.at_rest, fresh=True)
    products = sum(output.numel() * layer.get_parameter("weight")[0].numel() for layer, output in outputs.items())
    return float(np.median([*map(len, passes[1:])])), products, sum(output.nbytes for output in outputs.values())


def _fastest_ms(work: Callable[[], object]) -> float:
    return 1000 * min(timeit.repeat(work, number=1, repeat=REPEATS))
