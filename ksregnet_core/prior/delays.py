"""Gradient delays, which move each spoke off its nominal place.

Spokes overlap many times near the centre of k-space, so a tiny image explains them all there, but only if each is put
where it was really measured. We search for the delays that leave the least unexplained.
"""

from dataclasses import dataclass
from itertools import combinations_with_replacement, product

import numpy as np
from scipy import linalg

from ksregnet_core.prior.lead_in import LeadIn, Star

SPOKES = {2: 128, 3: 400}  # by the number of axes
REACH = {2: 3, 3: 2}  # samples to each side of the centre
FEWEST_SPOKES = 32
FIRST_GUESSES = (0, -0.6, 0.6, -1.2, 1.2, -1.8, 1.8)  # samples, alike on all axes
FIELD_OF_VIEW = 1.1  # of the tiny image, against that of a readout
MOST_STEPS = 8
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
    centre = _Centre.of(star.spokes(chosen), unit)
    powers = [centre.fit(guess * np.eye(axes))[0] for guess in FIRST_GUESSES]
    delays = FIRST_GUESSES[np.argmin(powers)] * np.eye(axes)
    for _ in range(MOST_STEPS):
        power, step = centre.fit(delays)
        if abs(step).max() < SETTLED:
            break
        delays = delays + step
    if power >= WORTHWHILE * powers[0] or abs(delays).max() < 5 * SETTLED:
        return None
    return delays * unit[:, None] / unit


@dataclass(frozen=True)
class _Centre:
    """The middle of a star, in units of one sample along each axis."""

    samples: np.ndarray  # (n, coil)
    k: np.ndarray  # (n, axis), nominal
    steps: np.ndarray  # (n, axis)
    points: np.ndarray  # (voxel, axis) of the tiny image

    @classmethod
    def of(cls, star: Star, unit: np.ndarray) -> "_Centre":
        reach = REACH[len(unit)]
        near = abs(np.arange(star.kspace.shape[-1]) - star.centres[:, None]) < reach + 0.51
        line = np.linspace(-0.5, 0.5, 3 * reach + 2) * FIELD_OF_VIEW
        points = np.array(list(product(line, repeat=len(unit))))
        return cls(star.kspace[:, near].T, star.trajectory[near] / unit, star.steps[near.nonzero()[0]] / unit, points)

    def fit(self, delays: np.ndarray) -> tuple[float, np.ndarray]:
        """The power that no image explains under `delays`, and a Gauss-Newton step to better (symmetric) ones."""
        encoding = np.exp(-2j * np.pi * ((self.k + self.steps @ delays.T) @ self.points.T))
        adjoint = encoding.conj().T
        factor = linalg.cho_factor(adjoint @ encoding + 1e-6 * len(encoding) * np.eye(len(adjoint)))

        def unexplained(samples: np.ndarray) -> np.ndarray:
            return (samples - encoding @ linalg.cho_solve(factor, adjoint @ samples)).ravel().view(float)

        image = linalg.cho_solve(factor, adjoint @ self.samples)
        slopes = [encoding @ (-2j * np.pi * along[:, None] * image) for along in self.points.T]
        pairs = list(combinations_with_replacement(range(len(delays)), 2))
        columns = [unexplained(slopes[i] * self.steps[:, [j]] + slopes[j] * self.steps[:, [i]]) for i, j in pairs]
        residual = unexplained(self.samples)
        step = np.zeros_like(delays)
        step[np.triu_indices(len(delays))] = np.linalg.lstsq(np.transpose(columns), residual)[0]
        return float(residual @ residual), step + step.T
