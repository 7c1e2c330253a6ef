"""Tracking from Python."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from ksregnet_core.propagation import Frame, Propagation
from ksregnet_core.registration import Registration


class Tracker:
    """Follows a prior image and its structures through frames of a few radial spokes.

    prior: complex (z, y, x), of any size and scale; z = 1 in 2D.
    spacing_mm: (z, y, x).
    structures: boolean masks on the prior's grid, by name.
    coil_maps: smooth and complex, (z, coil, y, x); None for one coil.
    method: one of `methods.METHODS`.
    device: "auto" (the GPU where there is one), "cpu", "cuda" or "cuda:N".
    weights: a safetensors file from `ksregnet train`; None for the shipped ones.
    """

    def __init__(
        self,
        prior: np.ndarray,
        spacing_mm: Sequence[float],
        structures: Mapping[str, np.ndarray] | None = None,
        coil_maps: np.ndarray | None = None,
        method: str = "iterated",
        device: str = "auto",
        weights: Path | str | None = None,
    ) -> None:
        self._propagation = Propagation(prior, spacing_mm, structures)
        self._registration = Registration(prior, spacing_mm, coil_maps, method, device, weights)

    def step(self, kspace: np.ndarray, trajectory: np.ndarray) -> Frame:
        """Track one frame.

        kspace: complex (z, coil, spoke, sample), or (coil, spoke, sample) with 3D encoding.
        trajectory: (spoke, sample, [kx, ky]) in cycles per pixel, within ±0.5. A leading z axis gives each slice its
            own spokes; a third column, kz, means 3D encoding.
        """
        return self._propagation.step(self._registration.step(kspace, trajectory))
