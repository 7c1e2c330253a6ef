"""The shipped weights, on anatomy that is a sum of Gaussians and so can be shifted exactly."""

from collections import Counter

import numpy as np
import pytest

from ksregnet_core import Tracker, weights
from ksregnet_core.encoding.finufft_backend import Finufft
from ksregnet_core.encoding.trajectories import golden_angle, golden_means
from ksregnet_core.errors import InputError
from ksregnet_core.methods.iterated.cpu.passes import CpuPasses
from ksregnet_core.methods.iterated.network import UpdateNetwork
from ksregnet_core.methods.paper.network import PaperNetwork
from ksregnet_core.metrics import centre_mm
from ksregnet_core.propagation import Propagation
from ksregnet_core.registration import Registration

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]


class Patient:
    def __init__(self, shape=(1, 96, 80), spacing=(6, 2.5, 2.5), coils=1, scale=1.0, seed=0):
        self.shape, self.spacing, self.scale, self.spoke = shape, np.array(spacing, float), scale, 0
        self.rng = rng = np.random.default_rng(seed)
        middle = np.array(shape) // 2 * self.spacing
        count = 80 + 25 * shape[0]
        self.centres = middle + rng.uniform(-1, 1, (count, 3)) * (middle * [1, 0.6, 0.6] + [12 * (shape[0] > 1), 0, 0])
        self.widths, self.heights = rng.uniform(4, 8, count), rng.uniform(0.1, 1, count)
        self.mask = np.linalg.norm(np.indices(shape).T * self.spacing - middle, axis=-1).T < 13
        y, x = np.meshgrid(*(np.linspace(-1, 1, n) for n in shape[1:]), indexing="ij")
        turn = np.arange(coils)[:, None, None] * 2 * np.pi / coils
        maps = np.exp((1 + 0.5j) * (x * np.cos(turn) + y * np.sin(turn)) + 1j * turn)
        self.maps = np.stack([maps] * shape[0]) if coils > 1 else None
        self.phase = np.exp(1j * (0.8 * y - 0.5 * x + 2))

    def image(self, shift=(0, 0, 0)):
        axes = zip(self.shape, self.spacing, (self.centres + shift).T, strict=True)
        lines = [np.exp(-0.5 * ((np.arange(n)[:, None] * step - at) / self.widths) ** 2) for n, step, at in axes]
        return self.scale * self.phase * np.einsum("zb,yb,xb,b->zyx", *lines, self.heights, optimize=True)

    def tracker(self, **options):
        return Tracker(self.image(), self.spacing, {"it": self.mask}, self.maps, **{"device": "cpu"} | options)

    def spokes(self, shift=(0, 0, 0), count=13, kind="shared"):
        slices, samples = self.shape[0], max(self.shape)
        numbers, self.spoke = self.spoke + np.arange(count), self.spoke + count
        trajectory = golden_angle(numbers + 1000 * np.arange(slices)[:, None] if kind == "own" else numbers, samples)
        if kind == "stars":
            kz = np.repeat(np.fft.fftfreq(slices), count)[:, None, None] * np.ones((1, samples, 1))
            trajectory = np.concatenate([np.tile(trajectory, (slices, 1, 1)), kz], -1)
        if kind == "koosh":
            trajectory = golden_means(numbers[0] * slices + np.arange(count * slices), samples)
        images = self.image(shift)[:, None] * (1 if self.maps is None else self.maps)
        kspace = Finufft(self.shape).aim(trajectory).forward(images)
        return kspace + 0.3 * self.scale * (self.rng.normal(size=(*kspace.shape, 2)) @ [1, 1j]), trajectory

    def error(self, frame, shift):
        return np.linalg.norm(frame.centres_mm["it"] - centre_mm(self.mask, self.spacing) - shift)

    def follow(self, tracker, shift, frames=4, **sampling):
        for part in np.linspace(0, 1, frames + 1)[1:]:
            frame = tracker.step(*self.spokes(part * np.array(shift), **sampling))
            assert frame.trusted
        return frame


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("patient", "count"),
    [
        ({}, 13),
        ({}, 5),
        ({}, 150),
        ({"shape": (1, 165, 127), "spacing": (8, 1.6, 1.6)}, 13),
        ({"shape": (1, 156, 64), "spacing": (8, 1.5, 3)}, 13),
        ({"shape": (1, 64, 64), "spacing": (8, 4.5, 4.5)}, 13),
        ({"coils": 3}, 5),
        ({"coils": 20, "scale": 1e-12}, 5),
        ({"scale": 1e14}, 9),
    ],
)
def test_follows_a_known_shift_in_any_scan(patient, count, device):
    patient, shift = Patient(**patient), (0, 6, -3)
    frame = patient.follow(patient.tracker(device=device), shift, count=count)
    assert patient.error(frame, shift) < 0.4  # 6.7 mm without tracking
    np.testing.assert_allclose(frame.field_mm[:, patient.mask].mean(1), np.negative(shift), atol=0.4)
    now, before = abs(patient.image(shift)), abs(patient.image())
    assert np.linalg.norm(frame.image - now) < 0.15 * np.linalg.norm(before - now)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("slices", "thickness", "kind"),
    [(8, 6, "shared"), (7, 8, "own"), (15, 3, "shared"), (8, 6, "stars"), (12, 5, "koosh"), (2, 8, "shared")],
)
def test_follows_motion_through_the_slices(slices, thickness, kind, device):
    patient, shift = Patient((slices, 72, 64), (thickness, 3, 3), coils=2), (3 if slices > 2 else 0, 5, -3)
    frame = patient.follow(patient.tracker(device=device), shift, count=9, kind=kind)
    assert patient.error(frame, shift) < 0.7


