"""The NUFFT's image of the frame, registered by Elastix."""

import torch
from torch import Tensor

from ksregnet_core.geometry import Vector
from ksregnet_core.methods.elastix.estimator import Elastix
from ksregnet_core.methods.terpstra.canvas import Canvas
from ksregnet_core.methods.terpstra.two_steps import TwoSteps


def elastix(
    prior: Tensor, spacing_mm: Vector, coil_maps: Tensor | None, weights_file: None, full_prior: bool
) -> TwoSteps:
    """The `Method`, against the prior as it is or as the frame's own spokes show it."""
    estimate = Elastix(Canvas(prior.shape, spacing_mm).spacing_mm)
    return TwoSteps(prior, spacing_mm, coil_maps, torch.abs, estimate, full_prior)
