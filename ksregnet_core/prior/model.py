"""What the lead-in taught us about the patient and the scanner."""

from dataclasses import dataclass

import numpy as np

from ksregnet_core.encoding.density import radial_weights
from ksregnet_core.encoding.finufft_backend import Finufft
from ksregnet_core.geometry import Geometry
from ksregnet_core.prior.delays import delayed
from ksregnet_core.prior.lead_in import mix_coils


@dataclass(frozen=True, eq=False)
class Prior:
    """The NUFFT of `image` × `coil_maps` on `correct(trajectory)` predicts `compress(kspace)`."""

    image: np.ndarray  # complex (z, y, x)
    coil_maps: np.ndarray | None  # (z, virtual, y, x), of unit root-sum-of-squares; None for one coil
    compression: np.ndarray  # (virtual, coil), orthonormal rows
    noise_level: float  # standard deviation of one complex sample of one virtual coil
    geometry: Geometry  # of `image`: the user's grid, grown about voxel n // 2 to hold all the signal
    shown: tuple[slice, ...]  # crops `image` to the user's grid
    gated: bool = False  # whether only end-exhale spokes went in
    delays: np.ndarray | None = None  # gradient delays in samples, (2, 2) or (3, 3) over x, y(, z); None for none

    def compress(self, kspace: np.ndarray) -> np.ndarray:
        """From (..., coil, spoke, sample) to (..., virtual, spoke, sample)."""
        return mix_coils(self.compression, kspace)

    def correct(self, trajectory: np.ndarray) -> np.ndarray:
        """Where the samples of a stored `trajectory` really lie, given the gradient delays found in the lead-in.

        Call it once on every frame's trajectory, and give the result to `grid` and to registration.
        """
        return trajectory if self.delays is None else delayed(trajectory, self.delays)

    def grid(self, kspace: np.ndarray, trajectory: np.ndarray) -> np.ndarray:
        """The undersampled image (z, y, x) of compressed `kspace`, as bright as `image` whatever the spoke count."""
        weighted = kspace * radial_weights(trajectory)[..., None, :, :]
        return combine(Finufft(self.geometry.shape).aim(trajectory).adjoint(weighted), self.coil_maps)


def combine(coil_images: np.ndarray, coil_maps: np.ndarray | None) -> np.ndarray:
    """From (z, coil, y, x) to (z, y, x), by the matched filter."""
    if coil_maps is None:
        return coil_images[:, 0]
    return np.stack([np.sum(images * maps.conj(), 0) for images, maps in zip(coil_images, coil_maps, strict=True)])
