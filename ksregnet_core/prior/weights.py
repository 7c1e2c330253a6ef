"""Density weights for any set of spokes: uneven angles, as gating leaves them, and asymmetric echoes."""

import numpy as np
from scipy.spatial import KDTree

from ksregnet_core.encoding.density import radial_weights
from ksregnet_core.geometry import Shape
from ksregnet_core.prior.lead_in import Star

NEIGHBOURS = 8  # that measure how crowded a direction of a koosh ball is
WIDEST_SHARE = 4  # times the mean: no spoke stands in for a whole missing wedge
WIDEST_CELLS = 1.4  # of the grid's k-space, that one spoke may stand for across its path: a cell's diagonal


def star_weights(star: Star, shape: Shape) -> np.ndarray:
    """The share of k-space that each sample stands for in an image of `shape`, as float32 (spoke, sample).

    A spoke says nothing of what lies cells away, however far off its neighbours are. Weights that claimed more would
    make streaks, which the solver then needs iterations to take out again.
    """
    sides = np.array(shape[::-1][: star.trajectory.shape[-1]])
    crossed = np.linalg.norm(star.steps * sides, axis=1, keepdims=True)  # cells, from one sample to the next
    return np.minimum(_areas(star), (WIDEST_CELLS * crossed / sides.prod()).astype(np.float32))


def _areas(star: Star) -> np.ndarray:
    """The share of k-space that lies nearest to each sample."""
    count, samples = star.trajectory.shape[:2]
    centres = star.centres[:, None]
    outward = star.directions * np.where(centres < samples / 2, 1, -1)
    both_ways = _shares(np.concatenate([outward, -outward]))[:count]
    unmirrored = abs(np.arange(samples) - centres) > np.minimum(centres, samples - 1 - centres) + 1.5
    shares = both_ways[:, None]
    if unmirrored.any():
        shares = np.where(unmirrored, 2 * _shares(outward)[:, None], shares)
    return radial_weights(star.trajectory) * shares.astype(np.float32)


def _shares(directions: np.ndarray) -> np.ndarray:
    """How much of the circle or sphere lies nearest to each unit vector, against the mean. Repeats share alike."""
    distinct, which, repeats = np.unique(directions.round(4), axis=0, return_inverse=True, return_counts=True)
    if distinct.shape[1] == 2:
        angles = np.arctan2(*distinct.T)
        order = np.argsort(angles)
        gaps = np.diff(angles[order], append=angles[order[0]] + 2 * np.pi)
        room = (gaps + np.roll(gaps, 1))[np.argsort(order)]
    else:
        distances, _ = KDTree(distinct).query(distinct, NEIGHBOURS + 1)
        room = np.mean(np.minimum(distances, 2) ** 2, 1)
    shares = (room / repeats)[which]
    return np.minimum(shares / shares.mean(), WIDEST_SHARE)
