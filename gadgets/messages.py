"""What passes between gadgets, after `Spokes` and beside `Prior`."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from ksregnet_core.formats.messages import Image
from ksregnet_core.prior.model import Prior
from ksregnet_core.stream.spokes import Timing

if TYPE_CHECKING:
    from ksregnet_core import registration


class Series(IntEnum):
    PRIOR = 0
    DEFORMED = 1
    MASKS = 2
    UNDERSAMPLED = 3
    FIELD = 4
    COIL_MAPS = 5


@dataclass(frozen=True, eq=False)
class Gridded:
    """A frame's spokes in the prior's virtual coils, and the undersampled image that they make."""

    kspace: np.ndarray
    trajectory: np.ndarray
    timing: Timing
    prior: Prior

    @cached_property
    def image(self) -> np.ndarray:
        """Complex (z, y, x), made when first read: registration works from the spokes."""
        return self.prior.grid(self.kspace, self.trajectory)


@dataclass(frozen=True, eq=False)
class Motion:
    """The deformation that fits a frame, with its confidence and verdict."""

    estimate: "registration.Motion"
    gridded: Gridded


@dataclass(frozen=True, eq=False)
class Tracked:
    """Where the structures are in one frame."""

    timing: Timing
    centres: dict[str, np.ndarray]  # LPS millimetres
    confidence: float
    trusted: bool
    reason: str  # why not, if not trusted
    beam: bool = False  # only a gate may turn it on


@dataclass(frozen=True, eq=False)
class Pictures:
    """MRD images that are not made yet, so that a sink can make them after the positions have left, or never."""

    render: Callable[[], list[Image]]
