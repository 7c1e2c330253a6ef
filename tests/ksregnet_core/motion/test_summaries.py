import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from ksregnet_core.motion import summaries
from ksregnet_core.motion.fields import components, jacobian, voxel_size

SHAPES, SEEDS = st.tuples(st.integers(1, 4), st.integers(2, 20), st.integers(2, 40)), st.integers(0, 1000)


def random(seed, *shape):
    return np.random.default_rng(seed).uniform(-1, 1, shape).astype(np.float32)


@given(SHAPES, SEEDS)
def test_a_field_folds_from_where_its_jacobian_reaches_zero(shape, seed):
    field = torch.from_numpy(random(seed, components(shape), *shape)) * voxel_size(shape, torch.device("cpu"))
    for size in np.linspace(0, 1.2, 13):
        least = jacobian(field[None] * size).min()
        assert abs(least) < 1e-4 or summaries.folds((field * size).numpy()) == (least < 0)


@given(SHAPES, SEEDS, st.sampled_from([np.nan, np.inf, -np.inf]))
def test_extremes_are_numpys_and_show_a_value_that_is_not_finite(shape, seed, bad):
    field = random(seed, components(shape), *shape)
    flat = np.pad(field.reshape(len(field), -1), ((3 - len(field), 0), (0, 0)))
    np.testing.assert_array_equal(summaries.extremes(field), [flat.min(1), flat.max(1)])
    field.flat[seed % field.size] = bad
    assert np.isnan(summaries.extremes(field)).any()


@given(SHAPES, SEEDS)
def test_the_centre_is_scipys(shape, seed):
    weights = abs(random(seed, *shape))
    assert summaries.centre(weights) == pytest.approx(ndimage.center_of_mass(weights), abs=1e-4)


def test_a_window_reads_a_ramp_at_its_middle():
    ramps = (np.indices((20, 30, 40)) + 0.5) / np.array([20, 30, 40])[:, None, None, None]
    middle = np.array([0.4, 0.55, 0.3])
    assert summaries.windowed_means(ramps.astype(np.float32), middle, np.full(3, 0.06)) == pytest.approx(middle, 1e-3)
