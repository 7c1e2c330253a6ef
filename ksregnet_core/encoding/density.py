"""Radial density weights, in closed form."""

import numpy as np

from ksregnet_core.encoding.trajectories import is_volumetric, partitions


def radial_weights(trajectory: np.ndarray) -> np.ndarray:
    """The share of k-space that each sample stands for, as float32 (..., spoke, sample).

    With these weights the adjoint NUFFT has the brightness of the image, whatever the spoke count. Spokes are taken
    to be straight, evenly sampled and spread evenly over all angles, as golden angles nearly are.
    """
    if not is_volumetric(trajectory):
        return _rings(trajectory) / np.float32(trajectory.shape[-3])
    if not (stars := partitions(trajectory)):
        radius, step = _radius_and_step(trajectory)
        return 2 * np.pi * (radius**2 + step**2 / 12) * step / len(trajectory)
    kz, which, counts = stars
    thickness = np.diff(kz).min(initial=1)
    return _rings(trajectory[..., :2]) * (thickness / counts[which, None]).astype(np.float32)


def _rings(trajectory: np.ndarray) -> np.ndarray:
    """Half the area of the ring that each sample lies on.

    Near k = 0 the kink of |k| is rounded off as the Euler-Maclaurin formula asks (a sample on the centre counts as
    lying a sixth of a step out). Without that, the image sits on an offset.
    """
    radius, step = _radius_and_step(trajectory)
    inside = np.maximum(1 - radius / step, 0)
    return np.pi * step * (radius + step * inside * (inside**2 / 3 - 1 / 6))


def _radius_and_step(trajectory: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    trajectory = trajectory.astype(np.float32, copy=False)
    span = trajectory[..., -1:, :] - trajectory[..., :1, :]
    radius, length = (np.sqrt(sum(k[..., axis] ** 2 for axis in range(k.shape[-1]))) for k in (trajectory, span))
    return radius, length / (trajectory.shape[-2] - 1)
