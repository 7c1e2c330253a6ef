from itertools import product

import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage

from ksregnet.evaluation.acquisition import Acquisition
from ksregnet.evaluation.cases import Case, cases_of, read_labelled
from ksregnet.evaluation.labels import outlined
from ksregnet.evaluation.measures import Found, Judge, field_errors, folded_share, pulled, ssim_after
from ksregnet.evaluation.options import Options
from ksregnet.evaluation.run import sampling_of
from ksregnet.evaluation.statistics import holm, limits_of_agreement, wilcoxon
from ksregnet.evaluation.studies import Arm, Contender
from tests.support.sliding_cines import SIDE, SPACING, sliding


def case_of(images, masks):
    first, *later = outlined(dict(enumerate(masks)), SPACING).values()
    return Case("cines 2D", 1, 1, None, images.astype(np.float32), SPACING, first, dict(enumerate(later, 1)))


def test_the_right_answer_scores_perfectly_and_no_tracking_by_the_shift():
    case = case_of(*sliding(0))
    judge, truth = Judge(case), case.truths[1]
    field = np.broadcast_to(np.float32([0, -4, 2.5])[:, None, None, None], (3, 1, SIDE, SIDE))
    right, still = judge.measure(1, Found(field, truth.mask, truth.centre_mm)), judge.measure(1, judge.still())
    assert [right[name] for name in ("dice", "hd95_mm", "centre_error_mm", "folding_percent")] == [1, 0, 0, 0]
    assert right["ssim"] == pytest.approx(1, abs=1e-3) and still["ssim"] < 0.7
    assert right["field_rmse_mm"] < 0.3 and judge.measure(1, judge.full_flow(1))["centre_error_mm"] < 0.3
    assert still["centre_error_mm"] == pytest.approx(np.hypot(4, 2.5))
    assert (still["field_rmse_mm"], still["motion_bias_mm"]) == pytest.approx(np.hypot(4, 2.5) * np.r_[1, -1], abs=0.3)
    lost = judge.measure(1, Found(field, truth.mask & False, truth.centre_mm))
    assert (lost["dice"], lost["hd95_mm"]) == (0, pytest.approx(np.linalg.norm([8, 96, 120])))


def test_field_errors_by_hand():
    errors = field_errors(np.array([[3, 4], [0, 1.5], [0, 0], [0.5, 0]]), np.array([[0, 0], [0, 0], [0, 0], [1, 0]]))
    assert list(errors.values()) == pytest.approx([np.sqrt(27.5 / 4), 7 / 4, 50, 75, 1 / 4, 6 / 4])


def test_ssim_against_its_formula():
    one, other = sliding(1, slices=2)[0][:2].clip(0, 1)
    x, y, xx, yy, xy = (
        ndimage.gaussian_filter(each, (0, 1.5, 1.5), truncate=3.5)
        for each in (one, other, one**2, other**2, one * other)
    )
    local = (2 * x * y + 1e-4) * (2 * (xy - x * y) + 9e-4) / (x**2 + y**2 + 1e-4) / (xx - x**2 + yy - y**2 + 9e-4)
    assert ssim_after(one, other, np.zeros((3, *one.shape)), np.ones(3)) == pytest.approx(local[:, 5:-5, 5:-5].mean())


def test_folding_by_hand_and_against_simpleitk():
    creased = np.zeros((3, 1, 11, 8), np.float32)
    creased[1, :, 6:] = -1.1 * SPACING[1]  # one of ten steps between rows runs backwards
    assert folded_share(creased, np.array(SPACING)) == pytest.approx(0.1)
    assert folded_share(0.8 * creased, np.array(SPACING)) == 0
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(3, 30, 40, 40)), (0, 4, 4, 4), mode="wrap")
    field = (noise / noise.std() * 12).astype(np.float32)
    image = sitk.GetImageFromArray(np.moveaxis(field[::-1], 0, -1).astype(float), isVector=True)
    image.SetSpacing(SPACING[::-1])
    folded = sitk.GetArrayFromImage(sitk.DisplacementFieldJacobianDeterminant(image))[1:-1, 1:-1, 1:-1] <= 0
    assert folded.mean() > 0.1 and folded_share(field, np.array(SPACING)) == pytest.approx(folded.mean(), abs=0.01)


