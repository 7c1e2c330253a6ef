import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, ndimage

from ksregnet_core.metrics import centre_mm
from ksregnet_core.motion.deformation import Deformation
from ksregnet_core.motion.fields import components, identity, jacobian, voxel_size
from ksregnet_core.motion.filters import resize
from ksregnet_core.motion.warping import Box, integrate, warp
from ksregnet_core.propagation import Propagation
from ksregnet_core.registration import Motion

CPU = torch.device("cpu")
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]
shapes = st.tuples(st.integers(1, 6), st.integers(2, 21), st.integers(2, 21))
seeds = st.integers(0, 2**31)


def frame_under(velocity_mm, prior, spacing, mask, device="cpu"):
    """`velocity_mm` maps (3, ...) positions to vectors. The field has a coarse grid of its own, in a larger box."""
    box = Box(np.array([-3.0, -20, -31]) - spacing, np.multiply(prior.shape, spacing) + np.array([20, 50, 64]))
    shape = (1 if len(prior) == 1 else 9, 24, 20)
    at = (np.indices(shape).T + 0.5) / shape * box.size_mm + box.corner_mm
    velocity = (velocity_mm(at) / (box.size_mm / 2)).T[-components(shape) :]
    deformation = Deformation.of(torch.tensor(velocity[None], dtype=torch.float32, device=device), 7, box)
    return Propagation(prior, spacing, {"it": mask}).step(Motion(deformation, 1.0, True, ""))


def ball(shape, spacing, centre, radius):
    return radius > np.linalg.norm(np.indices(shape).T * spacing - centre, axis=-1).T


@given(shapes, seeds, st.booleans())
def test_warp_is_scipys_linear_interpolation(shape, seed, compiled):
    rng = np.random.default_rng(seed)
    volume, shift = rng.normal(size=shape), 2 * rng.normal(size=(3, *shape))
    shift[0] *= shape[0] > 1
    field = torch.tensor(shift[None, -components(shape) :]).float() * voxel_size(shape, CPU)
    with torch.set_grad_enabled(not compiled):
        warped = warp(torch.tensor(volume[None, None]).float(), field, shape)
    truth = ndimage.map_coordinates(volume, np.indices(shape) + shift, order=1, mode="nearest")
    np.testing.assert_allclose(warped[0, 0], truth, atol=1e-4)


@given(shapes, shapes, shapes, seeds)
def test_the_compiled_warp_agrees_across_resolutions(volume_shape, field_shape, shape, seed):
    shape = tuple(np.maximum(shape, field_shape).tolist())
    if 1 in (volume_shape[0], field_shape[0]):
        volume_shape, field_shape, shape = ((1, *sides[1:]) for sides in (volume_shape, field_shape, shape))
    torch.manual_seed(seed)
    volume, field = torch.randn(1, 2, *volume_shape), 0.3 * torch.randn(1, components(shape), *field_shape)
    with torch.no_grad():
        compiled = warp(volume, field, shape)
    torch.testing.assert_close(compiled, warp(volume, field, shape), atol=2e-4, rtol=0)


def test_a_field_that_is_not_finite_reads_nothing_outside_the_volume():
    field = torch.tensor([np.nan, np.inf, -np.inf, 1e30]).repeat(6).view(1, 3, 2, 2, 2)
    with torch.no_grad():
        assert (warp(torch.ones(1, 1, 3, 4, 5), field, (2, 2, 2)) == 1).all()


@given(st.sampled_from([1, 12]), seeds)
def test_integration_is_the_matrix_exponential(slices, seed):
    shape = (slices, 20, 16)
    axes = components(shape)
    matrix = np.random.default_rng(seed).uniform(-0.15, 0.15, (axes, axes))
    at = identity(shape, CPU)
    field = integrate(torch.einsum("ij,bj...->bi...", torch.tensor(matrix).float(), at), 7)
    truth = torch.einsum("ij,bj...->bi...", torch.tensor(linalg.expm(matrix) - np.eye(axes)).float(), at)
    middle = np.s_[..., slices // 3 : slices - slices // 3, 7:13, 6:10]
    torch.testing.assert_close(field[middle], truth[middle], atol=1e-3, rtol=0)
    assert jacobian(field)[middle].mean() == pytest.approx(np.exp(np.trace(matrix)), abs=5e-3)


@given(st.sampled_from([1, 16]), seeds)
def test_the_inverse_undoes_the_field_and_neither_folds(slices, seed):
    torch.manual_seed(seed)
    shape = (slices, 32, 40)
    window = (1 - identity(shape, CPU) ** 2).prod(1, keepdim=True)
    velocity = 0.15 * resize(torch.randn(1, components(shape), min(slices, 3), 3, 3), shape) * window
    there = Deformation.of(velocity, 5, Box.around(shape, (1, 1, 1)))
    round_trip = there.inverse.field + warp(there.field, there.inverse.field, shape)
    by_negation = warp(there.field, -there.field, shape) - there.field
    assert round_trip.norm() < 0.25 * by_negation.norm()
    assert min(jacobian(there.field).min(), jacobian(there.inverse.field).min()) > 0


def test_a_mirror_counts_as_a_fold():
    field = identity((3, 6, 5), CPU) * torch.tensor([0, -2, 0])[:, None, None, None]
    torch.testing.assert_close(jacobian(field), -torch.ones(1, 2, 5, 4))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("slices", [1, 11])
def test_image_mask_centre_points_and_field_all_move_alike(slices, device):
    shape, spacing = (slices, 45, 70), np.array([5, 3, 1.5])
    centre, shift = np.array([slices // 2 * 5, 60, 48]), np.array([5.0 * (slices > 1), 6, -3])
    mask = ball(shape, spacing, centre, 14)
    frame = frame_under(lambda at: -shift + 0 * at, mask * 2j, spacing, mask, device)
    moved = ball(shape, spacing, centre + shift, 14)
    np.testing.assert_array_equal(frame.masks["it"], moved)
    np.testing.assert_allclose(frame.image, 2 * moved, atol=1e-3)
    np.testing.assert_allclose(frame.centres_mm["it"], centre + shift, atol=1e-2)
    np.testing.assert_allclose(frame.move_points([centre])[0], centre + shift, atol=1e-2)
    np.testing.assert_allclose(frame.field_mm.T, np.broadcast_to(-shift, (*shape[::-1], 3)), atol=1e-3)


def test_points_follow_an_enlargement_by_the_true_inverse():
    shape, spacing, centre = (1, 90, 80), np.array([5, 1.0, 1.0]), np.array([0, 44, 40])
    mask = ball(shape, spacing, centre, 20)
    frame = frame_under(lambda at: -np.log(1.3) * (at - centre), mask, spacing, mask)
    assert frame.masks["it"].sum() == pytest.approx(1.3**2 * mask.sum(), rel=0.02)
    np.testing.assert_allclose(frame.move_points([[0, 64, 40]])[0], [0, 70, 40], atol=0.05)


def test_the_centre_counts_what_has_left_the_volume():
    shape, spacing, shift = (4, 30, 30), np.array([4, 2, 2.0]), np.array([-5.0, 0, 13])
    mask = ball(shape, spacing, [3, 30, 50], 9)
    frame = frame_under(lambda at: -shift + 0 * at, mask, spacing, mask)
    assert 0 < frame.masks["it"].sum() < mask.sum() / 2
    np.testing.assert_allclose(frame.centres_mm["it"], centre_mm(mask, spacing) + shift, atol=1e-2)
