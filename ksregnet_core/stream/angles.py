"""The spokes of a scan that stores no trajectory, and only declares their angles."""

import re

import numpy as np

from ksregnet_core.encoding.trajectories import GOLDEN_ANGLE, planar
from ksregnet_core.errors import ScanError
from ksregnet_core.formats.header import ScanHeader
from ksregnet_core.geometry import Vector
from ksregnet_core.settings import AccumulatorSettings

GOLDEN_RATIO = (1 + np.sqrt(5)) / 2
STEPS = {"golden": GOLDEN_ANGLE, "tiny-golden": np.pi / (GOLDEN_RATIO + 6)}  # the seventh tiny golden angle
SCHEMES = {"golden": "golden", "tinygolden": "tiny-golden", "linear": "linear"}  # by their letters alone
HEADER_ANGLES = ("first_angle", "angle_step")


def with_header_angles(settings: AccumulatorSettings, header: ScanHeader) -> AccumulatorSettings:
    """Where the settings declare no angles, take those of the header's `trajectoryDescription`."""
    scheme = SCHEMES.get(re.sub(r"angles?|radial|[\W_]", "", header.trajectory_identifier.lower()))
    if not scheme or settings.angles not in (None, scheme):
        return settings
    declared = {name: value for name, value in header.trajectory_parameters.items() if name in HEADER_ANGLES}
    return settings.parse(declared | settings.model_dump(exclude_unset=True, exclude_none=True) | {"angles": scheme})


class DeclaredAngles:
    """Spoke n of each slice or partition lies at `first_angle` + n × `angle_step`."""

    def __init__(self, settings: AccumulatorSettings, radii: np.ndarray, spacing_mm: Vector, lanes: int) -> None:
        if settings.angles is None:
            raise ScanError(
                "the scan stores no trajectory: declare its spokes with the setting angles (--angles golden, "
                "tiny-golden or linear). A wrong guess would give a sharp, rotated image"
            )
        if settings.angle_step is None and settings.angles not in STEPS:
            raise ScanError("linear angles need the setting angle_step, in degrees")
        self.scheme = settings.angles
        self._step = STEPS[settings.angles] if settings.angle_step is None else np.radians(settings.angle_step)
        self._first, self._radii = np.radians(settings.first_angle), radii
        self._aspect = np.array([1, spacing_mm[1] / spacing_mm[2]], np.float32)
        self._numbers = [-1] * lanes
        self._last: list[tuple[int, int] | None] = [None] * lanes  # (line, readouts lost by then)
        self._first_line: int | None = None
        self._period = 2**16  # of the line counter, which many sequences restart with every repetition
        self._lines_count, self._relied_on = True, False

    def count_from(self, line: int) -> None:
        """Spoke 0 has this line number, and may have been lost. Otherwise it is the first that comes."""
        self._first_line = line

    def next(self, lane: int, line: int, lost: int) -> np.ndarray:
        """The next spoke (sample, 2) of a lane. `line` is its kspace_encode_step_1; `lost` counts all losses so far.

        Only a line counter that has gone up by one with every spoke, or else started over, can tell the angle after
        a loss.
        """
        if self._first_line is None:
            self._first_line = line
        last_line, last_lost = self._last[lane] or (self._first_line - 1, 0)
        if lost == last_lost and line <= self._first_line < last_line and self._period == 2**16:
            self._period = last_line - line + 1
        advance = (line - last_line) % self._period
        if lost == last_lost:
            self._lines_count &= advance == 1
            advance = 1
        else:
            self._lines_count &= 0 < advance <= lost - last_lost + 1 < advance + self._period
            self._relied_on = True
        if self._relied_on and not self._lines_count:
            raise ScanError(
                "readouts were lost, and with no stored trajectory or running kspace_encode_step_1 "
                "the angles of the spokes after them are unknown"
            )
        self._last[lane] = line, lost
        self._numbers[lane] += advance
        return planar(self._first + self._numbers[lane] * self._step, self._radii) * self._aspect
