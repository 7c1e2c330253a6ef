from contextvars import copy_context
from dataclasses import replace

import numpy as np
import pytest
import scipy.io
from hypothesis import given, settings
from hypothesis import strategies as st

from ksregnet_core.encoding.trajectories import GOLDEN_ANGLE, golden_angle, golden_means, planar, readout
from ksregnet_core.errors import InputError
from ksregnet_core.geometry import Geometry
from ksregnet_core.parallel import limit_threads
from ksregnet_core.prior.delays import estimate_delays
from ksregnet_core.prior.lead_in import Star, split
from ksregnet_core.prior.reconstruction import reconstruct_prior
from ksregnet_core.prior.solver import NormalEquations, _conjugate_gradients
from ksregnet_core.prior.survey import Survey
from ksregnet_core.prior.weights import star_weights
from tests.ksregnet_core.prior.ellipsoids import (
    CUBE,
    FLAT,
    PARTS,
    SLAB,
    STACK,
    Body,
    breathing,
    koosh_ball,
    misfit,
    prior_of,
    slices,
    stack_of_stars,
)

ACQUISITIONS = {
    "2d": (FLAT, slices, 120, {}),
    "2d oversampled": (FLAT, slices, 120, {"samples": 128}),
    "slices": (STACK, slices, 110, {}),
    "slices with own angles": (STACK, slices, 110, {"own_angles": True}),
    "stack-of-stars": (SLAB, stack_of_stars, 90, {}),
    "partial Fourier, own angles": (SLAB, stack_of_stars, 90, {"missing": 2, "own_angles": True, "block": 10}),
    "koosh ball": (CUBE, koosh_ball, 1600, {}),
}


def unseen_misfit(prior, body, geometry, sample=slices, **options):
    trajectory, times_s = sample(geometry, 40, first=9000, **options)
    return misfit(prior, replace(body, noise=0).kspace(geometry, trajectory, times_s), trajectory)


@pytest.mark.parametrize("name", ACQUISITIONS)
def test_the_prior_predicts_unseen_spokes(name):
    geometry, sample, spokes, options = ACQUISITIONS[name]
    prior = prior_of(Body(), geometry, *sample(geometry, spokes, **options))
    assert unseen_misfit(prior, Body(), geometry, sample, **options) < 0.02
    assert prior.image.shape == prior.geometry.shape == geometry.shape
    assert prior.image.dtype == prior.coil_maps.dtype == np.complex64
    assert not prior.gated
    assert prior.delays is None


