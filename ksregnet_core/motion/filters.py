"""Separable resampling and blurring of (..., z, y, x) tensors, as one small matrix product an axis.

On a CPU that is several times faster than `interpolate` and `conv`, and it allows any offset between two grids.
"""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ksregnet_core.motion import cpu_filter
from ksregnet_core.motion.fields import centres, constant

SMALL = 2 * 192**2  # values


def along_axes(volume: Tensor, matrices: Sequence[Tensor | None]) -> Tensor:
    """Apply a (new, old) matrix along each of z, y and x. `None` leaves an axis as it is."""
    z, y, x = matrices
    if z is not None:
        volume = (z @ volume.flatten(-2)).unflatten(-1, volume.shape[-2:])
    if x is not None:
        volume = volume @ x.T
    return volume if y is None else y @ volume


def interpolation(index: Tensor, count: int) -> Tensor:
    """The matrix that interpolates `count` voxels linearly at fractional indices, holding the ends."""
    return (1 - (index.clamp(0, count - 1)[:, None] - torch.arange(count, device=index.device)).abs()).clamp(min=0)


def resize(volume: Tensor, shape: Sequence[int]) -> Tensor:
    """The same box at another resolution: interpolated where it is finer, averaged where it is coarser."""
    pairs = zip(shape, volume.shape[-3:], strict=True)
    return _banded(volume, [None if new == old else resizing(new, old, volume.device) for new, old in pairs])


def blur(volume: Tensor, sigma: float, z_sigma: float = 0) -> Tensor:
    """A Gaussian blur, by default within each slice. Widths are in voxels."""
    widths = zip(volume.shape[-3:], (z_sigma, sigma, sigma), strict=True)
    return _banded(volume, [blurring(count, width, volume.device) if width else None for count, width in widths])


def slopes(volume: Tensor) -> tuple[Tensor, Tensor]:
    """Central differences along y and x, per voxel; 0 on the rim."""
    half = volume / 2
    down, right = half[..., 2:, :] - half[..., :-2, :], half[..., 2:] - half[..., :-2]
    return F.pad(down, (0, 0, 1, 1)), F.pad(right, (1, 1))


def _banded(volume: Tensor, matrices: Sequence[Tensor | None]) -> Tensor:
    z, y, x = matrices
    small = volume.is_cpu and volume.dtype == torch.float32 and volume.numel() <= SMALL
    if not (small and torch.is_inference_mode_enabled()) or z is not None or y is None or x is None:
        return along_axes(volume, matrices)
    planes = np.ascontiguousarray(volume.numpy()).reshape(-1, *volume.shape[-2:])
    out = cpu_filter.each_filtered(planes, (y.numpy(), x.numpy()))
    return torch.from_numpy(out.reshape(*volume.shape[:-2], *out.shape[1:]))


@constant
def resizing(new: int, old: int, device: torch.device) -> Tensor:
    if new > old:
        return interpolation(((centres(new, device) + 1) * old - 1) / 2, old)
    distance = (centres(new, device)[:, None] - centres(old, device)).abs()
    overlap = (1 / new + 1 / old - distance).clamp(0, 2 / old)
    return overlap / overlap.sum(1, keepdim=True)


@constant
def blurring(count: int, sigma: float, device: torch.device) -> Tensor:
    index = torch.arange(count, device=device)
    reach = (index[:, None] - index).abs() / sigma
    kernel = torch.exp(-0.5 * reach**2) * (reach < 4)  # cut off, since denormal numbers are slow
    return kernel / kernel.sum(1, keepdim=True)
