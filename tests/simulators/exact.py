"""The slow, obvious DFT that simulated spokes are held to."""

import numpy as np


def exact_spoke(coil_images, trajectory):
    """(coil, sample) from (z, coil, y, x) at (sample, [kx, ky(, kz)]). With two columns, z must have length 1."""
    k = np.pad(trajectory.astype(float), [(0, 0), (0, 3 - trajectory.shape[1])])
    sizes = (coil_images.shape[3], coil_images.shape[2], coil_images.shape[0])
    x, y, z = (np.exp(-2j * np.pi * np.outer(k[:, axis], np.arange(n) - n // 2)) for axis, n in enumerate(sizes))
    return np.einsum("zcys,sy,sz->cs", coil_images @ x.T, y, z)


def relative_error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)