@settings(max_examples=12)
@given(st.integers(41, 64), st.integers(41, 64), st.sampled_from([(3, 3), (4, 2), (2.5, 5)]), st.sampled_from([1, 3]))
def test_a_ball_lies_where_it_is_on_any_grid(rows, columns, pixel_mm, coils):
    geometry = Geometry((1, rows, columns), (5, *pixel_mm))
    body = Body(coils, parts={"ball": (1, (13, -7, 0), (18, 18, 18))})
    prior = prior_of(body, geometry, *slices(geometry, 110))
    trajectory = slices(geometry, 1)[0] * 0
    brightness = np.linalg.norm(body.kspace(geometry, trajectory, np.zeros(1))[0, :, 0, 0])
    ball = abs(prior.image[0]) * (abs(prior.image[0]) > 0.1 * abs(prior.image).max())
    centre = (np.tensordot(np.indices(ball.shape), ball) / ball.sum() - [rows // 2, columns // 2]) * pixel_mm
    assert centre == pytest.approx([-7, 13], abs=0.35)  # the coils' shading moves it a little
    assert ball.sum() == pytest.approx(brightness, rel=0.04)


@pytest.mark.parametrize(("scale", "coils"), [(1e-9, 1), (1e-9, 32), (1e9, 1), (1e9, 32)])
def test_any_scale_and_coil_count(scale, coils):
    trajectory, times_s = slices(FLAT, 120, seconds=6)
    kspace = Body(coils).kspace(FLAT, trajectory, times_s)
    plain, scaled = (reconstruct_prior(kspace * s, trajectory, times_s, FLAT, FLAT.shape) for s in (1, scale))
    assert np.allclose(scaled.image / scale, plain.image, atol=2e-3 * abs(plain.image).max())
    assert scaled.noise_level / scale == pytest.approx(plain.noise_level, rel=1e-3)
    assert scaled.compression.shape == (min(coils, 4), coils)  # the body's coils are made of four waves
    assert (scaled.coil_maps is None) == (coils == 1)


@pytest.mark.parametrize("half_turn", [False, True])
def test_asymmetric_echoes(half_turn):
    angles = np.arange(190) * GOLDEN_ANGLE % (np.pi if half_turn else 2 * np.pi)
    trajectory, times_s = planar(angles, readout(128)[40:]), np.arange(190) * 0.003
    kspace = Body().kspace(FLAT, trajectory, times_s)
    prior = reconstruct_prior(kspace[:, :, :150], trajectory[:150], times_s[:150], FLAT, (1, 64, 128))
    assert misfit(prior, kspace[:, :, 150:], trajectory[150:], below=0.4) < 0.03


def test_repeated_and_uneven_angles():
    angles = np.r_[np.tile(np.arange(100), 2), np.arange(0, 30, 0.3)] * np.pi / 100
    prior = prior_of(Body(), FLAT, planar(angles, readout(128)), np.arange(300) * 0.003)
    assert unseen_misfit(prior, Body(), FLAT) < 0.02


def test_the_grid_grows_to_hold_an_arm_and_no_further():
    body = Body(parts={**PARTS, "arm": (0.6, (-165, 0, 0), (20, 40, 40))})
    prior = prior_of(body, FLAT, *slices(FLAT, 200, samples=128), encoded_shape=(1, 64, 128))
    assert prior.image.shape[:2] == (1, 64)
    assert 2 * 185 / 4 - 2 <= prior.image.shape[2] <= 2 * 185 / 4 + 6
    assert unseen_misfit(prior, body, FLAT, samples=128) < 0.02
    armless = prior_of(Body(), FLAT, *slices(FLAT, 200, samples=128))
    assert np.allclose(abs(prior.image[prior.shown]), abs(armless.image), atol=0.05 * abs(armless.image).max())


def test_the_grid_grows_into_slice_oversampling():
    geometry = replace(SLAB, shape=(7, 48, 48), spacing_mm=(10, 5, 5))
    prior = prior_of(Body(), geometry, *stack_of_stars(geometry, 80, encoded=20), encoded_shape=(20, 48, 48))
    assert 13 <= prior.image.shape[0] <= 17  # the trunk is 14 slices thick
    assert prior.image[prior.shown].shape == geometry.shape
    assert unseen_misfit(prior, Body(), geometry, stack_of_stars, encoded=20) < 0.03


@pytest.mark.parametrize("spokes", [5, 13, 403])
def test_gridded_brightness_does_not_depend_on_the_spoke_count(spokes):
    body = Body(parts={"disc": (1, (0, 0, 0), (60, 60, 60))})
    prior = prior_of(body, FLAT, *slices(FLAT, 120, samples=128))
    trajectory, times_s = slices(FLAT, spokes, samples=128, first=500)
    image = prior.grid(prior.compress(body.kspace(FLAT, trajectory, times_s)), trajectory)
    middle = np.s_[0, 26:39, 26:39]
    assert np.mean(image[middle] / prior.image[middle]) == pytest.approx(1, abs=0.03)


def test_the_noise_level_comes_from_the_data():
    assert prior_of(Body(noise=3), FLAT, *slices(FLAT, 200, samples=128)).noise_level == pytest.approx(3, rel=0.1)


def test_broken_spokes_and_an_empty_slice_do_no_harm():
    trajectory, times_s = slices(STACK, 120, seconds=8)
    kspace = Body().kspace(STACK, trajectory, times_s)
    kspace[1, 2, 7, 30], kspace[2, :, 50], kspace[5] = np.nan, 0, 0
    prior = reconstruct_prior(kspace, trajectory, times_s, STACK, STACK.shape)
    trajectory, times_s = slices(STACK, 40, first=500)
    unseen = Body().kspace(STACK, trajectory, times_s)
    unseen[5] = 0
    assert misfit(prior, unseen, trajectory) < 0.02


@pytest.mark.parametrize("spokes", [1, 2, 13])
def test_a_tiny_lead_in_roughly_explains_itself(spokes):
    trajectory, times_s = slices(FLAT, spokes)
    assert (
        misfit(prior_of(Body(), FLAT, trajectory, times_s), Body().kspace(FLAT, trajectory, times_s), trajectory) < 0.3
    )


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda k, t: (0 * k, t), "no signal"),
        (lambda k, t: (np.nan * k, t), "finite"),
        (lambda k, t: (k, 0 * t), "no length"),
        (lambda k, t: (k, t[1:]), "do not make radial spokes"),
        (lambda k, t: (k[[0, 0]], t), "do not make radial spokes"),
    ],
)
def test_an_unusable_lead_in_is_refused(change, words):
    trajectory, times_s = slices(FLAT, 20)
    with pytest.raises(InputError, match=words):
        reconstruct_prior(*change(Body().kspace(FLAT, trajectory, times_s), trajectory), times_s, FLAT, FLAT.shape)


