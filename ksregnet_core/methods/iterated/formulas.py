"""The arithmetic of a pass at one point. `passes` gives these whole tensors, and `cpu.loops` one number at a time."""

from typing import Any

import torch

from ksregnet_core.compiled import formula, single

Value = Any  # a tensor; or on a CPU an array, or a single number

TINY = 1e-12
DARK = 0.05  # of the brightness: the phase of anything much darker is noise, and is taken as 0
CONTRAST_FLOOR = 0.005  # of the brightness
FARTHEST = 16  # field voxels
PASSBAND = 0.35  # cycles per working pixel; from there the spectrum tapers to nothing at 0.5
KNEE = 0.15  # cycles per working pixel, above which the residual is damped so that streaks stay small

# The network's outputs, by channel. There is a step for each of z, y and x, and a detail for each of 2 × 2 pixels.
STEP, STRETCH, DOUBT, SMOOTH, FORGET, INFLOW, DETAIL, HEED = 0, 3, 4, 5, 6, 7, 8, 12


@formula
def taper(k: Value) -> Value:
    """The low-pass filter along x and along y. Prior and spokes both get it, so that neither rings."""
    beyond = torch.clamp((abs(k) - single(PASSBAND)) * single(1 / (0.5 - PASSBAND)), 0, 1)
    return single(1) - beyond * beyond * (single(3) - single(2) * beyond)


@formula
def sample_weight(kx: Value, ky: Value, density: Value) -> Value:
    """It gives the residual much the same spectrum whatever the number and pattern of the spokes."""
    squared = kx * kx + ky * ky
    return density * (squared < single(0.25)) * torch.rsqrt(single(1) + squared * single(1 / KNEE**2))


@formula
def streaks(overshoot: Value, coils: int) -> Value:
    """How much streaking to expect. A spoke stands in for its missing neighbours, so an error on the spoke itself
    comes back too large, by a mean factor of `overshoot`."""
    return torch.clamp(torch.log(overshoot / coils**0.5) - 0.7, -1.5, 1.5)


@formula
def split(real: Value, imaginary: Value, shading: Value) -> tuple[Value, Value, Value]:
    """The warped prior's shaded magnitude, and the cosine and sine of its phase."""
    leaning = real + single(DARK)
    size = torch.rsqrt(leaning * leaning + imaginary * imaginary + single(TINY))
    cosine, sine = leaning * size, imaginary * size
    return (real * cosine + imaginary * sine) * shading, cosine, sine


@formula
def energy(difference: Value, down: Value, right: Value) -> Value:
    """Its local mean is the square of the contrast."""
    return difference * difference + down * down + right * right + single(CONTRAST_FLOOR * CONTRAST_FLOOR)


@formula
def features(
    magnitude: Value, missing: Value, correction: Value, down: Value, right: Value, contrast: Value
) -> tuple[Value, ...]:
    """The network's images. Most are relative to the local contrast, so that dim tissue looks like bright tissue."""
    gain = single(1) / contrast
    missing, correction, down, right = missing * gain, correction * gain, down * gain, right * gain
    level, scale = torch.sqrt(torch.clamp(magnitude, 0, 4)), torch.sqrt(contrast * single(16))
    return level, scale, missing, correction, down, right, (missing + correction) * down, (missing + correction) * right


@formula
def context(velocity: Value, roughness: Value) -> tuple[Value, Value]:
    """What the network is told of one component of the velocity, which is in field voxels."""
    return velocity * single(1 / 3), roughness * single(8)


@formula
def gate(output: Value) -> Value:
    return torch.sigmoid(output - single(2))


@formula
def heeded(z_step: Value, output: Value) -> Value:
    """The part of the least-squares step along z that is added to the network's own."""
    return single(6) * torch.sigmoid(output - single(0.5)) * z_step


@formula
def next_velocity(velocity: Value, roughness: Value, step: Value, stretch: Value, smooth: Value) -> Value:
    """Breathing mostly scales the field that is already there, so the network can ask for just that."""
    change = single(0.5) * step + single(0.1) * stretch * velocity - smooth * roughness
    return torch.clamp(velocity + change, -FARTHEST, FARTHEST)


@formula
def next_correction(
    correction: Value, missing: Value, contrast: Value, forget: Value, inflow: Value, detail: Value
) -> Value:
    return correction - forget * correction + single(0.6) * inflow * missing + detail * contrast


@formula
def next_memory(memory: Value, share: Value, news: Value) -> Value:
    return memory + torch.sigmoid(share) * (single(2) * torch.sigmoid(news + news) - single(1) - memory)
