"""The compiled pass that tracks on a CPU, against the tensor code that trains, and tracks on a GPU."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from ksregnet_core.encoding.finufft_backend import Finufft
from ksregnet_core.encoding.trajectories import golden_angle, golden_means
from ksregnet_core.methods.iterated import method
from ksregnet_core.methods.iterated.cpu import channels, convolution
from ksregnet_core.methods.iterated.layers import Conv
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
    for passes in (method.CpuPasses, method.TensorPasses):
        monkeypatch.setattr(method, "CpuPasses", passes)
        tracker = Iterated(torch.from_numpy(prior), (slice_mm, 3, 3), torch.from_numpy(maps), None)
        fits.append(tracker.fit(kspace, trajectory, None))

    compiled, tensors = fits
    for ours, theirs in zip((*compiled.state, compiled.evidence), (*tensors.state, tensors.evidence), strict=True):
        assert (ours - theirs).norm() < 0.03 * theirs.norm()  # the network rounds to bfloat16
    assert (compiled.misfit, compiled.noise) == pytest.approx((tensors.misfit, tensors.noise), rel=0.02)


@pytest.mark.skipif(not convolution.SUITS_THIS_CPU, reason="this processor convolves through oneDNN")
@given(
    st.sampled_from([(1, 1), (3, 1), (3, 2), (4, 2)]),
    st.tuples(st.integers(1, 9), st.integers(1, 9)),
    st.integers(1, 6),
    st.integers(1, 50),
    st.booleans(),
)
@torch.inference_mode()
def test_the_compiled_convolution_is_torchs(kernel, sides, inputs, outputs, linear):
    torch.manual_seed(0)
    size, stride = kernel
    layer = Conv(4 * inputs, outputs, (size, size), stride, linear).bfloat16()
    x = torch.randn(1, 4 * inputs, *(stride * side for side in sides)).bfloat16()
    ours = convolution.Convolution(layer)(np.ascontiguousarray(channels.as_array(x)))
    torch.testing.assert_close(channels.as_tensor(ours).float(), layer.float()(x.float()), rtol=2**-8, atol=1e-5)
