"""The methods that reconstruct and then register, with their shipped weights, against known motion."""

import sys
from importlib.util import find_spec

import numpy as np
import pytest
import torch
from scipy import ndimage

from ksregnet_core import Tracker, weights
from ksregnet_core.encoding.finufft_backend import Finufft
from ksregnet_core.encoding.trajectories import golden_angle
from ksregnet_core.errors import InputError
from ksregnet_core.methods.elastix.estimator import CHANGES
from ksregnet_core.methods.terpstra.canvas import SIDE, Canvas
from ksregnet_core.methods.terpstra.dautomap import HEADROOM, Dautomap
from ksregnet_core.methods.terpstra.flow import optical_flow
from ksregnet_core.methods.terpstra.method import Parts
from ksregnet_core.methods.terpstra.spynet import Spynet
from ksregnet_core.metrics import centre_mm
from tests.ksregnet_core.test_tracker import DEVICES, Patient

SHIFT = (0, 6, -3)
needs_elastix = pytest.mark.skipif(not find_spec("itk"), reason="the elastix extra is not installed")


def test_the_networks_have_the_published_sizes():
    sizes = [sum(each.numel() for each in network.parameters()) for network in (*Spynet(), Dautomap())]
    assert sizes == [233_778] * 4 + [913_473]


def test_dautomap_starts_as_the_inverse_fourier_transform():
    image = 0.05 * torch.randn(1, SIDE, SIDE, dtype=torch.complex64, generator=torch.manual_seed(0))
    found = Dautomap().transformed(image) / HEADROOM
    assert torch.allclose(torch.complex(*found.unbind(1)), image, atol=1e-3)


@pytest.mark.parametrize(("shape", "spacing"), [((1, 165, 127), (5, 1.5, 3)), ((1, 512, 400), (5, 0.7, 0.7))])
def test_the_canvas_keeps_positions_and_brightness(shape, spacing):
    image, canvas = torch.zeros(shape), Canvas(shape, spacing)
    image[:, 20:90, 70:120] = 1
    placed = canvas.place(image).numpy()
    first_mm = canvas.box.corner_mm + np.divide(canvas.spacing_mm, 2)
    assert first_mm + centre_mm(placed, canvas.spacing_mm) == pytest.approx(centre_mm(image.numpy(), spacing), abs=0.1)
    assert placed.max() == pytest.approx(1)


def test_optical_flow_finds_a_known_field_in_full_images():
    image = 0.5 + 2 * ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(SIDE, SIDE)), 4)
    y, x = grid = np.indices(image.shape, float)
    truth = np.array([7 * np.sin(x / 70), 4 * np.cos(y / 50) - 2])
    moved = ndimage.map_coordinates(image, grid + truth, mode="nearest")
    found = optical_flow(*(torch.tensor(each[None], dtype=torch.float32) for each in (image, moved)))[0].numpy()
    assert np.linalg.norm(found - truth, axis=0)[16:-16, 16:-16].mean() < 0.15


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("method", ["flow", "spynet", "dautomap-flow", "dautomap-spynet"])
def test_follows_a_known_shift_and_is_trusted_only_if_close(method, device):
    patient = Patient((1, 165, 79), (8, 1.6, 3), coils=3, scale=1e-9)
    frame = patient.tracker(method=method, device=device).step(*patient.spokes(SHIFT))
    assert patient.error(frame, SHIFT) < (3 if "spynet" in method else 1)  # of 6.7 mm: SPyNET is briefly trained
    assert frame.trusted == ("spynet" not in method)
    centre = centre_mm(patient.mask, patient.spacing)
    moved = frame.move_points([centre])
    back = [ndimage.map_coordinates(part, (moved / patient.spacing).T, order=1)[0] for part in frame.field_mm]
    assert moved[0] + back == pytest.approx(centre, abs=0.1)


