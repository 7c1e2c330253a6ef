import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ksregnet_core.errors import InputError
from simulators.sampler import Sampler
from simulators.settings import PhantomSettings, ScanSettings


def everything(shape, **options):
    sampler = Sampler(shape, ScanSettings(**{"duration": 0.3, "prior_spokes": 10, "spokes": 4} | options))
    return sampler, sampler.readouts(0, len(sampler))


def test_spoke_n_lies_at_n_golden_angles_one_tr_apart():
    _, readouts = everything((1, 20, 32), tr_ms=3)
    kx, ky = readouts.trajectory[:, -1].T
    turn = np.exp(1j * np.radians(111.246118) * np.arange(len(kx)))
    assert np.allclose(kx + 1j * ky, turn * 31 / 64, atol=1e-5)
    assert np.allclose(np.diff(readouts.times_s), 0.003)


@given(
    slices=st.integers(2, 7),
    prior_spokes=st.integers(8, 30),
    spokes=st.integers(1, 13),
    acquisition=st.sampled_from(["slices", "stack-of-stars"]),
    slice_loop=st.sampled_from(["inside", "outside"]),
    slice_order=st.sampled_from(["ascending", "descending", "interleaved"]),
)
def test_the_lead_in_and_each_frame_give_every_plane_its_next_spokes(slices, prior_spokes, spokes, **options):
    sampler, readouts = everything((slices, 8, 8), prior_spokes=prior_spokes, spokes=spokes, **options)
    ends = slices * (prior_spokes + spokes * np.arange(sampler.frames + 1))
    for plane in range(slices):
        own = readouts.planes == plane
        assert (readouts.spokes[own] == np.arange(own.sum())).all()
        assert (own.cumsum()[ends - 1] * slices == ends).all()
    middles = [readouts.times_s[end - slices * spokes : end].mean() for end in ends[1:]]
    assert np.allclose(sampler.frame_times_s, middles)


def test_loop_and_slice_order():
    assert everything((4, 8, 8), slice_order="interleaved")[1].planes[:8].tolist() == [0, 2, 1, 3] * 2
    outside = everything((2, 8, 8), slice_loop="outside", slice_order="descending")[1]
    assert outside.planes[:8].tolist() == [1] * 4 + [0] * 4


@pytest.mark.parametrize(("angles", "distinct"), [("shared", 1), ("own", 3)])
def test_slices_share_their_angles_or_not(angles, distinct):
    assert len(np.unique(everything((3, 8, 8), slice_angles=angles)[1].trajectory[:3], axis=0)) == distinct


def test_partitions_under_slice_oversampling_and_partial_fourier():
    _, readouts = everything((6, 8, 8), acquisition="stack-of-stars", slice_oversampling=1 / 3, partial_fourier=0.75)
    assert np.allclose(np.unique(readouts.trajectory[..., 2]), np.arange(-2, 4) / 8)


def test_a_koosh_ball_covers_all_directions_and_its_readout_spans_the_slab():
    _, readouts = everything((12, 32, 32), acquisition="koosh-ball", readout_oversampling=1, prior_spokes=400)
    steps = readouts.trajectory[:, 1] - readouts.trajectory[:, 0]
    assert (abs(steps) @ [32, 32, 12] <= 1).all()  # from corner to corner, less than one cycle
    directions = steps / np.linalg.norm(steps, axis=1, keepdims=True)
    assert np.allclose(directions.T @ directions / len(steps), np.eye(3) / 3, atol=0.01)


def test_options_that_do_not_fit_are_refused():
    with pytest.raises(InputError, match="2 slices or more"):
        everything((1, 8, 8), acquisition="koosh-ball")
    for options in ({"partial_fourier": 0.75}, {"slice_oversampling": 0.2}, {"acquisition": "koosh-ball", "gap_mm": 1}):
        with pytest.raises(InputError, match="needs the acquisition"):
            PhantomSettings.parse(options)
