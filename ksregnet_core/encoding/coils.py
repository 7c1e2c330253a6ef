"""Receive coils: noise whitening, compression and sensitivity maps."""

from collections.abc import Sequence

import numpy as np

from ksregnet_core.errors import InputError
from ksregnet_core.geometry import Shape
from ksregnet_core.parallel import allowed_threads, in_parts

EMPTY_COIL = 1e-4  # a virtual coil with less than this share of the power carries nothing
BLOCK = 2**15  # values, which fit the cache in double precision
MAP_SCALES_MM = (96, 48, 24, 12, 6, 6, 4, 4)  # Gaussian neighbourhoods, one for each power iteration
FAINT = 0.13  # of the bright level: fainter voxels say little about the coils
INERTIA = 0.05  # how much a wider neighbourhood's answer counts, against a neighbourhood full of tissue


def whitening(noise: np.ndarray) -> np.ndarray:
    """The (coil, coil) matrix that gives `noise` (coil, n) unit variance and no correlation between coils.

    Correlations are shrunk as far as the sample count leaves them unsure, so the matrix is always invertible: few
    samples, or a dead or duplicated channel, neither lose signal nor blow it up.
    """
    noise = noise[:, np.isfinite(noise).all(0)].astype(np.complex128)
    coils, count = noise.shape
    if not noise.any():
        return np.eye(coils, dtype=np.complex64)
    level = np.sqrt(np.mean(abs(noise) ** 2, 1))
    alive = level > 1e-4 * level.max()
    level[~alive] = np.median(level[alive])
    noise /= level[:, None]
    correlation = noise @ noise.conj().T / count * (count / (count + coils))
    np.fill_diagonal(correlation, 1)
    powers, vectors = np.linalg.eigh(correlation)
    return ((vectors / np.sqrt(powers)) @ vectors.conj().T / level).astype(np.complex64)


def compression(signals: np.ndarray, keep: int) -> np.ndarray:
    """The principal components of `signals` (coil, n), strongest first, as orthonormal rows (virtual, coil).

    There are `keep` of them, or fewer if the rest carry nothing.
    """
    blocks = (block.astype(np.complex128) for block in np.array_split(signals, 1 + signals.size // BLOCK, axis=1))
    powers, vectors = np.linalg.eigh(np.sum([block @ block.conj().T for block in blocks], 0))
    count = np.clip(np.sum(powers > EMPTY_COIL * powers.sum()), 1, keep)
    vectors = vectors[:, ::-1][:, :count]
    largest = vectors[abs(vectors).argmax(0), np.arange(count)]
    return (vectors * _unit_phase(largest).conj()).conj().T.astype(np.complex64)


def walsh_maps(
    coil_images: np.ndarray,
    spacing_mm: Sequence[float],
    shape: Shape | None = None,
    map_spacing_mm: Sequence[float] | None = None,
) -> np.ndarray:
    """Coil maps of unit root-sum-of-squares from `coil_images`, both (z, coil, y, x). Voxels of 6 mm are enough.

    Each voxel gets the leading eigenvector of the coil covariance around it (Walsh et al. 2000), by power iteration
    over shrinking neighbourhoods. That keeps the phase smooth with no reference coil, and leaves air and lung with the
    answer of the nearest tissue. The maps lie on a grid of `shape` and `map_spacing_mm` (default: that of the images)
    with the same voxel n // 2.
    """
    peak = abs(coil_images).max()
    if not 0 < peak < np.inf:
        raise InputError("Coil maps need images that are finite and hold signal.")
    images = (coil_images / peak).astype(np.complex64)
    size = root_sum_of_squares(images)[:, None]
    faint = FAINT * bright_level(size)
    images *= (size / faint) ** 2 / (1 + (size / faint) ** 3) / faint  # tissue gets unit length, streaks next to none
    grid = _coordinates((images.shape[0], *images.shape[2:]), spacing_mm)
    principal = compression(images.swapaxes(0, 1).reshape(images.shape[1], -1), 1)[0].conj()
    maps = np.broadcast_to(principal[:, None, None], images.shape)
    for scale in MAP_SCALES_MM:
        votes = images * np.sum(maps * images.conj(), 1, keepdims=True) + INERTIA * maps
        along_z, along_y, along_x = (_gaussian_rows(line, line, scale) for line in grid)
        maps = _normalised(_in_plane(np.tensordot(along_z, votes, 1), along_y, along_x))
    if shape is None:
        return maps
    wanted = _coordinates(shape, spacing_mm if map_spacing_mm is None else map_spacing_mm)
    widths = [
        0.01 * step if len(old) == len(new) and np.allclose(old, new) else 0.6 * step
        for old, new, step in zip(grid, wanted, spacing_mm, strict=True)
    ]
    along_z, along_y, along_x = map(_gaussian_rows, grid, wanted, widths)
    planes, fine = np.tensordot(along_z, maps, 1), np.empty((shape[0], maps.shape[1], *shape[1:]), np.complex64)

    def fill(first: int, stop: int) -> None:  # slice by slice, in the cache
        for z in range(first, stop):
            fine[z : z + 1] = _normalised(_in_plane(planes[z : z + 1], along_y, along_x))

    in_parts(fill, len(fine), allowed_threads())
    return fine


def root_sum_of_squares(coil_images: np.ndarray) -> np.ndarray:
    """From (z, coil, y, x) to magnitudes (z, y, x)."""
    return np.stack([np.sqrt(np.square(abs(coils)).sum(0)) for coils in coil_images])


def bright_level(magnitudes: np.ndarray) -> float:
    """The brightness of typical tissue, however much air surrounds it."""
    return float(np.sum(magnitudes**2) / np.sum(magnitudes))


def _unit_phase(values: np.ndarray) -> np.ndarray:
    return np.exp(1j * np.angle(values))


def _normalised(maps: np.ndarray) -> np.ndarray:
    maps *= 1 / np.maximum(root_sum_of_squares(maps), 1e-12)[:, None]
    return maps


def _coordinates(shape: Sequence[int], spacing_mm: Sequence[float]) -> list[np.ndarray]:
    return [(np.arange(n) - n // 2) * step for n, step in zip(shape, spacing_mm, strict=True)]


def _in_plane(maps: np.ndarray, along_y: np.ndarray, along_x: np.ndarray) -> np.ndarray:
    """Apply real (new, old) matrices to the last two axes."""
    return (along_y @ (maps @ along_x.T).view(np.float32)).view(np.complex64)


def _gaussian_rows(old: np.ndarray, new: np.ndarray, width: float) -> np.ndarray:
    """The matrix of Gaussian-weighted means of values at `old` coordinates, around the `new` ones."""
    exponent = ((new[:, None] - old) / width) ** 2 / 2
    exponent -= exponent.min(1, keepdims=True)
    rows = np.where(exponent < 12, np.exp(-exponent), 0)  # cut off, since denormal numbers are slow
    return (rows / rows.sum(1, keepdims=True)).astype(np.float32)
