"""One pass of the method: compare the deformed prior with the spokes, and improve the deformation.

Tracking and training run this same code.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ksregnet_core.encoding.operator import Encoding
from ksregnet_core.methods.iterated.layers import training_precision
from ksregnet_core.methods.iterated.model import Anatomy, Measurement, residual
from ksregnet_core.methods.iterated.network import MEMORY, UpdateNetwork
from ksregnet_core.motion.fields import components, voxel_size
from ksregnet_core.motion.filters import blur, resize, slopes
from ksregnet_core.motion.warping import integrate, warp

SQUARINGS = 4
FARTHEST = 16  # field voxels
CONTRAST_SIGMA, CONTRAST_FLOOR = 4.0, 0.005  # working pixels; share of the prior's brightness
Z_WINDOW_SIGMA, Z_WINDOW_SLABS = 9.0, 1.5  # working pixels; slabs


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
    batch, shape, zeros = len(anatomy.shading), anatomy.shading.shape[1:], anatomy.shading.new_zeros
    _, rows, columns = shape
    still = zeros(batch, components(shape), slabs, rows // 2, columns // 2)
    memory = zeros(batch * slabs, rows // 4, columns // 4, MEMORY).movedim(-1, 1)
    warped = warp(anatomy.table, still, shape)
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
    correction, shape = estimate.correction, anatomy.shading.shape[1:]
    batch, axes, slabs = estimate.velocity.shape[:3]
    voxel = voxel_size(estimate.velocity.shape[2:], correction.device)
    velocity = estimate.velocity / voxel
    with torch.no_grad():
        images = residual(anatomy, estimate.warped, resize(correction, shape), measured, encoding)
        magnitude, missing = (resize(image, correction.shape[1:]) for image in images)
        features, contrast = _features(magnitude, missing, correction)
        across = None
        if axes == 3:
            across, z_step = _through_plane(magnitude, correction + missing, contrast)
        roughness = velocity - blur(velocity, 2.0)
        context = _context(velocity, roughness, fresh, measured.streaks)

    with training_precision(network, velocity.device):
        outputs, memory = network(features, across, context, estimate.memory, slabs)
    outputs = outputs.unflatten(0, (batch, slabs)).transpose(1, 2).contiguous()
    step, stretch, doubt, detail = outputs[:, 3 - axes : 3], outputs[:, 3:4], outputs[:, 4], outputs[:, 8:12]
    gates = (outputs[:, 5:8] - 2).sigmoid()

    # Breathing mostly scales the field that is already there, so the network can ask for just that.
    velocity = velocity.addcmul(velocity, stretch, value=0.1).addcmul(gates[:, :1], roughness, value=-1)
    if axes == 3:
        taken = 3 * (outputs[:, 12:] - 0.5).sigmoid() * resize(z_step, velocity.shape[2:])[:, None]
        velocity = velocity + F.pad(taken, (0, 0, 0, 0, 0, 0, 0, 2))
    velocity = velocity.add(step, alpha=0.5).clamp(-FARTHEST, FARTHEST) * voxel
    field = integrate(velocity, SQUARINGS)

    forget, inflow = resize(gates[:, 1:], correction.shape[1:]).unbind(1)
    correction = correction.addcmul(forget, correction, value=-1).addcmul(inflow, missing, value=0.6)
    correction = correction.addcmul(F.pixel_shuffle(detail.transpose(1, 2), 2)[:, :, 0], contrast)
    return Estimate(velocity, field, warp(anatomy.table, field, shape), correction, memory, doubt)


def _features(magnitude: Tensor, missing: Tensor, correction: Tensor) -> tuple[Tensor, Tensor]:
    """The network's images. Most are relative to the local contrast, so that dim tissue looks like bright tissue."""
    slabs, rows, columns = shape = magnitude.shape[1:]
    difference, (down, right) = missing + correction, slopes(magnitude)
    energy = (difference * difference).addcmul_(down, down).addcmul_(right, right)
    coarse = blur(resize(energy, (slabs, rows // 4, columns // 4)), CONTRAST_SIGMA / 4) + CONTRAST_FLOOR**2
    contrast = resize(coarse.sqrt(), shape)
    gain = contrast.reciprocal()
    difference, down, right = difference * gain, down * gain, right * gain
    levels = magnitude.clamp(0, 4).sqrt_(), (contrast * 16).sqrt_()
    features = _as_slices(
        *levels, missing * gain, correction * gain, down, right, difference * down, difference * right
    )
    return features, contrast


def _through_plane(magnitude: Tensor, difference: Tensor, contrast: Tensor) -> tuple[Tensor, Tensor]:
    """The network's images about z; and the least-squares step along z, in slabs, over a window around each point.

    Thick slices show that motion only faintly at any one point, and the network learns it far sooner from this step.
    """
    slabs, rows, columns = shape = magnitude.shape[1:]
    steps = F.pad(magnitude.diff(dim=1), (0, 0, 0, 0, 1, 1))
    below, above, difference = steps[:, :-1] / contrast, steps[:, 1:] / contrast, difference / contrast
    slope = (below + above) / 2
    below, above, bounded = (side / side.abs().mul_(0.5).add_(1.5) for side in (below, above, slope))
    sums = resize(torch.stack([difference * bounded, slope * bounded]), (slabs, rows // 8, columns // 8))
    pull, weight = blur(sums, Z_WINDOW_SIGMA / 8, Z_WINDOW_SLABS)
    z_step = (pull / (weight + 0.03)).clamp(-1, 1)
    estimates = resize(torch.stack([4 * z_step, weight.sqrt()]), shape)
    return _as_slices(below, above, difference * below, difference * above, *estimates), z_step


def _context(velocity: Tensor, roughness: Tensor, fresh: Tensor, streaks: Tensor) -> Tensor:
    """What the network is told beside the images. In 2D the components along z are 0."""
    shape = velocity[:, 0].shape
    flat = [velocity.new_zeros(shape)] * (3 - velocity.shape[1])
    constants = fresh.expand(shape), streaks.view(-1, 1, 1, 1).expand(shape)
    return _as_slices(*flat, *(velocity / 3).unbind(1), *flat, *(roughness * 8).unbind(1), *constants)


def _as_slices(*channels: Tensor) -> Tensor:
    """From (batch, slab, y, x) images to the network's (batch × slab, channel, y, x)."""
    return torch.stack(channels, 2).flatten(0, 1)