@pytest.mark.parametrize("kind", ["shared", "own", "stars", "koosh"])
def test_volumes_move_within_their_slices_and_so_are_not_trusted(kind):
    patient = Patient((5, 48, 40), (6, 4, 4), coils=2)
    frame = patient.tracker(method="flow").step(*patient.spokes(SHIFT, kind=kind, count=34))
    assert not frame.trusted
    assert patient.error(frame, SHIFT) < 1
    assert not frame.field_mm[0].any()


def test_the_receivers_gain_changes_nothing_and_wrong_spokes_are_doubted():
    patient = Patient()
    tracker, (kspace, trajectory) = patient.tracker(method="flow"), patient.spokes(SHIFT)
    plain, louder = (tracker.step(gain * kspace, trajectory) for gain in (1, 1e6j))
    assert louder.trusted
    assert louder.centres_mm["it"] == pytest.approx(plain.centres_mm["it"], abs=0.01)
    for wrong in (0 * kspace, Patient(seed=1).spokes()[0], patient.rng.normal(size=kspace.shape)):
        frame = tracker.step(wrong, trajectory)
        assert not frame.trusted
        assert np.isfinite(frame.field_mm).all()


def test_points_and_the_mask_agree_on_a_disc_that_grows():
    radius = np.hypot(*np.indices((96, 96)) - 48.0)[None]
    before, after = (ndimage.gaussian_filter(1.0 * (radius < size), 1) for size in (15, 19.5))
    tracker = Tracker(before, (5, 2, 2), {"it": before > 0.5}, method="flow", device="cpu")
    trajectory = golden_angle(np.arange(55), 96)
    frame = tracker.step(Finufft(after.shape).aim(trajectory).forward(after[:, None]), trajectory)
    rim = frame.move_points([[0, 96 + 30 * np.sin(angle), 96 + 30 * np.cos(angle)] for angle in range(6)])
    radius_mm = 2 * np.sqrt(frame.masks["it"].sum() / np.pi)
    assert radius_mm == pytest.approx(39, abs=2)
    assert np.hypot(*(rim[:, 1:] - 96).T).mean() == pytest.approx(radius_mm, abs=0.3)


def test_dautomap_is_shipped_once_and_a_file_of_ones_own_comes_first(tmp_path):
    shipped, own, joined = Parts("dautomap-flow"), Parts("dautomap-flow"), Parts("dautomap-spynet")
    weights.load(shipped, "dautomap-flow")
    weights.write(tmp_path / "own", "dautomap-flow", own.state_dict())
    for path, expected in ((None, shipped), (tmp_path / "own", own)):
        weights.load(joined, "dautomap-spynet", path)
        torch.testing.assert_close(joined["dautomap"].state_dict(), expected["dautomap"].state_dict())


@pytest.mark.parametrize(("method", "words"), [("flow", "takes no weights"), ("dautomap-flow", "does not hold")])
def test_another_methods_weights_are_refused(method, words):
    with pytest.raises(InputError, match=words):
        Patient().tracker(method=method, weights=weights.shipped("spynet"))


def test_without_the_extra_elastix_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "itk", None)
    with pytest.raises(InputError, match=r"pip install 'ksregnet\[elastix\]'"):
        Patient().tracker(method="elastix")


@needs_elastix
@pytest.mark.parametrize(
    ("method", "shape", "shift"), [("elastix-full-prior", (1, 96, 80), SHIFT), ("elastix", (8, 64, 56), (4, 6, -3))]
)
def test_elastix_follows_a_known_shift_and_leaves_no_trace(method, shape, shift, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(CHANGES, "MaximumNumberOfIterations", "60")
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    patient = Patient(shape, (4, 3, 3))
    frame = patient.tracker(method=method).step(*patient.spokes(shift, count=34))
    assert patient.error(frame, shift) < 2.5  # of 7 mm or more, 4 of them through the slices
    assert not list(tmp_path.iterdir())
    assert capfd.readouterr() == ("", "")
