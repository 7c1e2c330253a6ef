"""Spokes in cycles per voxel, whether the scan stores them in some unit or only declares their angles."""

import numpy as np

from ksregnet_core.encoding.trajectories import GOLDEN_ANGLE, planar
from ksregnet_core.errors import InputError
from ksregnet_core.formats.header import ScanHeader
from ksregnet_core.geometry import Vector
from ksregnet_core.settings import AccumulatorSettings

GOLDEN_RATIO = (1 + np.sqrt(5)) / 2
STEPS = {"golden": GOLDEN_ANGLE, "tiny-golden": np.pi / (GOLDEN_RATIO + 6)}  # the seventh tiny golden angle
HEADER_ANGLES = ("first_angle", "angle_step")
UNIT_TOLERANCE = 0.01  # a measured trajectory's sample spacing may differ by this share from the nominal one
BEND = 0.05  # how far a spoke may stray from a line through k = 0, as a share of its length
NYQUIST = 0.5 * (1 + 2 * UNIT_TOLERANCE)


def check_radial(trajectory: np.ndarray) -> None:
    """Refuse a readout (sample, axis) that is not a straight line through the centre of in-plane k-space."""
    points = trajectory.astype(float)
    span = points[-1] - points[0]
    length = np.linalg.norm(span)
    if not np.isfinite(points).all() or length == 0:
        raise InputError("the stored trajectory is not a spoke: it is not finite, or ends where it starts")
    along = np.outer(points @ span, span) / length**2
    if np.linalg.norm(points - along, axis=1).max() > BEND * length:
        raise InputError("the readouts are not straight spokes through the centre of k-space: only radial scans track")


def unit_scale(spokes: np.ndarray, step: float, spacing_mm: Vector) -> np.ndarray:
    """What turns stored `spokes` (spoke, sample, axis) into cycles per voxel, as one factor for each axis.

    `step` is the true distance between samples along x, which the header's field of view gives. The factors differ
    only for a trajectory in physical units on voxels that are not square.
    """
    spans = spokes[:, -1] - spokes[:, 0]
    along_x = spokes[np.argmax(abs(spans[:, 0]) / np.maximum(np.linalg.norm(spans, axis=1), 1e-30))]
    scale = step / np.median(np.linalg.norm(np.diff(along_x, axis=0), axis=1))
    voxel = np.array(spacing_mm[::-1][: spokes.shape[-1]])
    for unit in (np.ones_like(voxel), voxel, voxel / 1000):  # per voxel, per millimetre, per metre
        for factors in (unit, unit / (2 * np.pi)):
            if abs(scale / factors[0] - 1) < UNIT_TOLERANCE:
                return factors.astype(np.float32)
    return np.full(len(voxel), scale, np.float32)


def along_axes(spokes: np.ndarray, spacing_mm: Vector) -> np.ndarray:
    """The spokes (axis, sample, axis) that would run along x, y and z, from a few that run any way.

    The steps between samples lie on an ellipse, which is a circle unless the voxels are oblong.
    """
    spokes = spokes[np.isfinite(spokes).all((1, 2))].astype(float)
    count, samples, axes = spokes.shape
    steps = (spokes[:, -1] - spokes[:, 0]) / (samples - 1)
    oblong = np.ptp(spacing_mm[-axes:]) > UNIT_TOLERANCE * spacing_mm[-1]
    terms = steps**2 if oblong else (steps**2).sum(1, keepdims=True)
    weights, _, rank, _ = np.linalg.lstsq(terms, np.ones(count), rcond=UNIT_TOLERANCE)
    if rank < terms.shape[1] or not (weights > 0).all() or not steps[0].any():
        raise InputError("the first frame has too few directions to show the trajectory's units: raise spokes")
    radii = spokes[0] @ steps[0] / (steps[0] @ steps[0])
    return (radii[:, None] * (np.eye(axes) / np.sqrt(weights))[:, None]).astype(np.float32)


def within_grid(spokes: np.ndarray) -> slice:
    """The samples of `spokes` (spoke, sample, axis) that hold no finer detail than the image's voxels."""
    kept = np.flatnonzero(abs(spokes).max((0, 2)) <= NYQUIST)
    if len(kept) < 2:
        raise InputError("the stored trajectory does not fit the header's field of view")
    return slice(kept[0], kept[-1] + 1)


def with_header_angles(settings: AccumulatorSettings, header: ScanHeader) -> AccumulatorSettings:
    """Where the settings declare no angles, take those of the header's `trajectoryDescription`."""
    scheme = header.trajectory_identifier.lower()
    if settings.angles or scheme not in (*STEPS, "linear"):
        return settings
    declared = {name: value for name, value in header.trajectory_parameters.items() if name in HEADER_ANGLES}
    return settings.parse(declared | settings.model_dump(exclude_unset=True) | {"angles": scheme})


class DeclaredAngles:
    """Spoke n of each slice or partition lies at `first_angle` + n × `angle_step`."""

    def __init__(self, settings: AccumulatorSettings, radii: np.ndarray, spacing_mm: Vector, lanes: int) -> None:
        if settings.angles is None:
            raise InputError(
                "the scan stores no trajectory: declare its spokes with the setting angles (--angles golden, "
                "tiny-golden or linear). A wrong guess would give a sharp, rotated image"
            )
        if settings.angle_step is None and settings.angles not in STEPS:
            raise InputError("linear angles need the setting angle_step, in degrees")
        self._step = STEPS[settings.angles] if settings.angle_step is None else np.radians(settings.angle_step)
        self._first, self._radii = np.radians(settings.first_angle), radii
        self._aspect = np.array([1, spacing_mm[1] / spacing_mm[2]], np.float32)
        self._numbers = [-1] * lanes
        self._last: list[tuple[int, int] | None] = [None] * lanes  # (line, readouts lost by then)
        self._first_line: int | None = None
        self._lines_count, self._relied_on = True, False

    def count_from(self, line: int) -> None:
        """Spoke 0 has this line number, and may have been lost. Otherwise it is the first that comes."""
        self._first_line = line

    def next(self, lane: int, line: int, lost: int) -> np.ndarray:
        """The next spoke (sample, 2) of a lane. `line` is its kspace_encode_step_1; `lost` counts all losses so far.

        Only a line counter that has gone up by one with every spoke can tell the angle after a loss.
        """
        if self._first_line is None:
            self._first_line = line
        last_line, last_lost = self._last[lane] or (self._first_line - 1, 0)
        advance = (line - last_line) % 2**16
        if lost == last_lost:
            self._lines_count &= advance == 1
            advance = 1
        else:
            self._lines_count &= 0 < advance <= lost - last_lost + 1
            self._relied_on = True
        if self._relied_on and not self._lines_count:
            raise InputError(
                "readouts were lost, and with no stored trajectory or running kspace_encode_step_1 "
                "the angles of the spokes after them are unknown"
            )
        self._last[lane] = line, lost
        self._numbers[lane] += advance
        return planar(self._first + self._numbers[lane] * self._step, self._radii) * self._aspect
