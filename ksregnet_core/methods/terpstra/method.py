"""Two reconstructions times two estimators. A method's name lists the networks that it has."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn

from ksregnet_core import weights
from ksregnet_core.devices import has_bfloat16
from ksregnet_core.geometry import Vector
from ksregnet_core.methods.terpstra.dautomap import Dautomap
from ksregnet_core.methods.terpstra.flow import optical_flow
from ksregnet_core.methods.terpstra.spynet import Spynet
from ksregnet_core.methods.terpstra.two_steps import TwoSteps
from ksregnet_core.motion.filters import blur

NETWORKS = {"dautomap": Dautomap, "spynet": Spynet}
SLICES_AT_ONCE = 4
RIPPLE_PX = 2.0  # SPyNET's field ripples from pixel to pixel, which would fold it here and there


class Parts(nn.ModuleDict):
    """A method's networks. Where it has none for a step, the conventional way stands in."""

    def __init__(self, name: str) -> None:
        super().__init__({part: make() for part, make in NETWORKS.items() if part in name.split("-")})

    def reconstruct(self, gridded: Tensor) -> Tensor:
        return _by_slices(partial(run, self["dautomap"]), gridded) if "dautomap" in self else gridded.abs()

    def estimate(self, reference: Tensor, frame: Tensor) -> Tensor:
        if "spynet" not in self:
            return _by_slices(optical_flow, reference, frame)
        return blur(_by_slices(partial(run, self["spynet"]), reference, frame), RIPPLE_PX)


def terpstra(
    prior: Tensor, spacing_mm: Vector, coil_maps: Tensor | None, weights_file: Path | str | None, name: str
) -> TwoSteps:
    """The `Method` of that name. It follows motion within each slice, and not through it."""
    parts = Parts(name)
    if len(parts):
        weights.load(parts, name, weights_file)
    parts.requires_grad_(False).to(prior.device)
    return TwoSteps(prior, spacing_mm, coil_maps, parts.reconstruct, parts.estimate)


def run(network: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
    """In bfloat16, where the hardware has it."""
    device = inputs[0].device
    with torch.autocast(device.type, torch.bfloat16, has_bfloat16(device), cache_enabled=False):
        return network(*inputs).float()


def _by_slices(step: Callable[..., Tensor], *images: Tensor) -> Tensor:
    """A few at a time, so that memory does not grow with their number."""
    return torch.cat([step(*few) for few in zip(*(image.split(SLICES_AT_ONCE) for image in images), strict=True)])
