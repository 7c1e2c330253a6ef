"""Which spokes of a free-breathing lead-in were measured at end-exhale."""

from collections.abc import Sequence

import numpy as np

from ksregnet_core.encoding.coils import root_sum_of_squares
from ksregnet_core.geometry import Geometry
from ksregnet_core.prior.breathing import breathing_trace
from ksregnet_core.prior.lead_in import LeadIn
from ksregnet_core.prior.survey import Coarse

WINDOW = 0.08  # of the breath's depth: spokes this near to end-exhale are all kept
LEAST_SHARE = 0.25  # of the spokes: the window widens to keep this many
MOST_SHARE = 0.5  # if the image needs more than this, there is nothing to gain
SPOKES_PER_COLUMN = 0.4  # of a slice: a quarter of the Nyquist count
SPOKES_PER_PIXEL = 1 / 16  # of a koosh ball's middle slice
CLEAR_DIRECTION = 0.5
GLANCE_MM, GLANCE_COILS, GLANCE_ITERATIONS = 12.0, 3, 3  # of the images that tell exhale from inhale


def end_exhale(lead_in: LeadIn, geometry: Geometry) -> LeadIn | None:
    """The spokes at end-exhale, or None if the lead-in should be used whole."""
    _, rows, columns = geometry.shape
    needed = int(SPOKES_PER_COLUMN * max(rows, columns) if lead_in.axes == 2 else SPOKES_PER_PIXEL * rows * columns)
    if needed > MOST_SHARE * min(len(star.times_s) for star in lead_in.stars):
        return None
    trace = breathing_trace(lead_in)
    if trace is None:
        return None
    depths = [trace.at(star.times_s) for star in lead_in.stars]
    if needed > MOST_SHARE * min(np.isfinite(depth).sum() for depth in depths):
        return None
    low, high = ([_nearest(depth, end, needed) for depth in depths] for end in (0, 1))
    towards_head = geometry.axes[2] * (np.array(geometry.shape) > 3)
    if np.linalg.norm(towards_head) < 0.7:  # an axial slice, or a few
        return lead_in.spokes(low if np.median(trace.values) < 0.5 else high)  # people dwell at exhale
    headward = _headward(lead_in, (low, high), geometry, towards_head)
    if abs(headward) < CLEAR_DIRECTION:  # not breathing: an aliased heartbeat, say
        return None
    return lead_in.spokes(low if headward > 0 else high)


def _nearest(depth: np.ndarray, end: float, needed: int) -> np.ndarray:
    distance = abs(depth - end)
    count = max(needed, int(LEAST_SHARE * np.isfinite(depth).sum()), np.count_nonzero(distance < WINDOW))
    return np.sort(np.argsort(distance)[:count])


def _headward(lead_in: LeadIn, ends: Sequence[list[np.ndarray]], geometry: Geometry, towards_head: np.ndarray) -> float:
    """From 1, if all that moves lies nearer the head in the first of two choices of spokes (at exhale), down to -1."""
    coarse = Coarse(lead_in.first_coils(GLANCE_COILS), geometry, geometry.shape, GLANCE_MM)
    surveys = [coarse.survey(GLANCE_ITERATIONS, end) for end in ends]
    a, b = (root_sum_of_squares(one.coil_images) for one in surveys)
    spacing = surveys[0].spacing_mm
    slope = sum(towards_head[i] * np.gradient(a + b, spacing[i], axis=i) for i in np.flatnonzero(towards_head))
    votes = (b - a) * abs(b - a) * slope
    return float(votes.sum() / (abs(votes).sum() + 1e-30))
