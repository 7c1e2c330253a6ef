"""The processes that share a run under `torchrun`. Without it there is one."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
import torch.distributed as dist
from torch import Tensor

from ksregnet_core.devices import choose_device


@contextmanager
def joined(device: str) -> Iterator[torch.device]:
    """Join the other processes, if `torchrun` started this one. It gives the device: with GPUs, one a process."""
    if not dist.is_torchelastic_launched():
        yield choose_device(device)
        return
    on = choose_device(device)
    if on.type == "cuda":
        on = choose_device(device if ":" in device else f"cuda:{os.environ['LOCAL_RANK']}")
        torch.cuda.set_device(on)
    dist.init_process_group("nccl" if on.type == "cuda" else "gloo")
    try:
        yield on
    finally:
        dist.destroy_process_group()


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def count() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def averaged(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Each tensor's mean over the processes, in one exchange."""
    if count() == 1:
        return list(tensors)
    flat = torch.cat([tensor.flatten() for tensor in tensors])
    dist.all_reduce(flat)
    means = (flat / count()).split([tensor.numel() for tensor in tensors])
    return [torch.empty_like(old).copy_(mean.view(old.shape)) for old, mean in zip(tensors, means, strict=True)]


def from_first(value: object) -> object:
    """The first process's value, so that only its machine needs the run's folder."""
    box = [value]
    if count() > 1:
        dist.broadcast_object_list(box)
    return box[0]
