import numpy as np
import pytest
import torch

from ksregnet_core.encoding.density import radial_weights
from ksregnet_core.encoding.finufft_backend import Finufft
from ksregnet_core.encoding.torch_backends import KbNufft, SliceDft, TorchFinufft
from ksregnet_core.encoding.trajectories import golden_angle, golden_means


def stars(spokes, partitions, samples):
    planar = np.tile(golden_angle(np.arange(spokes), samples), (partitions, 1, 1))
    kz = np.repeat(np.fft.fftfreq(partitions), spokes)[:, None, None] * np.ones((1, samples, 1))
    return np.concatenate([planar, kz], -1).astype(np.float32)


SHAPE, COILS = (5, 13, 18), 2
TRAJECTORIES = {
    "shared": golden_angle(np.arange(4), 20),
    "own": golden_angle(np.arange(20).reshape(5, 4), 20),
    "koosh": golden_means(np.arange(9), 20),
    "stars": np.random.default_rng(0).permutation(stars(3, 7, 20)[6:]),
    "uneven stars": stars(3, 5, 20)[1:],
}
BACKENDS = {
    "finufft": lambda device: TorchFinufft(SHAPE),
    "torchkbnufft": lambda device: KbNufft(SHAPE, device),
    "matrices": lambda device: SliceDft(SHAPE),
}
CASES = [
    pytest.param(backend, kind, device, marks=[pytest.mark.cuda] * (device == "cuda"))
    for backend in BACKENDS
    for kind in TRAJECTORIES
    for device in ("cpu", "cuda")
    if (backend, TRAJECTORIES[kind].shape[-1]) != ("matrices", 3) and (backend, device) != ("finufft", "cuda")
]


def noise(*shape):
    return (np.random.default_rng(sum(shape)).normal(size=(*shape, 2)) @ [1, 1j]).astype(np.complex64)


def dft(trajectory):
    """The sum, written out: forward and adjoint."""
    z, y, x = (index - n // 2 for index, n in zip(np.indices(SHAPE), SHAPE, strict=True))
    if trajectory.shape[-1] == 3:
        waves = np.exp(-2j * np.pi * np.einsum("psk,kzyx->pszyx", trajectory, [x, y, z]))
        return lambda i: np.einsum("pszyx,zcyx->cps", waves, i), lambda k: np.einsum("pszyx,cps->zcyx", waves.conj(), k)
    each = np.broadcast_to(trajectory, (SHAPE[0], *trajectory.shape[-3:]))
    waves = np.exp(-2j * np.pi * np.einsum("zpsk,kzyx->pszyx", each, [x, y]))
    return lambda i: np.einsum("pszyx,zcyx->zcps", waves, i), lambda k: np.einsum("pszyx,zcps->zcyx", waves.conj(), k)


def distance(found, truth):
    assert found.shape == truth.shape
    return np.linalg.norm(found - truth) / np.linalg.norm(truth)


@pytest.mark.parametrize(("backend", "kind", "device"), CASES)
def test_matches_the_exact_transform(backend, kind, device):
    forward, adjoint = dft(TRAJECTORIES[kind])
    images = noise(SHAPE[0], COILS, *SHAPE[1:])
    kspace = noise(*forward(images).shape)
    points, given_images, given_kspace = (torch.from_numpy(x).to(device) for x in (TRAJECTORIES[kind], images, kspace))
    encoding = BACKENDS[backend](torch.device(device)).aim(points * 0.5)
    encoding.forward(given_images)
    encoding.aim(points)
    assert distance(encoding.forward(given_images).cpu().numpy(), forward(images)) < 4e-3
    assert distance(encoding.adjoint(given_kspace).cpu().numpy(), adjoint(kspace)) < 4e-3


@pytest.mark.parametrize("kind", TRAJECTORIES)
def test_threads_share_the_transforms_out_without_changing_them(kind, monkeypatch):
    monkeypatch.setattr("ksregnet_core.encoding.finufft_backend.VOXELS_A_THREAD", 1)
    images = noise(SHAPE[0], COILS, *SHAPE[1:])
    found = Finufft(SHAPE, threads=3).aim(TRAJECTORIES[kind]).forward(images)
    assert distance(found, dft(TRAJECTORIES[kind])[0](images)) < 4e-3


def test_golden_angle_turns_from_x_towards_y():
    kx, ky = golden_angle([1], 8)[0, -1]
    assert np.degrees(np.arctan2(ky, kx)) == pytest.approx(111.246, abs=1e-3)


@pytest.mark.parametrize(
    ("slices", "trajectory"),
    [(1, golden_angle(np.arange(count), 96)) for count in (5, 13, 403)]
    + [(48, stars(5, 48, 96)), (48, golden_means(np.arange(30), 96)), (48, golden_means(np.arange(900), 96))],
)
def test_brightness_does_not_depend_on_the_spoke_count(slices, trajectory):
    shape = (slices, 48, 48)
    blob = np.exp(-sum((index - n // 2) ** 2 for index, n in zip(np.indices(shape), shape, strict=True)) / 50)
    encoding = Finufft(shape).aim(trajectory)
    image = encoding.adjoint(encoding.forward(blob[:, None]) * radial_weights(trajectory))
    assert image[slices // 2, 0, 24, 24].real == pytest.approx(1, abs=0.01)
