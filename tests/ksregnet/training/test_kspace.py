import math
import time
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy import ndimage

from ksregnet.training.course import Recipe
from ksregnet.training.kspace import adapting, verdict
from ksregnet.training.kspace.paper import PaperOnSpokes, draw
from ksregnet.training.kspace.patient import Patient
from ksregnet.training.kspace.scans import Frame, RadialScan, Sources
from ksregnet.training.kspace.splits import Splits
from ksregnet.training.loop import Training
from ksregnet_core import Tracker, weights
from ksregnet_core.encoding.trajectories import golden_angle
from ksregnet_core.errors import InputError
from ksregnet_core.geometry import Geometry
from ksregnet_core.methods.iterated.formulas import DOUBT, INFLOW
from ksregnet_core.prior.model import Prior
from tests.scans.scanner import Scan
from tests.simulators.exact import exact_spoke, relative_error
from tests.support.commands import ksregnet

CPU, SIDE, SPACING_MM = torch.device("cpu"), 64, (6.0, 2.7, 2.7)
RADIUS = np.hypot(*(np.indices((SIDE, SIDE)) - SIDE // 2))
AXES = (0.0, 0.0, 0.0), (1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0)


def prior_of(image, maps=None):
    geometry = Geometry(image.shape, SPACING_MM, *AXES)
    return Prior(image.astype(np.complex64), maps, np.eye(1), 0.0, geometry, (slice(None),) * 3)


def spokes_of(coil_images, trajectory):
    return exact_spoke(coil_images, trajectory.reshape(-1, 2)).reshape(1, -1, *trajectory.shape[:2])


@pytest.fixture(scope="module")
def sliding():
    """A noisy scan of a mottled disc that slides along y, and how far it has gone in each frame, in mm."""
    rng = np.random.default_rng(0)
    texture = ndimage.gaussian_filter(rng.standard_normal((SIDE, SIDE)), 2)
    image = ((1 + 0.25 * texture / texture.std()) * np.clip(23 - RADIUS, 0, 1))[None]
    shifts_px, frames = 2.5 * np.sin(np.arange(800) / 80) ** 2, []
    for number, shift in enumerate(shifts_px):
        trajectory = golden_angle(5 * number + np.arange(5), SIDE)
        kspace = spokes_of(image[:, None], trajectory) * np.exp(-2j * np.pi * trajectory[..., 1] * shift)
        noise = rng.standard_normal((2, *kspace.shape)) * 8
        frames.append(Frame((kspace + noise[0] + 1j * noise[1]).astype(np.complex64), trajectory))
    return RadialScan(prior_of(image), frames, 0.014), shifts_px * SPACING_MM[1]


def errors_mm(sliding, file, method="iterated", every=1):
    """On the last frames, which no training here sees: of tracking, and of none."""
    scan, shifts_mm = sliding
    tracker = Tracker(
        scan.prior.image, SPACING_MM, {"core": RADIUS[None] < 5}, method=method, weights=file, device="cpu"
    )
    found = np.array([tracker.step(*frame).centres_mm["core"][1:] for frame in scan.frames[640::every]]) - 32 * 2.7
    return np.hypot(found[:, 0] - shifts_mm[640::every], found[:, 1]).mean(), shifts_mm[640::every].mean()


def test_spokes_alone_teach_a_new_network_to_follow_known_motion(sliding, tmp_path):
    scan, recipe = (
        sliding[0]._replace(frames=sliding[0].frames[:640]),
        Recipe(steps=200, slices=2, method="paper", demodulate=True),
    )
    training = Training(lambda: PaperOnSpokes(recipe, [scan], CPU), tmp_path, recipe)
    list(training.run())
    tracked, untracked = errors_mm(sliding, training.result, "paper", every=8)
    assert tracked < 0.6 * untracked


def test_adapting_lowers_the_error_on_known_motion(sliding, tmp_path, monkeypatch):
    monkeypatch.setattr(Sources, "read", lambda *_: sliding[0])
    sources = Sources([tmp_path / "Jane Roe.h5"], {})
    result = adapting.adapt(Recipe(steps=100), sources, tmp_path / "out", CPU, time.monotonic(), minutes=600)
    assert not result.objection
    (file,) = (tmp_path / "out").iterdir()
    assert errors_mm(sliding, file)[0] < 0.9 * errors_mm(sliding, None)[0]
    assert b"Roe" not in file.read_bytes()


def test_adapting_goes_by_the_clock(sliding, tmp_path, monkeypatch):
    """On a clock that each look at it moves on by a second."""
    looks = iter(range(10**6))
    monkeypatch.setattr(Sources, "read", lambda *_: sliding[0])
    monkeypatch.setattr(time, "monotonic", lambda: float(next(looks)))
    result = adapting.adapt(Recipe(steps=10**6), Sources([tmp_path], {}), tmp_path / "out", CPU, 0.0, minutes=1)
    assert 50 < next(looks) <= 60
    assert result.objection == verdict.OUT_OF_TIME and not (tmp_path / "out").exists()


def doubting_less(bias):
    bias[DOUBT] -= 0.5


def correcting_less(bias):
    bias[INFLOW] -= 9


def drifting(bias):
    bias[1:3] += 3


@pytest.mark.parametrize(
    ("change", "fits_better", "objection"),
    [
        (len, False, "not fit unseen spokes"),
        (len, True, ""),
        (doubting_less, True, "laxer on frames with no fault"),
        (correcting_less, True, "laxer on frames with a patch of tissue gone"),
        (drifting, True, "cannot find a known shift"),
    ],
)
def test_the_verdict_objects(sliding, tmp_path, monkeypatch, change, fits_better, objection):
    tensors, _ = weights.read(weights.shipped("iterated"), "iterated")
    change(tensors["head.bias"])
    weights.write(tmp_path / "changed", "iterated", tensors)
    if fits_better:
        monkeypatch.setattr(verdict, "compare", lambda gains: verdict.Verdict(len(gains), 0.1, 0.0))
    judge = verdict.Judge(sliding[0]._replace(frames=sliding[0].frames[:30]), CPU)
    found = judge.verdict(tmp_path / "changed").objection
    assert objection in found and bool(objection) == bool(found)


def test_later_weights_get_the_verdict_of_a_first_try_while_the_shipped_ones_rest(sliding, tmp_path, monkeypatch):
    tensors, _ = weights.read(weights.shipped("iterated"), "iterated")
    doubting_less(tensors["head.bias"])
    weights.write(tmp_path / "lax", "iterated", tensors)
    monkeypatch.setattr(verdict, "compare", lambda gains: verdict.Verdict(len(gains), np.mean(gains), 0.0))
    scan = sliding[0]._replace(frames=sliding[0].frames[:30])
    judge = verdict.Judge(scan, CPU)
    lax = judge.verdict(tmp_path / "lax")
    monkeypatch.setattr(judge._shipped, "step", lambda *_: pytest.fail("the shipped weights track again"))
    assert judge.verdict(weights.shipped("iterated")) == (lax.frames, 0, 0, "")
    assert judge.verdict(tmp_path / "lax") == lax and "laxer" in lax.objection
    assert judge.verdict(tmp_path / "lax", deadline=-math.inf).objection == verdict.OUT_OF_TIME


KEPT, LAX = verdict.Verdict(99, 0.1, 0.0), verdict.Verdict(99, 0.1, 0.0, "laxer")
NO_BETTER, LATE = verdict.Verdict(99, 0.0, 0.5, "no better"), verdict.Verdict(objection=verdict.OUT_OF_TIME)


@pytest.mark.parametrize(
    ("verdicts", "final"),
    [
        ([KEPT], KEPT),
        ([LAX, KEPT], KEPT),
        ([LAX, LAX, KEPT], KEPT),
        ([LAX, LAX, LAX], LAX),
        ([LAX, NO_BETTER], NO_BETTER),
        ([NO_BETTER], NO_BETTER),
        ([LAX, LATE], LAX),
        ([LATE], LATE),
    ],
)
def test_weights_that_fit_better_but_are_refused_go_back_to_a_half_and_a_quarter(tmp_path, verdicts, final):
    shipped, tried = weights.read(weights.shipped("iterated"), "iterated")[0]["head.bias"], []

    def judged(path, deadline):
        tried.append(weights.read(path, "iterated")[0]["head.bias"])
        return verdicts[len(tried) - 1]

    judge = SimpleNamespace(verdict=judged)
    found, tensors = adapting.furthest_accepted({"head.bias": shipped + 4}, judge, tmp_path / "candidate", math.inf)
    assert [float((each - shipped).mean()) for each in tried] == pytest.approx([4, 2, 1][: len(verdicts)], abs=0.01)
    assert found == final
    assert found.objection or torch.equal(tensors["head.bias"], tried[-1])


def test_chance_does_not_pass_for_a_gain():
    noise = ndimage.gaussian_filter1d(np.random.default_rng(0).normal(0, 1, (300, 400)), 3)  # neighbours are alike
    assert sum(not verdict.compare(gains).objection for gains in noise) <= 2
    assert sum(not verdict.compare(gains + 0.4).objection for gains in noise) >= 290
    assert verdict.compare([0.001] * 400).objection  # certain, but not worth having


@pytest.mark.parametrize(("frame_s", "partitions"), [(0.014, 0), (0.036, 0), (0.2, 0), (0.2, 4)])
def test_no_spoke_that_judges_a_stream_is_shown_to_it(frame_s, partitions):
    count, frames = 5 * max(partitions, 1), []
    for numbers in np.arange(40 * count).reshape(40, count):
        trajectory = golden_angle(numbers, 8)
        if partitions:
            trajectory = np.dstack([trajectory, np.repeat(numbers % partitions / partitions, 8).reshape(count, 8)])
        frames.append(
            Frame(np.broadcast_to(numbers[:, None], (1, count, 8) if partitions else (1, 1, count, 8)), trajectory)
        )
    splits = Splits(RadialScan(None, frames, frame_s))
    stream = [[part.kspace[..., 0].ravel() for part in splits[place]] for place in splits.places[:: splits.stride]]
    shown, withheld = (np.concatenate(parts) for parts in zip(*stream, strict=True))
    assert len(withheld) and not set(shown) & set(withheld)
    assert np.mean([ours.mean() - others.mean() for ours, others in stream]) == pytest.approx(0, abs=count / 50)
    if partitions:
        assert all(np.ptp(np.bincount(part % partitions)) == 0 for split in stream for part in split)


def test_the_misfit_has_the_gradient_that_it_claims(sliding):
    patient = Patient(sliding[0], CPU)
    withheld, warped = patient.measure([patient.splits[place].withheld for place in (60, 110)]), patient.at_rest.warped
    step = 0.02 * (warped.roll(1, -2) - warped)
    rise = (patient.misfit(warped + step, withheld).value - patient.misfit(warped - step, withheld).value) / 2
    claimed = (patient.misfit(warped, withheld).gradient * step).sum((1, 2, 3, 4))
    assert claimed.numpy() == pytest.approx(rise.numpy(), rel=0.02) and (rise < 0).all()


@pytest.mark.parametrize("seed", range(6))
def test_augmented_spokes_are_those_of_the_augmented_prior(seed):
    rng, trajectory = np.random.default_rng(seed), golden_angle(range(3), 16)
    image = np.pad(rng.random((1, 9, 12)), [(0, 0), (2, 2), (2, 2)]) * np.exp(1j * rng.random((1, 13, 16)))
    maps = rng.random((1, 2, 13, 16)) + 1j
    scan = RadialScan(
        prior_of(image, maps), [Frame(spokes_of(image[:, None] * maps, trajectory), trajectory)], math.inf
    )
    prior, maps, kspace, trajectory = (part.numpy() for part in draw(scan, 1, rng, CPU))
    assert relative_error(kspace, spokes_of(prior * maps, trajectory)) < 1e-4


SMALL = "--spokes", 5, "--prior-spokes", 50
KINDS = {
    "slice": ("--duration", 2),
    "stack": ("--duration", 0.3, "--slices", 4, "--slice-angles", "own"),
    "stars": ("--duration", 0.3, "--slices", 4, "--acquisition", "stack-of-stars"),
}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scans")
    for kind, options in KINDS.items():
        ksregnet("simulate", "phantom", "--matrix", 32, "--coils", 2, *SMALL, *options, "--to", folder / f"{kind}.h5")
    return folder


@pytest.fixture
def coarse(monkeypatch):
    monkeypatch.setattr("ksregnet_core.methods.iterated.working_grid.PIXEL_MM", 6.0)


@pytest.mark.parametrize(
    ("kind", "method"),
    [
        ("slice", "paper-nup"),
        ("slice", "regnet"),
        *((kind, method) for kind in KINDS for method in ("paper", "iterated")),
    ],
)
def test_the_command_trains_on_radial_files(files, tmp_path, coarse, kind, method):
    assert "Wrote" in ksregnet(
        "train", files / f"{kind}.h5", *SMALL, "--method", method, "--steps", 2, "--out", tmp_path
    )
    state, _ = weights.read(tmp_path / "checkpoint.safetensors", method)
    moments = [tensor for name, tensor in state.items() if name.endswith("exp_avg")]
    assert all(moment.isfinite().all() for moment in moments) and any(moment.any() for moment in moments)
    assert math.isfinite(float((tmp_path / "losses.log").read_text().split()[5]))


def test_a_saved_prior_serves_and_weights_that_are_no_better_are_not_written(files, tmp_path, coarse):
    ksregnet("prior", files / "slice.h5", "--prior-spokes", 50, "--out", tmp_path / "prior")
    scan = files / "slice.h5", "--spokes", 5, "--prior", tmp_path / "prior/prior.h5"
    said = ksregnet("train", *scan, "--adapt", "--steps", 1, "--minutes", 600, "--out", tmp_path / "out")
    assert "frames that training never saw" in said and "are not kept" in said
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("slice.h5 --method spynet", "no reference images"),
        ("slice.h5 --window 64", "--window is for cines"),
        ("slice.h5 --stride 2", "--stride does not apply"),
        ("slice.h5 --prior-spokes 3", "prior_spokes cannot be"),
        ("slice.h5 phantom", "phantom is not a radial MRD file"),
        ("slice.h5 stars.h5 --method paper --prior-spokes 50", "scans of one kind"),
        ("phantom --angles golden", "--angles is for radial MRD files"),
        ("slise.h5 --adapt", "slise.h5: no such file"),
        ("phantom --adapt", "one radial MRD file"),
        ("slice.h5 --adapt --method paper", "drop --method"),
        ("slice.h5 --adapt --prior-spokes 50 --scan-seconds 0.5", "adapting needs 90 frames"),
    ],
)
def test_what_cannot_be_done_is_refused(files, tmp_path, monkeypatch, words, complaint):
    monkeypatch.chdir(files)
    with pytest.raises(InputError, match=complaint):
        ksregnet("train", *words.split(), "--out", tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("quirks", [{}, {"unit": None, "settings": {"angles": "golden"}}])
def test_spokes_that_their_converter_calls_cartesian_are_taken_as_tracking_takes_them(quirks, tmp_path):
    scan = Scan(trajectory="cartesian", **quirks)
    path = scan.write(tmp_path / "scan.h5")
    sources = Sources.among([str(path)], scan.settings | {"prior_spokes": scan.prior_spokes}, None, None)
    assert len(sources.read(path, scan.spokes).frames) == scan.after // scan.spokes
