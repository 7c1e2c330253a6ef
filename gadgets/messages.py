"""What passes between gadgets, after `Spokes` and beside `Prior`.

A client may send these as MRD images, after the header and before the first spoke. The gadget that takes one does
not pass it on, and `ksregnet_core.formats.streamed` makes and reads them.

- Contours: an image with the meta attribute `content` = `contours`, placed by its own position, directions and field
  of view. Each channel is a mask, and `structures` names the channels. `prior_id`, copied from the prior's image,
  says that they were drawn on that prior. They go to contour propagation.
- A saved prior: one complex image with `content` = `saved_prior`. It goes to the spoke accumulator, which gives it
  on as the `Prior`, just ahead of the first frame's `Spokes`.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from ksregnet_core.formats.images import with_meta
from ksregnet_core.formats.messages import Image
from ksregnet_core.gating.decision import NO_GATE, Decision
from ksregnet_core.geometry import Geometry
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
    COARSE_FIELD = 6
    GATE = 7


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
class Plan:
    """Where the structures were planned. It comes once, after the `Prior`, and is empty if there are no contours."""

    geometry: Geometry  # the prior's
    masks: dict[str, np.ndarray]  # boolean (z, y, x) on that grid, in planning coordinates
    holds: dict[str, str]  # for each, why the beam must hold; "" if it is known to fit the prior


@dataclass(frozen=True, eq=False)
class Tracked:
    """Where the structures are in one frame."""

    timing: Timing
    centres: dict[str, np.ndarray]  # LPS millimetres
    confidence: float
    trusted: bool
    reason: str  # why not, if not trusted
    decision: Decision | None = None  # the gate's, with the predicted centres and the share outside
    make_masks: Callable[[], Mapping[str, np.ndarray]] = field(default=dict, repr=False)
    make_images: Callable[[], tuple[np.ndarray, ...]] = field(default=tuple, repr=False)  # deformed, undersampled

    @cached_property
    def masks(self) -> Mapping[str, np.ndarray]:
        """Each structure now: boolean (z, y, x) on the `Plan`'s grid, made when first read."""
        return self.make_masks()

    @property
    def beam(self) -> bool:
        """Only a gate may turn it on."""
        return self.verdict.beam

    @property
    def verdict(self) -> Decision:
        """The gate's decision, or a hold if there is no gate."""
        return self.decision or Decision(False, NO_GATE, self.timing.end_s)

    def valid_for_s(self, now_s: float) -> float:
        """How much longer the decision is valid at `now_s`, which is `time.monotonic()`."""
        return self.verdict.until_s - self.timing.scan_time_s(now_s)


@dataclass(frozen=True, eq=False)
class GateBoundary:
    """The gate, for drawing. It comes once, after the `Plan`, and not at all if there is no target."""

    geometry: Geometry  # the `Plan`'s
    inside: np.ndarray  # float32 (z, y, x): the share of each voxel within the gate, so its outline is the level 0.5
    target: str
    limit: float  # the share of the target that may lie outside, 0 to 1
    in_plane: bool


@dataclass(frozen=True, eq=False)
class Pictures:
    """MRD images that are not made yet, so that a sink can make them after the positions have left, or never."""

    render: Callable[[], list[Image]]
    for_record: Callable[[], list[Image]] = list  # what only a run folder keeps

    def with_beam(self, tracked: Tracked) -> "Pictures":
        """For the gate: the same frame's pictures, saying what it decided."""
        return replace(self, render=lambda: [with_meta(image, beam_meta(tracked)) for image in self.render()])


def beam_meta(tracked: Tracked) -> dict[str, object]:
    """The beam's state as an image says it: to a program, and on a console."""
    in_plane = tracked.verdict.in_plane
    words = ("BEAM ON" if tracked.beam else "BEAM HOLD") + (", IN-PLANE ONLY" if in_plane else "")
    return {"beam": int(tracked.beam), "in_plane_only": int(in_plane), "ImageComments": words}
