"""What registration asks of a method."""

from typing import Any, NamedTuple, Protocol

import numpy as np

from ksregnet_core.motion.deformation import Deformation


class Fit(NamedTuple):
    deformation: Deformation
    misfit: float  # the weighted spokes that the deformed prior leaves unexplained, relative to those it explains
    state: Any  # the method's own, to start the next frame from


class Method(Protocol):
    """Made from (prior, spacing_mm, coil_maps, weights_file). It keeps nothing of one frame for the next."""

    def fit(self, kspace: np.ndarray, trajectory: np.ndarray, start: Any | None) -> Fit:
        """`start` is an earlier fit's state, or None to start from the prior as it is."""
