"""Gradient delays, which move each spoke off its nominal place.

Spokes overlap many times near the centre of k-space, so a tiny image explains them all there, but only if each is put
where it was really measured. We search for the delays that leave the least unexplained.
"""

from dataclasses import replace
from functools import reduce

import numpy as np
from scipy import linalg

from ksregnet_core.parallel import in_threads
from ksregnet_core.prior.lead_in import LeadIn, Star, threads

SPOKES = {2: 128, 3: 400}  # by the number of axes
REACH = {2: 3, 3: 2}  # samples to each side of the centre
STARTS = {2: 3, 3: 1}  # how many of the best first guesses are followed up
FEWEST_SPOKES = 32
STRENGTH_STRIDE = 32  # between the spokes that tell which slice or partition has most signal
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
    star = max(lead_in.stars, key=lambda star: float(np.linalg.norm(star.spokes(np.s_[::STRENGTH_STRIDE]).kspace[0])))
    axes = lead_in.axes
    chosen = np.random.default_rng(0).permutation(len(star.times_s))[: SPOKES[axes]]
    unit = abs(star.steps).max(0)
    if len(chosen) < FEWEST_SPOKES or unit.min() < 1e-6:
        return None
    star = star.spokes(chosen)
    star = replace(star.mixed(), trajectory=star.trajectory / unit)
    guesses = [guess * np.eye(axes) for guess in (0, *FIRST_GUESSES)]
    as_stored, *shares = in_threads(lambda guess: _fit(star, guess)[0], guesses, threads())
    starts = [guesses[1 + index] for index in np.argsort(shares)[: STARTS[axes]]]
    share, delays = min((_descend(star, start) for start in starts), key=lambda found: found[0])
    if share >= WORTHWHILE * as_stored or abs(delays).max() < 5 * SETTLED:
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
    samples, steps = star.kspace[:, near].T.astype(np.complex64), star.steps[near.nonzero()[0]].astype(np.float32)
    if not central_power:
        return 1.0, np.zeros_like(delays)
    points, encoding, overlaps = _tiny_image(star.trajectory[near])
    factor = linalg.cho_factor(overlaps + RIDGE * len(encoding) * np.eye(len(points)), check_finite=False)

    def fitted(values: np.ndarray) -> np.ndarray:
        gridded = (values.conj().T @ encoding).conj().T
        return linalg.cho_solve(factor, gridded, check_finite=False).astype(np.complex64)

    image = fitted(samples)
    explained, *slopes = np.hsplit(
        encoding @ np.hstack([image, *(-2j * np.pi * along[:, None] * image for along in points.T)]), axes + 1
    )
    upper = np.triu_indices(axes)  # delays are symmetric
    changes = np.hstack([slopes[i] * steps[:, [j]] + slopes[j] * steps[:, [i]] for i, j in zip(*upper, strict=True)])
    unexplained = [samples - explained, *np.hsplit(changes - encoding @ fitted(changes), len(upper[0]))]
    (residual, *columns), step = (
        (values.astype(complex).ravel().view(float) for values in unexplained),
        np.zeros_like(delays),
    )
    step[upper] = np.linalg.lstsq(np.transpose(columns), residual)[0]
    return float(residual @ residual / central_power), step + step.T


def _tiny_image(k: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Its voxels (voxel, axis), in readout fields of view: a square, or a cube less its far corners.

    Also their encoding E (sample, voxel) at `k` (sample, axis), and EᴴE, which depends only on how far apart two
    voxels lie, and so is looked up in a small table.
    """
    axes = k.shape[1]
    side = 3 * REACH[axes] + 2
    pitch, indices = FIELD_OF_VIEW / (side - 1), np.indices((side,) * axes).reshape(axes, -1)
    line, gaps = (np.arange(side) - (side - 1) / 2) * pitch, np.arange(1 - side, side) * pitch
    kept = np.linalg.norm(line[indices], axis=0) < 0.8
    table = _waves(k[:, :1], gaps).T @ _waves(k[:, 1:], gaps)
    places = len(gaps) ** np.arange(axes)[::-1] @ indices[:, kept]
    overlaps = table.take(places - places[:, None] + table.size // 2)
    return line[indices[:, kept]].T.astype(np.float32), _waves(k, line, np.complex64).compress(kept, 1), overlaps


def _waves(k: np.ndarray, line: np.ndarray, kind: type = np.complex128) -> np.ndarray:
    """exp(-2πi k·r) as (sample, point), for every point r whose coordinates all lie on `line`."""
    along = np.exp(-2j * np.pi * k.T[..., None] * line).astype(kind)
    return reduce(lambda so_far, next_axis: (so_far[..., None] * next_axis[:, None]).reshape(len(k), -1), along)
