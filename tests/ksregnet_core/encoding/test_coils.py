import numpy as np
import pytest

from ksregnet_core.encoding.coils import compression, root_sum_of_squares, walsh_maps, whitening
from ksregnet_core.errors import InputError

SPACING_MM = (8, 6, 6)


def gaussian(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=(*shape, 2)) @ [1, 1j] / np.sqrt(2)


@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
def test_whitening_leaves_unit_uncorrelated_noise(scale):
    mixing = scale * (np.eye(6) + 0.3 * gaussian(6, 6, seed=1)) * np.arange(1, 7)[:, None]
    white = whitening((mixing @ gaussian(6, 20_000)).astype(np.complex64)) @ mixing
    assert np.allclose(white @ white.conj().T, np.eye(6), atol=0.05)


@pytest.mark.parametrize("fault", ["dead", "duplicated", "few", "silent", "none", "nan"])
def test_whitening_neither_loses_nor_blows_up_a_channel(fault):
    noise = gaussian(8, {"few": 3, "none": 0}.get(fault, 500)) * (fault != "silent")
    if fault in ("dead", "duplicated"):
        noise[2] = noise[5] * (fault == "duplicated")
    if fault == "nan":
        noise[3, 7] = np.nan
    gains = np.linalg.svd(whitening(noise), compute_uv=False)
    assert 0.4 < gains.min() <= gains.max() < 10


def test_compression_keeps_the_signal_and_drops_empty_coils():
    signals = gaussian(12, 3) @ gaussian(3, 500, seed=1)
    matrix = compression(signals, 8)
    assert matrix.shape == (3, 12)
    assert np.allclose(matrix @ matrix.conj().T, np.eye(3), atol=1e-5)
    assert np.allclose(matrix.conj().T @ matrix @ signals, signals, atol=1e-4)
    powers = np.linalg.norm(compression(signals, 2) @ signals, axis=1)
    assert np.allclose(powers, np.linalg.svd(signals, compute_uv=False)[:2], rtol=1e-4)


def loops(shape, spacing_mm):
    """Six coils around a body, each with a phase that winds about it, and the distance from the body's axis."""
    z, y, x = np.meshgrid(*((np.arange(n) - n // 2) * d for n, d in zip(shape, spacing_mm, strict=True)), indexing="ij")
    away = (x + 1j * y)[:, None] - 260 * np.exp(2j * np.pi * np.arange(6) / 6)[:, None, None]
    maps = np.exp(1j * z[:, None] / 100 * np.arange(6)[:, None, None] / 3) / away**2
    return maps / root_sum_of_squares(maps)[:, None], np.hypot(x, y)


@pytest.fixture(scope="module")
def ring_of_tissue():
    """Noisy coil images of tissue with a random phase in every voxel, around a lung."""
    maps, radius = loops((7, 55, 60), SPACING_MM)
    tissue = ((radius > 30) & (radius < 130)) * np.exp(1j * np.angle(gaussian(*radius.shape)))
    return maps * tissue[:, None] + 0.01 * gaussian(*maps.shape, seed=1)


@pytest.mark.parametrize(("shape", "spacing_mm"), [((7, 55, 60), SPACING_MM), ((12, 101, 96), (4, 3, 3))])
def test_maps_match_the_coils_and_continue_smoothly(ring_of_tissue, shape, spacing_mm):
    maps = walsh_maps(1e-9 * ring_of_tissue, SPACING_MM, shape, spacing_mm)
    truth, radius = loops(shape, spacing_mm)
    agreement = abs(np.sum(maps * truth.conj(), 1))
    assert np.allclose(root_sum_of_squares(maps), 1, atol=1e-5)
    assert agreement[(radius > 35) & (radius < 120)].min() > 0.998
    assert agreement[radius < 140].min() > 0.97
    for axis, step in zip((0, 2, 3), spacing_mm, strict=True):
        assert root_sum_of_squares(np.diff(maps, axis=axis)).max() / step < 0.03


def test_maps_of_nothing_are_refused():
    with pytest.raises(InputError, match="signal"):
        walsh_maps(np.zeros((1, 2, 8, 8)), SPACING_MM)
