"""What the gate decides, and its reasons for holding the beam."""

from dataclasses import dataclass, field

import numpy as np

OUTSIDE = "the target is outside the gate"
LEAVING = "the target is about to leave the gate"
UNSURE = "the target is too near the gate's edge to be sure"
SETTLING = "the target is not yet far enough back inside the gate"
NO_COURSE = "the target's speed is not known yet"
LOST_SPOKES = "too many of the frame's spokes were lost"
STALE = "the result is stale"
CATCHING_UP = "the tracker is catching up with the scanner"
RECORDED = "the scan comes from a file, and is not happening now"
SILENT = "no new result: the stream is silent, or the tracker is late"
NO_TARGET = "there is no target: give contours"
WHICH_TARGET = "there are several structures: name the target"
NOT_IN_SCAN = "the planned target or gate lies outside the scan"
NO_POSITION = "the position is not finite"
UNTRUSTED = "the frame is not trusted"
NO_GATE = "the pipeline has no gate"
NO_SCAN = "no scan is being tracked"
ENDED = "the stream has ended"
STOPPED = "tracking was stopped"
FAILED = "tracking failed"


@dataclass(frozen=True, eq=False)
class Decision:
    """In force from `time_s` until the next decision. An "on" lapses into a hold after `valid_s`, whatever happens."""

    beam: bool
    reason: str  # why the beam is held; empty while it is on
    time_s: float  # on the scan's clock
    valid_s: float = 0.0
    lapse: str = SILENT  # the reason for the hold that follows, if no decision has come by then
    target: str = ""
    in_plane: bool = False  # one slice: motion through it is not seen
    outside: float | None = None  # the share of the target outside the gate at its predicted position, 0 to 1
    predicted: dict[str, np.ndarray] = field(default_factory=dict)  # each structure's centre at `time_s`, LPS mm

    @property
    def until_s(self) -> float:
        return self.time_s + self.valid_s

    def hold(self, reason: str, time_s: float) -> "Decision":
        """A hold that follows this decision with no frame of its own."""
        return Decision(False, reason, time_s, target=self.target, in_plane=self.in_plane)


def reason_for(error: BaseException | None) -> str:
    """Why a scan is over. An error's own words stay out, since they may name a patient's files."""
    if error is None:
        return ENDED
    return FAILED if isinstance(error, Exception) else STOPPED
