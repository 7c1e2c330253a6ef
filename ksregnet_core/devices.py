"""Where tensors live, and how precise they are there."""

from contextlib import AbstractContextManager, nullcontext
from functools import cache

import numpy as np
import torch
from numpy.typing import DTypeLike

from ksregnet_core.errors import InputError


def choose_device(name: str = "auto") -> torch.device:
    """`auto` is the GPU where there is one. The others are `cpu`, `cuda` and `cuda:N`."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    present = ["cpu", *(["cuda", *gpus] if gpus else [])]
    if name not in present:
        raise InputError(f"there is no device {name!r} here: choose from auto, {', '.join(present)}")
    return torch.empty(0, device=name).device


def to_tensor(array: np.ndarray, dtype: DTypeLike, device: torch.device) -> torch.Tensor:
    """Of any array, strided or read-only. On a CPU the two share memory where they can."""
    return torch.from_numpy(np.require(array, dtype, ["C", "W"])).to(device)


@cache
def has_bfloat16(device: torch.device) -> bool:
    """In hardware. Networks are trained and run in it where that is so, at twice the speed."""
    return torch.cuda.is_bf16_supported(False) if device.type == "cuda" else torch.cpu._is_avx512_bf16_supported()


def training_precision(network: torch.nn.Module, device: torch.device) -> AbstractContextManager:
    if network.training and has_bfloat16(device):
        return torch.autocast(device.type, torch.bfloat16, cache_enabled=False)
    return nullcontext()
