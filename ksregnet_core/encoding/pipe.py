"""Density weights by Pipe and Menon's iteration (1999), from TorchKbNufft.

The iteration costs more than all the rest of a frame. But one golden-angle frame is a rotation of any other, so the
weights are kept for each pattern of spokes.
"""

import math
from functools import cache, lru_cache

import numpy as np
import torch

from ksregnet_core.encoding.kb_library import kb_library
from ksregnet_core.encoding.trajectories import golden_means, is_volumetric, partitions, planar
from ksregnet_core.geometry import Shape

OVERSAMPLING = 2  # of TorchKbNufft's grid
ANGLE_STEP = math.pi / 720  # patterns whose angles round alike share their weights


def pipe_weights(trajectory: np.ndarray, shape: Shape) -> np.ndarray:
    """As `density.radial_weights`, but where spokes lie too far apart to fill k-space, the weights level off."""
    if not is_volumetric(trajectory):
        stars = trajectory.reshape(-1, *trajectory.shape[-3:])
        return np.stack([_star(star, shape) for star in stars]).reshape(trajectory.shape[:-1])
    if not (stack := partitions(trajectory)):
        return np.tile(_of_ball(len(trajectory), _readout(trajectory), tuple(shape)), (len(trajectory), 1))
    kz, which, _ = stack
    weights = np.empty(trajectory.shape[:-1], np.float32)
    for partition in range(len(kz)):
        weights[which == partition] = _star(trajectory[which == partition, :, :2], shape) * np.diff(kz).min(initial=1)
    return weights


def _star(spokes: np.ndarray, shape: Shape) -> np.ndarray:
    x, y = (spokes[:, -1] - spokes[:, 0]).astype(float).T
    turns = np.round((np.arctan2(y, x) - np.arctan2(y[0], x[0])) / ANGLE_STEP) % round(2 * math.pi / ANGLE_STEP)
    return _of_star(tuple(turns.tolist()), _readout(spokes), max(shape[1:]))


def _readout(spokes: np.ndarray) -> tuple[int, int, float]:
    """The samples of a spoke, the one nearest k = 0, and the length from the first to the last."""
    length = np.linalg.norm(spokes[:, -1] - spokes[:, 0], axis=-1).mean()
    return spokes.shape[1], int(np.square(spokes).sum((0, 2)).argmin()), round(float(length), 2)


def _radii(samples: int, centre: int, length: float) -> np.ndarray:
    return (np.arange(samples) - centre) * length / max(samples - 1, 1)


@lru_cache(maxsize=256)
def _of_star(turns: tuple[float, ...], readout: tuple[int, int, float], side: int) -> np.ndarray:
    return _iterated(planar(np.multiply(turns, ANGLE_STEP), _radii(*readout)), (side, side))


@lru_cache(maxsize=16)
def _of_ball(spokes: int, readout: tuple[int, int, float], shape: tuple[int, ...]) -> np.ndarray:
    """A koosh ball's frames are no rotations of each other. Its spokes spread evenly, and all get the mean weights."""
    directions = -2 * golden_means(np.arange(spokes), 2)[:, :1]
    return _iterated(directions * _radii(*readout)[:, None], shape).mean(0)


def _iterated(points: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Scaled to each sample's share of k-space."""
    cells = math.prod(OVERSAMPLING * count for count in shape)
    return _unscaled(points, shape) / np.float32(_weight_of_a_cell() ** len(shape) * cells)


@cache
def _weight_of_a_cell() -> float:
    """What the iteration gives along one axis for samples that fill its grid exactly."""
    return float(_unscaled(np.fft.fftfreq(OVERSAMPLING * 16)[:, None], (16,)).mean())


def _unscaled(points: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    omega = np.ascontiguousarray(2 * np.pi * points.reshape(-1, len(shape))[:, ::-1].T, np.float32)
    weights = kb_library().calc_density_compensation_function(torch.from_numpy(omega), shape)
    return weights.abs().numpy().reshape(points.shape[:-1])
