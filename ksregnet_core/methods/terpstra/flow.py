"""Optical flow with an L1 data term and quadratic smoothness: equation 1 of Terpstra et al., after Zachiu et al. 2015.

The L1 flow of scikit-image and OpenCV is another one: it has total variation for smoothness, so its fields may tear.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from ksregnet_core.motion.fields import voxel_size
from ksregnet_core.motion.filters import blur, resize, slopes
from ksregnet_core.motion.warping import warp

BETA = 0.6  # for images from 0 to 1
# From coarse to fine: how many times smaller the images are, how often they are warped anew, and the steps after each
PYRAMID = ((16, 3, 20), (8, 3, 20), (4, 3, 20), (2, 2, 20), (1, 1, 15))
BLUR_PX = 0.7  # so that slopes hold over the distance of one update


def optical_flow(reference: Tensor, frame: Tensor, beta: float = BETA) -> Tensor:
    """From (slice, y, x) magnitudes to (slice, [y, x], y, x) pixels, such that frame(r) = reference(r + flow(r))."""
    pair = torch.stack([reference, frame], 1)[:, :, None]
    field = torch.zeros_like(pair[..., :1, :1])
    for shrink, warps, steps in PYRAMID:
        shape = (1, pair.shape[3] // shrink, pair.shape[4] // shrink)
        moving, fixed = blur(resize(pair, shape), BLUR_PX).split(1, 1)
        field, pixel = resize(field, shape), voxel_size(shape, pair.device)
        for _ in range(warps):
            field = _minimise(warp(moving, field, shape), fixed, field / pixel, beta, steps) * pixel
    return (field / pixel)[:, :, 0]


def _minimise(warped: Tensor, fixed: Tensor, flow: Tensor, beta: float, steps: int) -> Tensor:
    """Lower the energy, linearised about the `flow` that made `warped`, by accelerated proximal gradient steps."""
    slope = torch.cat(slopes((warped + fixed) / 2), 1)
    offset = warped - fixed - (slope * flow).sum(1, keepdim=True)
    steepness = slope.square().sum(1, keepdim=True) + 1e-9
    stride = 1 / (16 * beta**2)  # the longest that the smoothness term allows
    ahead = flow
    for step in range(steps):
        edged = F.pad(ahead[:, :, 0], (1, 1, 1, 1), "replicate")[:, :, None]
        around = edged[..., 2:, 1:-1] + edged[..., :-2, 1:-1] + edged[..., 1:-1, 2:] + edged[..., 1:-1, :-2]
        smoothed = ahead / 2 + around / 8
        mismatch = offset + (slope * smoothed).sum(1, keepdim=True)
        before, flow = flow, smoothed - slope * (mismatch / steepness).clamp(-stride, stride)
        ahead = torch.lerp(flow, before, -step / (step + 3))
    return flow
