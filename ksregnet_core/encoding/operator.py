"""The one encoding interface. Every back end computes

    s(k) = sum over r of I(r) exp(-2 pi i k.(r - n // 2))

and its exact adjoint, with no scaling and no density weights. Images are (z, coil, y, x). The trajectory, in cycles
per voxel, decides the rest:

    (spoke, sample, [kx, ky])        every slice on the same spokes     k-space is (z, coil, spoke, sample)
    (z, spoke, sample, [kx, ky])     each slice on its own              k-space is (z, coil, spoke, sample)
    (spoke, sample, [kx, ky, kz])    3D encoding                        k-space is (coil, spoke, sample)
"""

from typing import Protocol, Self, TypeVar

Array = TypeVar("Array")


class Encoding(Protocol[Array]):
    """A non-uniform Fourier transform for one image shape, on NumPy arrays or on tensors."""

    def aim(self, trajectory: Array) -> Self:
        """Set the samples that `forward` and `adjoint` refer to."""

    def forward(self, images: Array) -> Array:
        """From coil images to k-space."""

    def adjoint(self, kspace: Array) -> Array:
        """From k-space to coil images."""
