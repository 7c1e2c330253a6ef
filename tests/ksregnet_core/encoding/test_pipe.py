import numpy as np
import pytest
import torch
import torchkbnufft

from ksregnet_core.encoding import pipe
from ksregnet_core.encoding.differentiable import Differentiable
from ksregnet_core.encoding.torch_backends import SliceDft, TorchFinufft
from ksregnet_core.encoding.trajectories import golden_angle, golden_means
from ksregnet_core.methods.gridding import Gridding


def stack(partitions, star):
    return np.concatenate([np.insert(star, 2, kz, -1) for kz in np.fft.fftfreq(partitions)])


def test_later_frames_reuse_weights_that_are_their_own():
    pipe.pipe_weights(golden_angle(range(9), 48), (1, 48, 48))
    made = pipe._of_star.cache_info().misses
    for first in (9, 500, 123_456):
        frame = golden_angle(first + np.arange(9), 48)
        kept, omega = pipe.pipe_weights(frame, (1, 48, 48)), torch.from_numpy(2 * np.pi * frame.reshape(-1, 2).T)
        ratio = kept.ravel() / torchkbnufft.calc_density_compensation_function(omega, (48, 48)).abs().numpy().ravel()
        assert ratio.std() < 0.02 * ratio.mean()
    assert pipe._of_star.cache_info().misses == made


@pytest.mark.parametrize(
    ("shape", "trajectory"),
    [
        ((1, 24, 20), golden_angle(range(55), 24)),
        ((2, 24, 24), golden_angle(np.arange(110).reshape(2, 55), 24)),
        ((4, 24, 24), stack(4, golden_angle(range(55), 24))),
        ((12, 12, 12), golden_means(range(250), 12)),
    ],
)
def test_dense_spokes_give_back_the_brightness(shape, trajectory):
    radius = np.linalg.norm(np.indices(shape).T - np.array(shape) // 2, axis=-1).T
    blob, density = torch.from_numpy(np.exp(-((radius / 2) ** 2))).cfloat(), pipe.pipe_weights(trajectory, shape)
    gridding = Gridding(shape, torch.full((shape[0], 2, *shape[1:]), 3j))
    seen = gridding.aim(torch.from_numpy(trajectory), torch.from_numpy(density)).undersample(blob)
    assert seen.real.max().item() == pytest.approx(1, abs=0.1)


def test_gradients_through_finufft_are_those_of_the_exact_transform():
    torch.manual_seed(0)
    image, weight = torch.randn(2, 2, 9, 12, dtype=torch.cfloat, requires_grad=True), torch.randn(2, 2, 3, 12)
    gradients = []
    for encoding in (Differentiable(TorchFinufft((2, 9, 12))), SliceDft((2, 9, 12))):
        encoding.aim(torch.from_numpy(golden_angle(range(3), 12)))
        loss = encoding.adjoint(encoding.forward(image) * weight).abs().square().sum()
        encoding.aim(torch.from_numpy(golden_angle(range(5, 9), 12)))
        gradients += torch.autograd.grad(loss, image)
    assert (gradients[0] - gradients[1]).norm() < 0.01 * gradients[1].norm()
