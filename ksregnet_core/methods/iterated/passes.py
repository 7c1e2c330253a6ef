"""One pass of the method: compare the deformed prior with the spokes, and improve the deformation.

Tracking and training run this same code.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ksregnet_core.encoding.operator import Encoding
from ksregnet_core.methods.iterated.model import Anatomy, Measurement, residual
from ksregnet_core.methods.iterated.network import CONTEXT, MEMORY, UpdateNetwork
from ksregnet_core.motion.fields import components, integrate, warp
from ksregnet_core.motion.filters import blur, resize, slopes

SQUARINGS = 4
FARTHEST = 32  # working pixels or slabs
CONTRAST_SIGMA, CONTRAST_FLOOR = 4.0, 0.005  # working pixels; share of the prior's brightness


class Estimate(NamedTuple):
    """All that one pass hands to the next, within a frame or across frames.

    The network and the fields work on slabs: slices, or groups of thin ones.
    """

    velocity: Tensor  # (batch, component, slab, y / 2, x / 2), in box units
    field: Tensor  # the velocity, integrated
    warped: Tensor  # the anatomy's table pulled through the field, (batch, channel, z, y, x)
    correction: Tensor  # (batch, slab, y, x): changes that are not motion, such as flow, and noise in the prior
    memory: Tensor  # the network's own
    doubt: Tensor  # (batch, slab, y / 2, x / 2): the log of the error that it expects, in working pixels


def at_rest(anatomy: Anatomy, slabs: int) -> Estimate:
    """The estimate before any spoke."""
    batch, *shape = anatomy.shading.shape
    _, rows, columns = shape
    zeros = anatomy.shading.new_zeros
    still = zeros(batch, components(tuple(shape)), slabs, rows // 2, columns // 2)
    memory = zeros(batch * slabs, rows // 4, columns // 4, MEMORY).movedim(-1, 1)
    warped = warp(anatomy.table, resize(still, shape))
    return Estimate(still, still, warped, zeros(batch, slabs, rows, columns), memory, still[:, 0])


def improve(
    network: UpdateNetwork,
    anatomy: Anatomy,
    measured: Measurement,
    encoding: Encoding[Tensor],
    estimate: Estimate,
    fresh: Tensor,
) -> Estimate:
    """`encoding` is aimed at the measurement. `fresh` is a scalar: 1 on the first pass over these spokes, else 0."""
    velocity, correction, shape = estimate.velocity, estimate.correction, anatomy.shading.shape[1:]
    batch, axes, slabs, rows, columns = velocity.shape
    per_voxel = voxel_size(velocity)
    with torch.no_grad():
        images = residual(anatomy, estimate.warped, resize(correction, shape), measured, encoding)
        magnitude, missing = (resize(image, correction.shape[1:]) for image in images)
        features, across, contrast = _features(magnitude, missing, correction)
        roughness = velocity - blur(velocity, 2.0)
        context = velocity.new_zeros(batch, slabs, rows, columns, CONTEXT)
        context[..., 3 - axes : 3] = (velocity / (6 * per_voxel)).movedim(1, -1)
        context[..., 6 - axes : 6] = (roughness * (4 / per_voxel)).movedim(1, -1)
        context[..., 6], context[..., 7] = fresh, measured.streaks[:, None, None, None]

    with torch.autocast("cuda", torch.bfloat16, enabled=network.training and velocity.is_cuda, cache_enabled=False):
        outputs, memory = network(features, across, _as_slices(context), estimate.memory, slabs)
    outputs = outputs.unflatten(0, (batch, slabs)).transpose(1, 2).contiguous()
    step, (stretch, smoothing, keep, doubt, inflow) = outputs[:, 3 - axes : 3], outputs[:, 3:8].unbind(1)

    # Breathing mostly scales the field that is already there, so the network can ask for just that.
    velocity = (
        velocity * (1 + 0.1 * stretch[:, None]) + step * per_voxel - (smoothing[:, None] - 2).sigmoid() * roughness
    )
    velocity = velocity.clamp(-FARTHEST * per_voxel, FARTHEST * per_voxel)
    detail = F.pixel_shuffle(outputs[:, 8:].transpose(1, 2), 2)[:, :, 0]
    keep, inflow = resize(torch.stack([keep, inflow - 2.5]).sigmoid(), correction.shape[1:])
    correction = keep * correction + inflow * missing + detail * contrast
    field = integrate(velocity, SQUARINGS)
    return Estimate(velocity, field, warp(anatomy.table, resize(field, shape)), correction, memory, doubt)


def voxel_size(field: Tensor) -> Tensor:
    """A slab and a working pixel in box units, to broadcast against the field."""
    slabs, rows, columns = field.shape[2:]
    sizes = [field.new_full((1, 1, 1), size) for size in (2 / slabs, 1 / rows, 1 / columns)]
    return torch.stack(sizes[-field.shape[1] :])


def _features(magnitude: Tensor, missing: Tensor, correction: Tensor) -> tuple[Tensor, Tensor | None, Tensor]:
    """The network's inputs. Most are relative to the local contrast, so that dim tissue looks like bright tissue."""
    difference, (down, right) = missing + correction, slopes(magnitude)
    energy = down * down + right * right + difference * difference
    contrast = (blur(energy, CONTRAST_SIGMA) + CONTRAST_FLOOR**2).sqrt()
    missing, correction, down, right = torch.stack([missing, correction, down, right]) / contrast
    difference = missing + correction
    levels = [magnitude.clamp(0, 4).sqrt(), 0.5 * contrast.log() + 1.5]
    features = torch.stack([*levels, missing, correction, down, right, difference * down, difference * right], -1)
    if magnitude.shape[1] == 1:
        return _as_slices(features), None, contrast
    steps = F.pad(magnitude.diff(dim=1), (0, 0, 0, 0, 1, 1))
    below, above = ((0.3 * side / contrast).tanh() * 2 for side in (steps[:, :-1], steps[:, 1:]))
    across = torch.stack([below, above, difference * below, difference * above], -1)
    return _as_slices(features), _as_slices(across), contrast


def _as_slices(stacked: Tensor) -> Tensor:
    """From (batch, slab, y, x, channel) to the network's (batch × slab, channel, y, x), channels last in memory."""
    return stacked.flatten(0, 1).movedim(-1, 1)