@pytest.mark.parametrize(
    ("name", "delays"),
    [
        ("2d", [[0.8, 0], [0, 0.3]]),
        ("2d oversampled", [[-1.5, 0.2], [0.2, -1.0]]),
        ("slices with own angles", [[0.8, 0], [0, 0.3]]),
        ("stack-of-stars", [[0.8, 0], [0, 0.3]]),
        ("koosh ball", np.diag([0.8, 0.3, -0.4])),
    ],
)
def test_gradient_delays_are_found_and_corrected(name, delays):
    geometry, sample, spokes, options = ACQUISITIONS[name]
    body, axes = Body(noise=1), len(delays)

    def measure(trajectory, times_s):
        real = trajectory.copy()
        real[..., :axes] += (trajectory[..., 1:2, :axes] - trajectory[..., :1, :axes]) @ np.transpose(delays)
        return body.kspace(geometry, real, times_s), trajectory

    trajectory, times_s = sample(geometry, spokes, **options)
    prior = reconstruct_prior(*measure(trajectory, times_s), times_s, geometry, geometry.shape)
    assert np.allclose(prior.delays[:2, :2], np.array(delays)[:2, :2], atol=0.02)  # half a sphere says little of z
    assert misfit(prior, *measure(*sample(geometry, 40, first=9000, **options))) < 0.04


@given(st.floats(-1.3, 1.3), st.floats(-0.6, 0.6), st.sampled_from([64, 128]), st.sampled_from([1, 4]))
def test_any_delay_is_found_while_the_patient_breathes(mean, difference, samples, coils):
    delays = np.array([mean + difference, mean - difference])
    trajectory, times_s = slices(FLAT, 200, seconds=8, samples=samples)
    real = trajectory + (trajectory[:, 1:2] - trajectory[:, :1]) * delays
    found = estimate_delays(split(Body(coils, breathing, noise=1).kspace(FLAT, real, times_s), trajectory, times_s, 1))
    assert np.allclose(0 if found is None else found, np.diag(delays), atol=0.05)


@pytest.mark.parametrize("spoke_s", [0.01285, 0.09])
def test_spokes_of_a_real_abdomen(data_dir, spoke_s):
    kspace = scipy.io.loadmat(data_dir / "files" / "radial_abdomen.mat")["k"].T[None, None]
    trajectory, geometry = golden_angle(np.arange(600), 384) @ [[0, 1], [-1, 0]], Geometry((1, 384, 384), (4, 1, 1))
    prior = reconstruct_prior(kspace[:, :, :403], trajectory[:403], np.arange(403) * spoke_s, geometry, geometry.shape)
    assert not prior.gated
    assert misfit(prior, kspace[:, :, 403:], trajectory[403:], below=1 / 5.4) < 0.02


@pytest.mark.parametrize(("side", "brightness", "columns"), [(1, 0.15, 32), (6, 0.15, 61), (2, 1, 53)])
def test_a_faint_speck_does_not_grow_the_grid_but_a_faint_arm_or_a_bright_marker_does(side, brightness, columns):
    images = np.zeros((1, 1, 64, 64), np.complex64)
    images[..., 20:44, 20:44] = 1
    images[..., 28:33, 55:60] = 0.08  # streaks, just too faint to count
    images[..., 30 : 30 + side, 57 : 57 + side] = brightness
    found = Survey(images, np.array([5, 6, 6])).shape_to_hold_signal(Geometry((1, 32, 32), (5, 6, 6)), (1, 64, 64))
    assert found == (1, 32, columns)


