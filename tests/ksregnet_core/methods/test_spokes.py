import numpy as np
import pytest
import torch

from ksregnet.training.iterated.episodes import Protocol
from ksregnet_core.encoding.density import radial_weights
from ksregnet_core.encoding.trajectories import golden_angle
from ksregnet_core.methods.iterated.formulas import taper
from ksregnet_core.methods.iterated.spokes import Spokes
from ksregnet_core.methods.iterated.working_grid import WorkingGrid


def noise(*shape):
    return (np.random.default_rng(0).normal(size=(*shape, 2)) @ [1, 1j]).astype(np.complex64)


@pytest.mark.parametrize(("coils", "count"), [(1, 5), (3, 13)])
def test_tracking_weighs_spokes_as_training_does(coils, count):
    grid, trajectory = WorkingGrid((1, 64, 48), (5, 3, 3)), golden_angle(np.arange(count), 64) * np.float32(0.999)
    kspace, points = noise(1, coils, count, 64), torch.from_numpy(trajectory[None])
    tracked, _ = Spokes(grid, np.eye(coils, dtype=np.complex64)).measure(kspace, trajectory[None])

    tapered, density = torch.from_numpy(kspace) * taper(points).prod(-1), torch.from_numpy(radial_weights(trajectory))
    trained = Protocol(1, grid.shape, coils, count, torch.device("cpu")).weigh(points, tapered, density)
    scale = tracked.kspace.norm() / trained.kspace.norm()
    torch.testing.assert_close(tracked, trained._replace(kspace=trained.kspace * scale), rtol=1e-4, atol=1e-6)


def test_spokes_of_noise_alone_are_all_put_down_to_noise():
    mixing = np.linalg.qr(noise(8, 3))[0].T.copy()
    spokes = Spokes(WorkingGrid((4, 256, 256), (5, 1.4, 1.4)), mixing)
    measured, found = spokes.measure(7 * noise(4, 8, 13, 256), golden_angle(np.arange(13), 256))
    assert found == pytest.approx(float(measured.kspace.norm()), rel=0.05)
