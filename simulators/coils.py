"""Receive coils whose maps are sums of a few plane waves, so that they act exactly in k-space."""

from dataclasses import dataclass

import numpy as np

from ksregnet_core.geometry import Shape

WAVE_CYCLES = 0.45  # across the field of view
FIT_POINTS = 13  # along each axis
NEIGHBOUR_CORRELATION = 0.3


@dataclass(frozen=True)
class Coils:
    """Coil c has the sensitivity Σ weights[c, w] exp(2πi waves[w]·(r − n // 2)), which stays still as tissue moves."""

    waves: np.ndarray  # (wave, [kx, ky, kz]), cycles per voxel
    weights: np.ndarray  # complex64 (coil, wave)

    def maps(self, shape: Shape) -> np.ndarray:
        """complex64 (z, coil, y, x)."""
        z, y, x = (
            np.exp(2j * np.pi * np.outer(k, np.arange(n) - n // 2)).astype(np.complex64)
            for k, n in zip(self.waves.T[::-1], shape, strict=True)
        )
        return np.einsum("cw,wz,wy,wx->zcyx", self.weights, z, y, x, optimize=True)


def surface_coils(count: int, shape: Shape) -> Coils:
    """A ring of coils around the grid, in turn above and below a volume, with the scan's smooth phase folded in."""
    waves = _waves(shape[0] > 1)
    axis = np.linspace(-0.5, 0.5, FIT_POINTS)
    points = np.stack(np.meshgrid(axis, axis, axis if shape[0] > 1 else [0.0]), -1).reshape(-1, 3)
    basis = np.exp(2j * np.pi * points @ waves.T)
    weights = np.linalg.lstsq(basis, _wanted_maps(count, points), rcond=1e-3)[0].T
    return Coils((waves / shape[::-1]).astype(np.float32), weights.astype(np.complex64))


def noise_covariance(count: int) -> np.ndarray:
    """(coil, coil): neighbours are correlated, and no two coils are equally noisy."""
    coil = np.arange(count)
    gain = (1 + 0.2 * np.sin(2.4 * coil)) * np.exp(0.7j * coil)
    return NEIGHBOUR_CORRELATION ** abs(coil[:, None] - coil) * np.outer(gain, gain.conj())


def _waves(volume: bool) -> np.ndarray:
    """(wave, 3) in cycles per field of view. Each costs one more interpolation, so a volume gets fewer."""
    inner = np.exp(2j * np.pi * np.arange(6) / 6)
    ring = np.r_[0, inner] if volume else np.r_[0, inner, np.sqrt(3) * 1j * inner]
    waves = np.stack([ring.real, ring.imag, np.zeros(len(ring))], -1)
    return WAVE_CYCLES * (np.r_[waves, [[0, 0, 0.5]]] if volume else waves)


def _wanted_maps(count: int, points: np.ndarray) -> np.ndarray:
    """(point, coil) at `points` (point, [x, y, z]) in fields of view, with a root sum of squares of 1."""
    turn = 2 * np.pi * (np.arange(count) + 0.5) / count
    centres = np.stack([0.55 * np.cos(turn), 0.55 * np.sin(turn), 0.3 * (-1) ** np.arange(count)], -1)
    distance = np.linalg.norm((points[:, None] - centres) * [1, 1, 0.4], axis=-1)
    maps = np.exp(1j * (turn + 1.5 * distance)) / (1 + (distance / 0.5) ** 2) ** 1.5
    x, y, z = points.T
    phase = np.exp(1j * (0.9 * x - 0.6 * y + 1.2 * x * y + 0.4 * z))
    return phase[:, None] * maps / np.linalg.norm(maps, axis=1, keepdims=True)
