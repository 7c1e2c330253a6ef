"""The compiled pass that tracks on a CPU, against the tensor code that trains, and tracks on a GPU."""

import numpy as np
import pytest
import torch
from scipy import ndimage

from ksregnet_core.encoding.finufft_backend import Finufft
from ksregnet_core.encoding.trajectories import golden_angle, golden_means
from ksregnet_core.methods.iterated import method
from ksregnet_core.methods.iterated.method import Iterated


@pytest.mark.parametrize(
    ("shape", "slice_mm", "coils", "spokes"),
    [((1, 70, 50), 6, 1, golden_angle), ((3, 48, 64), 8, 4, golden_angle), ((8, 40, 40), 3, 2, golden_means)],
)
@torch.inference_mode()
def test_both_give_the_same_fit(monkeypatch, shape, slice_mm, coils, spokes):
    rng = np.random.default_rng(0)
    texture, *parts = ndimage.gaussian_filter(rng.normal(size=(3, coils, *shape)), (0, 0, 1, 2, 2))
    prior = (abs(texture[0]) * np.exp(3j * parts[0][0])).astype(np.complex64)
    maps = ndimage.gaussian_filter(parts[0] + 1j * parts[1] + 0.05, (0, 3, 12, 12)).swapaxes(0, 1).astype(np.complex64)
    trajectory = spokes(np.arange(9 if spokes is golden_angle else 80), max(shape))
    moved = ndimage.shift(prior, (0.3 * (shape[0] > 1), 1.0, -0.6), mode="nearest")
    kspace = Finufft(shape).aim(trajectory).forward(moved[:, None] * maps)

    monkeypatch.setattr(method, "COLD_PASSES", (3, 3))
    fits = []
    for devices in (("cpu",), ()):
        monkeypatch.setattr(method, "COMPILED_FOR", devices)
        tracker = Iterated(torch.from_numpy(prior), (slice_mm, 3, 3), torch.from_numpy(maps), None)
        fits.append(tracker.fit(kspace, trajectory, None))

    compiled, tensors = fits
    for ours, theirs in zip((*compiled.state, compiled.evidence), (*tensors.state, tensors.evidence), strict=True):
        assert (ours - theirs).norm() < 0.03 * theirs.norm()  # the network rounds to bfloat16
    assert (compiled.misfit, compiled.noise) == pytest.approx((tensors.misfit, tensors.noise), rel=0.02)