def test_a_koosh_ball_whose_spokes_bunch_stays_on_target():
    patient, shift = Patient((12, 48, 48), (5, 4, 4)), (3, 5, -3)
    prior, image = (patient.image(at) + patient.phase for at in ((0, 0, 0), shift))  # tissue fills the volume
    tracker = Tracker(prior, patient.spacing, {"it": patient.mask}, device="cpu")
    for _ in range(6):
        directions = patient.rng.normal(size=(80, 1, 3)).repeat(3, 0)
        trajectory = (
            directions
            / np.linalg.norm(directions, axis=-1, keepdims=True)
            * np.fft.fftshift(np.fft.fftfreq(96))[:, None]
        )
        frame = tracker.step(Finufft(patient.shape).aim(trajectory).forward(image[:, None]), trajectory)
        assert patient.error(frame, shift) < 0.5  # 6.6 mm without tracking


@pytest.mark.parametrize(("slices", "kind"), [(1, "shared"), (6, "shared"), (6, "stars")])
def test_a_lone_spoke_is_never_trusted(slices, kind):
    patient = Patient((slices, 48, 48), (6, 4, 4))
    tracker = patient.tracker()
    reasons = {tracker.step(*patient.spokes(count=1, kind=kind)).reason for _ in range(16)}
    assert reasons == {"the spokes do not show motion in every direction"}
    assert tracker.step(*patient.spokes(count=3, kind=kind)).trusted


def test_a_long_stream_does_not_drift():
    patient = Patient((1, 64, 64), (6, 3, 3))
    tracker, errors = patient.tracker(), []
    for number in range(400):
        shift = np.array([0, 9, 2]) * np.sin(number / 9) ** 2
        errors.append(patient.error(tracker.step(*patient.spokes(shift, 5)), shift))
    assert np.mean(errors[-100:]) < 0.4
    assert max(errors) < 1.2


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("fault", ["nan", "infinite", "zero", "noise", "other patient", "trajectory"])
def test_a_bad_frame_is_untrusted_finite_and_forgotten(fault, device):
    patient, shift = Patient(), (0, 4, 0)
    tracker = patient.tracker(device=device)
    good = patient.follow(tracker, shift)
    kspace, trajectory = patient.spokes(shift)
    kspace = {
        "nan": kspace * np.nan,
        "infinite": np.where(trajectory[..., 0] > 0.4, np.inf, kspace),
        "zero": kspace * 0,
        "noise": patient.rng.normal(size=kspace.shape) * abs(kspace).mean(),
        "other patient": Patient(seed=1).spokes()[0],
    }.get(fault, kspace)
    bad = tracker.step(kspace, trajectory * (np.nan if fault == "trajectory" else 1))
    assert not bad.trusted and bad.reason and bad.confidence < 0.5
    assert all(np.isfinite(x).all() for x in (bad.image, bad.field_mm, bad.centres_mm["it"]))
    if fault in ("nan", "zero", "noise"):
        np.testing.assert_array_equal(bad.centres_mm["it"], good.centres_mm["it"])
    after = tracker.step(*patient.spokes(shift))
    assert after.trusted and patient.error(after, shift) < 0.4


@pytest.mark.parametrize("device", DEVICES)
def test_a_frame_read_late_is_still_its_own(device):
    patient = Patient()
    tracker = patient.tracker(device=device)
    early = patient.follow(tracker, (0, 2, 0))
    patient.follow(tracker, (0, 2, 7))
    assert patient.error(early, (0, 2, 0)) < 0.4


def test_weights_of_ones_own_are_trusted_only_if_they_work(tmp_path):
    patient = Patient(coils=2)
    weights.write(tmp_path / "untrained.safetensors", "iterated", UpdateNetwork().state_dict())
    assert not patient.tracker(weights=tmp_path / "untrained.safetensors").step(*patient.spokes()).trusted
    assert patient.tracker(weights=weights.shipped("iterated")).step(*patient.spokes()).trusted


def test_gain_and_phase_are_not_motion():
    patient = Patient()
    kspace, trajectory = patient.spokes((0, 3, 0))
    plain, scaled = (patient.tracker().step(kspace * gain, trajectory) for gain in (1, 0.6 * np.exp(2j)))
    np.testing.assert_allclose(scaled.centres_mm["it"], plain.centres_mm["it"], atol=0.05)