def test_the_phantoms_field_takes_its_frames_back_to_its_prior():
    options = Options(phantoms=2)
    for case in cases_of(read_labelled(["phantom"], None, options), options):
        frame = max(case.truths, key=lambda at: np.linalg.norm(case.truths[at].centre_mm - case.first.centre_mm))
        truth, field = case.truths[frame], np.zeros((3, *case.images.shape[1:]))
        near = ndimage.binary_dilation(truth.mask, iterations=5)
        field[:, near] = truth.field_mm(np.argwhere(near)).T
        moved = pulled(case.images[0], field, np.array(case.spacing_mm))
        assert (
            np.abs(moved - case.images[frame])[near].mean()
            < np.abs(case.images[0] - case.images[frame])[near].mean() / 10
        )
        assert field[:, truth.mask].mean(1) == pytest.approx(case.first.centre_mm - truth.centre_mm, abs=0.1)


def test_spokes_against_a_plain_dft_and_noise_against_its_snr():
    case = case_of(*sliding(2))
    clean, noisy = (Acquisition(case, Options(coils=3, snr=snr)) for snr in (1e9, 20))
    kspace, trajectory = clean.frame(2, 40)
    y, x = np.indices((SIDE, SIDE)).reshape(2, -1) - SIDE // 2
    waves = np.exp(-2j * np.pi * (trajectory[:2, :, :1] * x + trajectory[:2, :, 1:] * y))
    exact = np.einsum("rsp,cp->crs", waves, (clean.image(2) * clean.coil_maps[0]).reshape(3, -1))
    assert np.abs(kspace[0, :, :2] - exact).max() < 1e-3 * np.abs(exact).max()
    assert np.allclose(np.abs(clean.image(2)), case.images[2], atol=1e-6) and np.angle(clean.image(2)).std() > 0.01
    tissue = case.images[0][case.images[0] > 0.1 * np.percentile(case.images[0], 99)].mean()
    assert tissue / ((noisy.frame(2, 40)[0] - kspace).std() / SIDE) == pytest.approx(20, rel=0.05)


def test_a_prior_gets_worse_as_it_loses_spokes():
    scan = Acquisition(case_of(*sliding(3)), Options())
    errors = [np.linalg.norm(scan.prior(lost) - scan.image(0)) for lost in (0, 0.01, 0.2, 0.5, 0.8)]
    assert errors == sorted(set(errors)) and errors[0] == 0 and errors[1] < 0.05 * np.linalg.norm(scan.image(0))


def test_undersampling_factors_are_the_papers():
    def spokes(factor, side):
        return sampling_of(Arm(Contender("", "flow"), "undersampling", factor), (1, side, side), 13).spokes

    assert [spokes(1, 224), spokes(25, 224), spokes(1, 256), spokes(31, 256), spokes(80, 256)] == [352, 14, 403, 13, 5]


def test_wilcoxon_against_every_choice_of_signs():
    differences = np.array([1.5, -0.2, 2.5, 0.9, -1.1, 3.0, 0.4, 0])
    ranks = np.argsort(np.argsort(np.abs(differences[:-1]))) + 1
    sums = np.abs(np.array(list(product([-1, 1], repeat=7))) @ ranks)
    assert wilcoxon(differences) == pytest.approx(np.mean(sums >= abs(np.sign(differences[:-1]) @ ranks)))
    assert wilcoxon(np.zeros(5)) == 1


def test_holm_and_limits_of_agreement_by_hand():
    assert holm([0.04, 0.01, 0.6, 0.03, 0.7]) == pytest.approx([0.12, 0.05, 1, 0.12, 1])
    assert limits_of_agreement(np.array([1.0, 3.0, 5.0])) == pytest.approx((3 - 3.92, 3, 3 + 3.92))
