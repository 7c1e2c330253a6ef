"""What a pass is judged by. Each term is scaled to read roughly as an error in working pixels."""

from typing import NamedTuple

import torch
from torch import Tensor

from ksregnet.training.iterated.episodes import Truth
from ksregnet_core.methods.iterated.model import Anatomy, view
from ksregnet_core.methods.iterated.passes import Estimate
from ksregnet_core.motion.fields import jacobian, voxel_size

VOLUME = (1, 2, 3)


class Losses(NamedTuple):
    field: Tensor  # against known motion
    image: Tensor  # where the heart's own motion is not known
    contour: Tensor  # one minus a soft Dice, where there are contours
    roughness: Tensor  # of the motion that is not known, and any near fold
    correction: Tensor  # what the corrected image still misses
    doubt: Tensor  # how badly the network foretells its own error


WEIGHTS = (1.0, 1.0, 1.5, 1.0, 0.3, 0.03)


def judge(anatomy: Anatomy, truth: Truth, estimate: Estimate) -> Losses:
    unknown, field = 1 - truth.known, estimate.field
    in_plane = torch.full_like(truth.slice_px, 2)
    to_px = torch.stack([truth.slice_px, in_plane, in_plane][-field.shape[1] :], 1)
    off = field * (to_px / voxel_size(field.shape[2:], field.device)) - truth.field
    error = (off.square().sum(1) + 0.02**2).sqrt()
    surprise = error.detach() * (-estimate.doubt.clamp(-5, 5)).exp() + estimate.doubt

    magnitude, contour = view(anatomy, estimate.warped).magnitude, estimate.warped[:, 2]
    mismatch = _gentle((magnitude - truth.image) / truth.contrast)
    remaining = _gentle((magnitude.detach() + estimate.correction - truth.image) / truth.contrast)
    missed = (contour - truth.contour).abs().sum(VOLUME, True) / ((contour + truth.contour).sum(VOLUME, True) + 30)

    bends = sum(off.diff(dim=axis).square().sum(1).mean(VOLUME, True) for axis in (3, 4))
    if field.shape[1] == 3:  # thick slices say little about the heart's own motion across them
        bends = bends + (0.1 * off.diff(dim=2).square().sum(1) + _gentle(off[:, 0, 1:])).mean(VOLUME, True)
    folding = (0.2 - jacobian(field)).relu().mean()
    return Losses(
        field=(error * truth.tissue * (truth.known + 0.08 * unknown)).mean(),
        image=(mismatch * unknown).mean(),
        contour=(missed * truth.contoured).mean(),
        roughness=(bends * (0.25 * unknown + 0.02 * truth.known)).mean() + 10 * folding,
        correction=remaining.mean(),
        doubt=(surprise * truth.known).mean(),
    )


def _gentle(x: Tensor) -> Tensor:
    """The absolute value, rounded off at 0."""
    return (x**2 + 0.05**2).sqrt()