def test_strided_and_read_only_arrays_give_the_same():
    patient = Patient()
    kspace, trajectory = patient.spokes((0, 3, 0))
    awkward = [np.asfortranarray(x[::-1])[::-1] for x in (patient.image(), patient.mask, kspace, trajectory)]
    for array in awkward:
        array.flags.writeable = False
    frame = Tracker(awkward[0], patient.spacing, {"it": awkward[1]}, device="cpu").step(*awkward[2:])
    np.testing.assert_allclose(frame.image, patient.tracker().step(kspace, trajectory).image, atol=1e-5)


def test_wrong_arguments_are_named():
    patient = Patient()
    kspace, trajectory = patient.spokes()
    for call, words in [
        (lambda: Tracker(patient.image()[0], patient.spacing), r"\(96, 80\); expected \(z, y, x\)"),
        (lambda: Tracker(patient.image() * 0, patient.spacing), "all zero"),
        (lambda: Tracker(patient.image(), (2.5, 2.5)), "three positive lengths"),
        (lambda: Tracker(patient.image(), patient.spacing, {"gtv": patient.mask & False}), "'gtv' is empty"),
        (lambda: Tracker(patient.image(), patient.spacing, coil_maps=np.ones((4, 96, 80))), r"\(1, coil, 96, 80\)"),
        (lambda: Tracker(patient.image() * 1e60, patient.spacing), "single precision"),
        (lambda: Tracker(patient.image(), patient.spacing, patient.mask), "masks by name"),
        (lambda: Tracker(patient.image(), patient.spacing, {"gtv": np.where(patient.mask, 1, np.nan)}), "not finite"),
        (lambda: patient.tracker().step(kspace, trajectory).move_points([0, 1, 2]), r"expected \(n, 3\)"),
        (lambda: patient.tracker(method="best"), "iterated, paper"),
        (lambda: patient.tracker(device="tpu"), "no device 'tpu'"),
        (lambda: patient.tracker(weights=__file__), "not a safetensors file"),
        (lambda: patient.tracker().step(kspace[0], trajectory), r"expected \(1, 1, 13, 96\)"),
        (lambda: patient.tracker().step(kspace, trajectory * 2 * np.pi), "cycles per pixel"),
    ]:
        with pytest.raises(InputError, match=words):
            call()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("slices", [1, 5])
def test_the_papers_chain_applies_its_networks_velocity(slices, device, tmp_path):
    patient = Patient((slices, 50, 44), (6, 4, 3), coils=2)
    network = PaperNetwork(2 + (slices > 1))
    network.velocity.bias.data[-2:] += network.velocity.bias.new_tensor([-1.5, 1])  # voxels along y and x
    weights.write(tmp_path / "paper.safetensors", "paper", network.state_dict())
    tracker = patient.tracker(method="paper", weights=tmp_path / "paper.safetensors", device=device)
    frame = tracker.step(*patient.spokes((0, 6, -3)))
    assert patient.error(frame, (0, 6, -3)) < 0.01
    assert frame.reason == "the weights cannot find a known shift"
    with pytest.raises(InputError, match="does not hold weights for the iterated method"):
        patient.tracker(weights=tmp_path / "paper.safetensors")


def test_a_published_method_that_misses_a_known_shift_is_never_trusted():
    patient = Patient()
    tracker, spokes = patient.tracker(method="regnet"), patient.spokes()
    frames = [tracker.step(*spokes) for _ in range(16)]  # so long that other doubt would ask for a new prior
    assert {(frame.trusted, frame.reason) for frame in frames} == {(False, "the weights cannot find a known shift")}


@pytest.mark.parametrize(
    ("path", "said"),
    [(weights.shipped("paper"), "they are for the method 'paper'"), (weights.shipped("paper").parent, "is a folder")],
)
def test_weights_given_amiss_are_refused_by_their_cause(path, said):
    with pytest.raises(InputError, match=said):
        Patient().tracker(weights=path)


def test_a_volume_that_is_due_takes_fewer_passes_and_is_still_followed(monkeypatch):
    passes, improve, shift = Counter(), CpuPasses.improve, np.array([3, 6, -3])
    for due_s in (np.inf, 0):
        patient = Patient((8, 64, 56), (4, 3, 3))
        registration = Registration(patient.image(), patient.spacing, device="cpu")
        registration.step(*patient.spokes())
        with monkeypatch.context() as patch:
            patch.setattr(CpuPasses, "improve", lambda *a, due_s=due_s, **k: passes.update([due_s]) or improve(*a, **k))
            motions = [registration.step(*patient.spokes(shift * part / 4), due_s) for part in range(1, 5)]
        frame = Propagation(patient.image(), patient.spacing, {"it": patient.mask}).step(motions[-1])
        assert frame.trusted
        assert patient.error(frame, shift) < 1  # of 7.3 mm
    assert passes[0] < passes[np.inf]