def exact_encoding(trajectory, shape):
    """The DFT (sample, voxel)."""
    voxels = (np.indices(shape).reshape(3, -1).T - np.array(shape) // 2)[:, ::-1]
    k = trajectory.reshape(-1, trajectory.shape[-1]).astype(float)
    return np.exp(-2j * np.pi * k @ voxels[:, : k.shape[1]].T)


@pytest.mark.parametrize("shape", [(1, 12, 12), (1, 13, 8), (1, 8, 13), (5, 8, 7), (4, 7, 8)])
def test_the_solver_recovers_any_image_from_its_exact_spokes(shape):
    """Noise fills the grid to its corners, so this needs the whole point spread function, at odd and even paddings."""
    random = np.random.default_rng(0)
    trajectory = golden_angle(np.arange(40), 32) if shape[0] == 1 else golden_means(np.arange(300), 16)
    image, maps = (random.normal(size=(*size, 2)) @ [1, 1j] for size in (shape, (shape[0], 4, *shape[1:])))
    maps = (maps / np.linalg.norm(maps, axis=1, keepdims=True)).astype(np.complex64)
    kspace = (maps * image[:, None]).swapaxes(0, 1).reshape(4, -1) @ exact_encoding(trajectory, shape).T
    kspace = kspace.reshape(*[1] * (shape[0] == 1), 4, *trajectory.shape[:2]).astype(np.complex64)
    lead_in = split(kspace, trajectory, np.zeros(len(trajectory)), shape[0]).first_coils(3)
    found = NormalEquations(lead_in, shape).image(maps, 40)
    assert np.linalg.norm(found - image) < 0.03 * np.linalg.norm(image)


@pytest.mark.parametrize(
    ("shape", "trajectory"),
    [((1, 32, 32), golden_angle([0, 1, 2, 4, 7], 64)), ((4, 20, 20), golden_means(np.arange(30), 40))],
    ids=["slice", "flat koosh ball"],
)
def test_sparse_spokes_amplify_no_pattern_much(shape, trajectory):
    """Gridding's largest gain sets how many iterations the solver needs. By the spokes' areas alone, it is over 8."""
    weights = star_weights(Star(np.zeros((1, *trajectory.shape[:2])), trajectory, np.zeros(len(trajectory))), shape)
    assert 1 < np.linalg.norm(np.sqrt(weights.reshape(-1, 1)) * exact_encoding(trajectory, shape), 2) ** 2 < 5


@pytest.mark.parametrize(("second", "patch", "needed"), [(0.05, 0, 1), (0.3, 0, 2), (0.05, 0.5, 3)])
def test_a_weak_coil_is_needed_if_it_alone_sees_part_of_the_body(second, patch, needed):
    images = np.zeros((1, 4, 64, 64), np.complex64)
    images[0, :2, 10:50, 10:50] = np.reshape([1, second], (2, 1, 1))
    images[0, 2, 30:35, 50:55] = patch  # 0.4% of the power
    assert Survey(images, np.array([5, 6, 6])).coils_needed() == needed


@pytest.mark.parametrize("name", ["slices", "stack-of-stars", "koosh ball"])
def test_the_prior_does_not_depend_on_the_threads(name):
    geometry, sample, spokes, _ = ACQUISITIONS[name]
    trajectory, times_s = sample(geometry, spokes, seconds=16)
    kspace = Body(breath=breathing, noise=0.5).kspace(geometry, trajectory, times_s)

    def made_by(threads):
        limit_threads(threads)
        return reconstruct_prior(kspace, trajectory, times_s, geometry, geometry.shape)

    one, three = (copy_context().run(made_by, threads) for threads in (1, 3))
    assert one.gated
    assert np.array_equal(one.image, three.image)
    assert np.array_equal(one.coil_maps, three.coil_maps)


def test_a_slice_too_faint_for_single_precision_stays_finite():
    assert np.isfinite(_conjugate_gradients(lambda image: image / 10, np.full(4, 4e-23, np.complex64), 3)).all()
