"""Gradient delays, which move each spoke off its nominal place.

Spokes overlap many times near the centre of k-space, so a tiny image explains them all there, but only if each is put
where it was really measured. We search for the delays that leave the least unexplained.
"""

from dataclasses import replace
from itertools import product

import numpy as np
from scipy import linalg

from ksregnet_core.prior.lead_in import LeadIn, Star

SPOKES = {2: 128, 3: 400}  # by the number of axes
REACH = {2: 3, 3: 2}  # samples to each side of the centre
STARTS = {2: 3, 3: 1}  # how many of the best first guesses are followed up
FEWEST_SPOKES = 32
FIRST_GUESSES = (-1.5, -0.9, -0.3, 0.3, 0.9, 1.5)  # samples; not 0, where all spokes meet and the search stalls
RIDGE = 1e-4  # keeps the tiny image from explaining a delay with huge values that nearly cancel
FIELD_OF_VIEW = 1.1  # of the tiny image, against that of a readout
MOST_STEPS = 8
LONGEST_STEP = 0.4  # samples
SETTLED = 2e-3  # samples
WORTHWHILE = 0.7  # delays must cut the unexplained power to this share; chance and breathing do not


def delayed(trajectory: np.ndarray, delays: np.ndarray) -> np.ndarray:
    """Move each spoke of (..., sample, axis) by `delays` (axis, axis) times its step from one sample to the next."""
    axes = len(delays)
    step = (trajectory[..., -1:, :axes] - trajectory[..., :1, :axes]) / (trajectory.shape[-2] - 1)
    moved = trajectory.astype(np.float32)
    moved[..., :axes] += step @ delays.T.astype(np.float32)
    return moved


def estimate_delays(lead_in: LeadIn) -> np.ndarray | None:
    """The delays in samples, as `delayed` takes them, or None if the stored trajectory fits as it is."""
    star = max(lead_in.stars, key=lambda star: float(np.linalg.norm(star.kspace[0, ::8])))
    axes = lead_in.axes
    chosen = np.random.default_rng(0).permutation(len(star.times_s))[: SPOKES[axes]]
    unit = abs(star.steps).max(0)
    if len(chosen) < FEWEST_SPOKES or unit.min() < 1e-6:
        return None
    star = star.spokes(chosen)
    star = replace(star, trajectory=star.trajectory / unit)
    starts = sorted((guess * np.eye(axes) for guess in FIRST_GUESSES), key=lambda start: _fit(star, start)[0])
    share, delays = min((_descend(star, start) for start in starts[: STARTS[axes]]), key=lambda found: found[0])
    if share >= WORTHWHILE * _fit(star, 0 * delays)[0] or abs(delays).max() < 5 * SETTLED:
        return None
    return delays * unit[:, None] / unit


def _descend(star: Star, delays: np.ndarray) -> tuple[float, np.ndarray]:
    """The nearest minimum of the unexplained share, and the delays there."""
    for _ in range(MOST_STEPS):
        share, step = _fit(star, delays)
        if abs(step).max() < SETTLED:
            break
        delays = delays + step.clip(-LONGEST_STEP, LONGEST_STEP)
    return share, delays


def _fit(star: Star, delays: np.ndarray) -> tuple[float, np.ndarray]:
    """What no image explains under `delays`, as a share of the power at the centre, and a Gauss-Newton step.

    The trajectory is in units of one sample. The samples that count follow the delays: if they did not, a large delay
    would win merely by pulling opposite spokes apart.
    """
    axes = len(delays)
    star = replace(star, trajectory=delayed(star.trajectory, delays))
    distance = abs(np.arange(star.kspace.shape[-1]) - star.centres[:, None])
    near = distance < REACH[axes] + 0.51
    central_power = np.sum(abs(star.kspace[:, near]) ** 2 * np.exp(-(distance[near] ** 2) / 2))
    samples, steps, points = star.kspace[:, near].T, star.steps[near.nonzero()[0]], _tiny_image(axes)
    if not central_power:
        return 1.0, np.zeros_like(delays)
    encoding = np.exp(-2j * np.pi * (star.trajectory[near] @ points.T))
    adjoint = encoding.conj().T
    factor = linalg.cho_factor(adjoint @ encoding + RIDGE * len(encoding) * np.eye(len(points)))

    def unexplained(values: np.ndarray) -> np.ndarray:
        return (values - encoding @ linalg.cho_solve(factor, adjoint @ values)).ravel().view(float)

    image = linalg.cho_solve(factor, adjoint @ samples)
    slopes = [encoding @ (-2j * np.pi * along[:, None] * image) for along in points.T]
    upper = np.triu_indices(axes)  # delays are symmetric
    columns = [unexplained(slopes[i] * steps[:, [j]] + slopes[j] * steps[:, [i]]) for i, j in zip(*upper, strict=True)]
    residual, step = unexplained(samples), np.zeros_like(delays)
    step[upper] = np.linalg.lstsq(np.transpose(columns), residual)[0]
    return float(residual @ residual / central_power), step + step.T


def _tiny_image(axes: int) -> np.ndarray:
    """(voxel, axis), in readout fields of view: a square, or a cube less its far corners."""
    line = np.linspace(-0.5, 0.5, 3 * REACH[axes] + 2) * FIELD_OF_VIEW
    points = np.array(list(product(line, repeat=axes)))
    return points[np.linalg.norm(points, axis=1) < 0.8]
