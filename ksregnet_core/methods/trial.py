"""A trial for all but the default method's shipped weights. A weak method can fit the spokes and still be far off."""

import numpy as np

from ksregnet_core.encoding.finufft_backend import Finufft
from ksregnet_core.encoding.trajectories import golden_angle
from ksregnet_core.geometry import Vector
from ksregnet_core.methods.interface import Method
from ksregnet_core.motion.warping import Grid

SHIFT_MM, WORST_MM, SPOKES = np.array([0.0, 8.0, -5.0]), 1.5, 13


def finds_a_known_shift(method: Method, prior: np.ndarray, spacing_mm: Vector, coil_maps: np.ndarray | None) -> bool:
    """On spokes made from the prior itself, over its tissue."""
    slices, rows, columns = prior.shape
    steps = np.round(SHIFT_MM / spacing_mm).astype(int)
    moved = np.roll(prior, steps, (0, 1, 2))[:, None] * (1 if coil_maps is None else coil_maps)
    trajectory = golden_angle(np.arange(SPOKES), max(rows, columns))
    kspace = Finufft((slices, rows, columns)).aim(trajectory).forward(moved)
    field = method.fit(kspace, trajectory, None).deformation.field_mm(Grid.of(prior.shape, spacing_mm))
    if slices > 1 and not field[0].any():  # it works slice by slice, and would miss any motion across them
        return False
    errors_mm = np.linalg.norm(field.T + steps * spacing_mm, axis=-1).T
    return bool(np.average(errors_mm, weights=np.abs(prior) / np.abs(prior).max()) <= WORST_MM)
