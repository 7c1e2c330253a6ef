"""Stored spokes in cycles per voxel, whatever their unit: their samples lie one over their field of view apart."""

from typing import NamedTuple

import numpy as np

from ksregnet_core.errors import ScanError
from ksregnet_core.formats.header import ScanHeader
from ksregnet_core.geometry import Vector
from ksregnet_core.stream.shapes import sample_steps

UNIT_TOLERANCE = 0.01  # a measured trajectory's sample spacing may differ by this share from the nominal one
AS_ROUND = 0.004  # two units leave the spokes equally round if they differ by less
NYQUIST = 0.5 * (1 + 2 * UNIT_TOLERANCE)
LONGER = 1.1  # a readout or a field of view is longer than another from this ratio on
SURELY_OVERSAMPLED = 1.4
QUARTER_TOLERANCE = 0.02  # scanners oversample by whole quarters
MOST_SPOKES = 256  # that are looked at
OWN_UNIT = "a unit of its own"


class Unit(NamedTuple):
    name: str
    factors: np.ndarray  # (axis,): into cycles per voxel


def readout_step(header: ScanHeader, samples: int, centre: int, stored: np.ndarray | None) -> float:
    """The distance between a spoke's samples along x, in cycles per voxel.

    The header's encoded field of view gives it, unless the readout is far longer than the encoded matrix: it is then
    oversampled without saying so, as Siemens' converter leaves every radial scan.
    """
    encoded, recon = header.encoded, header.recon
    step = recon.spacing_mm[2] / encoded.fov_mm[2]
    full = 2 * min(max(centre, samples - centre), samples)
    if full <= LONGER * encoded.shape[2]:
        return step
    matrix_is_resolution = encoded.fov_mm[2] <= LONGER * recon.fov_mm[2] and samples != encoded.shape[2]
    excess = full / encoded.shape[2] if matrix_is_resolution else full * step
    quarters = max(round(4 * excess), 4) / 4
    oversampling = quarters if abs(excess / quarters - 1) < QUARTER_TOLERANCE else 1
    if oversampling == 1 and excess > SURELY_OVERSAMPLED:
        oversampling = max(round(excess), 2)
    if stored is not None and 1 < oversampling < 2:  # or it only reaches past the matrix, as its unit may show
        length = np.median(np.linalg.norm(sample_steps(stored[..., :2]), axis=1))
        if any(abs(length * unit.factors[0] / step - 1) < UNIT_TOLERANCE for unit in _absolute_units(recon.spacing_mm)):
            return step
    return step / oversampling


def find_unit(spokes: np.ndarray, step: float, header: ScanHeader) -> Unit:
    """The unit of stored `spokes` (spoke, sample, axis), whose samples truly lie `step` apart along x.

    That gives the factor along x. The other axes share it, unless the unit is physical or counts each axis's own field
    of view: of those readings the right one leaves the spokes equally long, in voxels or in millimetres.
    """
    voxel = np.array(header.recon.spacing_mm[::-1][: spokes.shape[-1]])
    stored = axis_steps(spokes, header.recon.spacing_mm)
    scale = step / stored[0]
    units = [Unit(name, factors[: len(voxel)]) for name, factors in _units(header, step)]
    oval = [min(_spread(stored * unit.factors), _spread(stored * unit.factors / voxel)) for unit in units]
    if min(oval) < 2 * UNIT_TOLERANCE:
        units = [unit for unit, spread in zip(units, oval, strict=True) if spread <= min(oval) + AS_ROUND]
    nearest = min(units, key=lambda unit: round(abs(scale / unit.factors[0] - 1), 4))
    if abs(scale / nearest.factors[0] - 1) >= UNIT_TOLERANCE:
        nearest = Unit(OWN_UNIT, units[0].factors * scale / units[0].factors[0])
    return Unit(nearest.name, nearest.factors.astype(np.float32))


def axis_steps(spokes: np.ndarray, spacing_mm: Vector) -> np.ndarray:
    """(axis,): the step between the samples of a spoke that would run along x, y or z, from some that run any way.

    The steps lie on an ellipse. With too few directions to show it, it is taken for a circle if the voxels are square.
    """
    spokes = spokes[:: 1 + len(spokes) // MOST_SPOKES]
    steps = sample_steps(spokes[np.isfinite(spokes).all((1, 2))].astype(float))
    squares, axes = steps[steps.any(1)] ** 2, spokes.shape[-1]
    weights, _, rank, _ = np.linalg.lstsq(squares, np.ones(len(squares)), rcond=UNIT_TOLERANCE)
    if rank == axes and (weights > 0).all():
        return 1 / np.sqrt(weights)
    if not len(squares) or _spread(np.array(spacing_mm[-axes:])) > UNIT_TOLERANCE:
        raise ScanError("the first spokes have too few directions to show the trajectory's units: raise spokes")
    return np.full(axes, np.sqrt(np.median(squares.sum(1))))


def along_axes(spokes: np.ndarray, spacing_mm: Vector) -> np.ndarray:
    """The spokes (axis, sample, axis) that would run along x, y and z, from a few that run any way."""
    lengths, spokes = axis_steps(spokes, spacing_mm), spokes[np.isfinite(spokes).all((1, 2))].astype(float)
    steps = sample_steps(spokes)
    longest = np.linalg.norm(steps, axis=1).argmax()
    radii = spokes[longest] @ steps[longest] / (steps[longest] @ steps[longest])
    return (radii[:, None] * np.diag(lengths)[:, None]).astype(np.float32)


def within_grid(spokes: np.ndarray) -> slice:
    """The samples of `spokes` (spoke, sample, axis) that hold no finer detail than the image's voxels."""
    kept = np.flatnonzero(abs(spokes).max((0, 2)) <= NYQUIST)
    if len(kept) < 2:
        raise ScanError("the stored trajectory does not fit the header's field of view")
    return slice(kept[0], kept[-1] + 1)


def _absolute_units(spacing_mm: Vector) -> list[Unit]:
    voxel = np.array(spacing_mm[::-1])
    lengths = {"voxel": np.ones(3), "mm": voxel, "cm": voxel / 10, "m": voxel / 1000}
    turns = {"cycles": 1, "radians": 2 * np.pi}
    return [Unit(f"{turn} per {name}", size / turns[turn]) for name, size in lengths.items() for turn in turns]


def _units(header: ScanHeader, step: float) -> list[Unit]:
    """The likelier first."""
    recon = header.recon
    return [
        *_absolute_units(recon.spacing_mm),
        Unit("cycles per field of view", 1 / np.array(recon.shape[::-1])),
        Unit("cycles per field of view", np.full(3, 1 / recon.shape[2])),
        Unit("cycles per encoded field of view", np.divide(recon.spacing_mm, header.encoded.fov_mm)[::-1]),
        Unit("cycles per encoded field of view", np.full(3, step)),
    ]


def _spread(values: np.ndarray) -> float:
    return float(np.ptp(values) / values.max())
