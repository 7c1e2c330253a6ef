import numpy as np
import pytest

from ksregnet_core.gating.predictor import Predictor

STEP_S = 0.167


def error_ratio(trace, truth=None, steps=1.0):
    """The mean error of predicting, over that of not predicting, from the first position on. NaN is not known."""
    predictor, predicted = Predictor(1), []
    for frame, position in enumerate(trace[:-1]):
        if np.isfinite(position).all():
            predictor.add(frame * STEP_S, position[None], STEP_S)
        predicted.append(predictor.predict(np.array([steps * STEP_S]))[0, 0])
    truth = trace[1:] if truth is None else truth[:-1]
    errors = np.linalg.norm([predicted, trace[:-1]] - truth, axis=2)
    return np.divide(*errors[:, np.isfinite(errors[1])].mean(1))


def breathing(times_s):
    return np.outer(np.sin(np.pi * times_s / 4.3 + 0.3 * np.sin(times_s / 3)) ** 4, [1, -3, 14])


@pytest.mark.parametrize("steps", [0.4, 1, 2.5])
def test_breathing_is_predicted_between_and_beyond_frames(steps):
    times_s = np.arange(200) * STEP_S
    noisy = breathing(times_s) + np.random.default_rng(0).normal(0, 0.03, (200, 3))
    assert error_ratio(noisy, breathing(times_s + steps * STEP_S), steps) < 0.35


def test_a_jolt_does_not_spoil_what_was_learnt():
    truth = breathing(np.arange(201) * STEP_S)
    jolted = truth[:-1] + 10 * (np.arange(200) == 80)[:, None]
    truth[:100] = np.nan
    assert error_ratio(jolted, truth[1:]) < 0.4


def test_noise_is_smoothed_and_not_extrapolated():
    assert error_ratio(np.random.default_rng(0).normal(0, 0.5, (300, 3))) < 0.9


def test_each_structure_keeps_its_own_speed_over_a_skipped_frame_and_none_over_a_gap():
    predictor, speeds = Predictor(2), np.array([[10.0, 0, 0], [0, -20, 0]])
    for time_s in np.r_[0:40, 41] * STEP_S:
        predictor.add(time_s, speeds * time_s, STEP_S)
    np.testing.assert_allclose(predictor.predict(np.array([0.1]))[:, 0], speeds * (time_s + 0.1), atol=0.02)
    predictor.add(time_s + 1, speeds, STEP_S)
    assert not predictor.ready
    np.testing.assert_array_equal(predictor.predict(np.array([0.1]))[:, 0], speeds)


def test_real_livers_one_frame_ahead(data_dir):
    paths = sorted((data_dir / "score").glob("liver_*.npz"))
    assert paths
    for path in paths:
        with np.load(path) as data:
            trace = np.pad(data["shift_px"] * data["spacing_mm"][-2:], ((0, 0), (1, 0)))
            trace[~data["agreed"]] = np.nan  # the two methods behind the trace differ there
        assert error_ratio(trace) <= 0.65
