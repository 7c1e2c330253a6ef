"""Gradient delays, which move each spoke off its nominal place."""

import numpy as np


def delayed(trajectory: np.ndarray, delays: np.ndarray) -> np.ndarray:
    """Move each spoke of (..., sample, axis) by `delays` (axis, axis) times its step from one sample to the next."""
    axes = len(delays)
    step = (trajectory[..., -1:, :axes] - trajectory[..., :1, :axes]) / (trajectory.shape[-2] - 1)
    moved = trajectory.astype(np.float32)
    moved[..., :axes] += step @ delays.T.astype(np.float32)
    return moved
