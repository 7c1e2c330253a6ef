"""What registration asks of a method."""

from typing import Any, NamedTuple, Protocol

import numpy as np
from torch import Tensor

from ksregnet_core.motion.deformation import Deformation


class Fit(NamedTuple):
    """Misfit and noise are sizes of weighted spokes, relative to the part that the deformed prior explains."""

    deformation: Deformation
    misfit: float  # all that is left unexplained
    noise: float = 0.0  # how much of that noise alone would leave, if the method can tell
    evidence: Tensor | None = None  # where it fits badly, as `trust.Surroundings` reads it
    state: Any = None  # the method's own, to start the next frame from


class Method(Protocol):
    """Made from (prior, spacing_mm, coil_maps, weights_file). It keeps nothing of one frame for the next."""

    def fit(self, kspace: np.ndarray, trajectory: np.ndarray, start: Any | None, due_s: float = np.inf) -> Fit:
        """`start` is an earlier fit's state, or None to start from the prior as it is.

        From `due_s` on, by `time.monotonic()`, a method may leave out refinements that gain little.
        """
