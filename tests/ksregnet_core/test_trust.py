"""Faults on the breathing phantom, in 2D and 3D: each is followed or flagged, and the next frame recovers."""

import numpy as np
import pytest
from scipy import ndimage

from ksregnet_core import Tracker
from ksregnet_core.encoding.finufft_backend import Finufft
from ksregnet_core.encoding.trajectories import golden_angle
from ksregnet_core.trust import Surroundings
from simulators.phantom import PhantomScan

MATRIX, PIXEL_MM, FRAME_S = 96, 4.0, 0.2


class Exam:
    """Frames of the phantom's true images, under a gain that sinks and a phase that drifts and sways."""

    def __init__(self, phantom, prior=None, mask=None):
        self.phantom, self.frames, self.rng = phantom, 0, np.random.default_rng(0)
        prior, self.mask = (phantom.image(), phantom.mask()) if prior is None else (prior, mask)
        self.tracker = Tracker(prior, phantom.geometry.spacing_mm, {"gtv": self.mask}, device="cpu")

    def show(self, image, spoil=lambda kspace: kspace):
        self.frames += 1
        trajectory = golden_angle(13 * self.frames + np.arange(13), MATRIX)
        gain = (0.8 + 0.2 * np.exp(-self.frames / 8)) * np.exp(0.03j * self.frames + 0.2j * np.sin(self.frames))
        kspace = gain * Finufft(image.shape).aim(trajectory).forward(image[:, None])
        return self.tracker.step(spoil(kspace + self.noise(kspace, 0.5)), trajectory)

    def noise(self, kspace, level):
        return level * (self.rng.normal(size=(*kspace.shape, 2)) @ [1, 1j])

    def breathe(self, change=lambda image: image, spoil=lambda kspace: kspace, moved_px=(0, 0, 0)):
        """The next frame, and its error in millimetres."""
        time_s, grid = self.phantom.sampler.lead_in_s + self.frames * FRAME_S, self.phantom.geometry
        frame = self.show(change(self.phantom.image(time_s)), spoil)
        truth = grid.from_lps(self.phantom.truth(time_s)) + np.multiply(moved_px, PIXEL_MM)
        return frame, np.linalg.norm(frame.centres_mm["gtv"] - truth)


@pytest.fixture(scope="module", params=[1, 8], ids=["2D", "3D"])
def phantom(request):
    return PhantomScan(matrix=MATRIX, slices=request.param, coils=1, lead_in="held")


def spike(kspace):
    kspace[..., 2, MATRIX // 2 + 7] += abs(kspace).max()
    return kspace


def test_gross_faults_are_flagged_and_good_frames_are_not(phantom):
    exam = Exam(phantom)
    other = PhantomScan(matrix=MATRIX, slices=phantom.geometry.shape[0], plane="sagittal", seed=5).image()
    for fault in [
        {"change": lambda image: other},
        {"change": lambda image: image[:, ::-1]},
        {"change": lambda image: 0 * image},
        {"spoil": lambda kspace: kspace + exam.noise(kspace, 50)},
        {"spoil": lambda kspace: kspace * np.nan},
        {"spoil": spike},
    ]:
        for _ in range(3):
            frame, error = exam.breathe()
            assert frame.trusted and error < 1
        frame, _ = exam.breathe(**fault)
        assert not frame.trusted and np.isfinite(frame.centres_mm["gtv"]).all()


def test_jumps_and_slips_are_followed_or_flagged(phantom):
    exam = Exam(phantom)
    near = ndimage.distance_transform_edt(~exam.mask, phantom.geometry.spacing_mm) < 36
    for change, moved_px in [
        (lambda image: np.roll(image, 5, 1), (0, 5, 0)),
        (lambda image: np.roll(image, -9, 2), (0, 0, -9)),
        (lambda image: np.where(near, np.roll(image, 2, 2), image), (0, 0, 2)),
    ]:
        for _ in range(3):
            frame, error = exam.breathe()
            assert not frame.trusted or error < 3
        assert frame.trusted and error < 1
        frame, error = exam.breathe(change, moved_px=moved_px)
        assert not frame.trusted or error < 3


def test_lasting_doubt_asks_for_a_new_prior_and_tracking_resumes_after_it():
    exam = Exam(PhantomScan(matrix=MATRIX, coils=1))
    reasons = [exam.breathe(lambda image: image[:, ::-1])[0].reason for _ in range(16)]
    assert all(reasons) and "new prior" not in reasons[5] and reasons[-1].startswith("a new prior is needed")
    frame, error = exam.breathe()
    assert frame.trusted and error < 1


def test_a_target_that_leaves_the_slice_loses_trust():
    phantom = PhantomScan(matrix=MATRIX, slices=9, slice_mm=5, coils=1)
    volume = phantom.image()
    exam = Exam(phantom, volume[4:5], phantom.mask()[4:5])
    inside, halfway, gone = ([exam.show(volume[z, None]) for _ in range(3)][-1] for z in (4, 6, 8))
    assert inside.confidence > 0.99 > halfway.confidence
    assert not gone.trusted


def test_a_structure_in_empty_air_is_never_trusted():
    phantom = PhantomScan(matrix=MATRIX, coils=1)
    corner = np.zeros_like(phantom.mask())
    corner[0, 1:4, 1:4] = True
    prior = phantom.image() + 0.01 * np.random.default_rng(0).normal(size=corner.shape)
    frame = Exam(phantom, prior, corner).show(phantom.image())
    assert (frame.trusted, frame.reason) == (False, "there is no signal around gtv")


@pytest.mark.parametrize("evidence", [(np.nan, 1, 0.1), (0, 1, np.nan)])
def test_evidence_that_is_not_a_number_is_doubt(evidence):
    verdict = Surroundings("gtv", 20).judge(np.array(evidence))
    assert verdict.reason and verdict.confidence < 0.5


@pytest.mark.parametrize("moved_px", [(0, 3, 0), (0, -3, 0), (0, 0, 3), (0, 0, -3)])
def test_the_target_slipping_alone_is_not_missed(moved_px):
    exam = Exam(PhantomScan(matrix=MATRIX, coils=1, lead_in="held"))
    near = ndimage.distance_transform_edt(~exam.mask, exam.phantom.geometry.spacing_mm) < 20
    assert all(exam.breathe()[0].trusted for _ in range(8))
    frame, error = exam.breathe(
        lambda image: np.where(near, np.roll(image, moved_px, (0, 1, 2)), image), moved_px=moved_px
    )
    assert not frame.trusted or error < 3
