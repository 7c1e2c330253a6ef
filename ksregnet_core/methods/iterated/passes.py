"""One pass of the method: compare the deformed prior with the spokes, and improve the deformation.

Training and tracking on a GPU run this code. `cpu.passes` takes the same steps, and a test holds the two together.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ksregnet_core.devices import training_precision
from ksregnet_core.encoding.operator import Encoding
from ksregnet_core.methods.iterated import formulas
from ksregnet_core.methods.iterated.formulas import DETAIL, DOUBT, HEED, SMOOTH, STRETCH
from ksregnet_core.methods.iterated.model import Anatomy, Measurement, residual
from ksregnet_core.methods.iterated.network import MEMORY, UpdateNetwork
from ksregnet_core.motion.fields import components, voxel_size
from ksregnet_core.motion.filters import blur, resize, slopes
from ksregnet_core.motion.warping import integrate, warp

SQUARINGS = 4
CONTRAST_SIGMA, ROUGHNESS_SIGMA = 4.0, 2.0  # working pixels; field voxels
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
            across, z_step = through_plane(magnitude, correction + missing, contrast)
        roughness = velocity - blur(velocity, ROUGHNESS_SIGMA)
        context = _context(velocity, roughness, fresh, measured.streaks)

    with training_precision(network, velocity.device):
        outputs, notes = network(features, across, context, estimate.memory, slabs)
    memory = formulas.next_memory(estimate.memory, *notes.float().chunk(2, 1))
    outputs = outputs.float().unflatten(0, (batch, slabs)).transpose(1, 2).contiguous()
    step, gates = outputs[:, 3 - axes : 3], formulas.gate(outputs[:, SMOOTH:DETAIL])
    if axes == 3:
        step = step + F.pad(formulas.heeded(z_step, outputs[:, HEED])[:, None], (0, 0, 0, 0, 0, 0, 0, 2))
    velocity = formulas.next_velocity(velocity, roughness, step, outputs[:, STRETCH, None], gates[:, :1]) * voxel
    field = integrate(velocity, SQUARINGS)

    forget, inflow = resize(gates[:, 1:], correction.shape[1:]).unbind(1)
    detail = F.pixel_shuffle(outputs[:, DETAIL:HEED].transpose(1, 2), 2)[:, :, 0]
    correction = formulas.next_correction(correction, missing, contrast, forget, inflow, detail)
    return Estimate(velocity, field, warp(anatomy.table, field, shape), correction, memory, outputs[:, DOUBT])


def _features(magnitude: Tensor, missing: Tensor, correction: Tensor) -> tuple[Tensor, Tensor]:
    """The network's images, and the local contrast."""
    slabs, rows, columns = shape = magnitude.shape[1:]
    down, right = slopes(magnitude)
    energy = resize(formulas.energy(missing + correction, down, right), (slabs, rows // 4, columns // 4))
    contrast = resize(blur(energy, CONTRAST_SIGMA / 4).sqrt(), shape)
    return _as_slices(*formulas.features(magnitude, missing, correction, down, right, contrast)), contrast


def through_plane(magnitude: Tensor, difference: Tensor, contrast: Tensor) -> tuple[Tensor, Tensor]:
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
    return _as_slices(below, above, difference * below, difference * above, *estimates), resize(
        z_step, (slabs, rows // 2, columns // 2)
    )


def _context(velocity: Tensor, roughness: Tensor, fresh: Tensor, streaks: Tensor) -> Tensor:
    """What the network is told beside the images. In 2D the components along z are 0."""
    shape = velocity[:, 0].shape
    flat = [velocity.new_zeros(shape)] * (3 - velocity.shape[1])
    constants = fresh.expand(shape), streaks.view(-1, 1, 1, 1).expand(shape)
    velocity, roughness = formulas.context(velocity, roughness)
    return _as_slices(*flat, *velocity.unbind(1), *flat, *roughness.unbind(1), *constants)


def _as_slices(*channels: Tensor) -> Tensor:
    """From (batch, slab, y, x) images to the network's (batch × slab, channel, y, x)."""
    return torch.stack(channels, 2).flatten(0, 1)
