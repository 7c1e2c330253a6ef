import numpy as np
import pytest
import torch
from typer.testing import CliRunner

from ksregnet.cli import app
from ksregnet.training import loop
from ksregnet.training.cines import SubjectCine
from ksregnet.training.course import Recipe, course_for
from ksregnet.training.paper import course, learner
from ksregnet.training.paper.losses import kspace_losses
from ksregnet.training.paper.pairs import Pairs
from ksregnet_core import Tracker, weights
from ksregnet_core.encoding.trajectories import golden_angle
from ksregnet_core.errors import InputError
from ksregnet_core.methods.gridding import Gridding
from ksregnet_core.methods.paper.network import VARIANTS
from ksregnet_core.motion.warping import sample
from tests.simulators.exact import exact_spoke
from tests.support.sliding_cines import SIDE, SPACING, sliding, write_pairs

CPU = torch.device("cpu")
CINES = [SubjectCine("a", sliding(0, slices=2)[0].astype(np.float32), SPACING)]


@pytest.fixture(autouse=True)
def small(monkeypatch):
    for name, value in {"MATRICES": (SIDE,), "SPOKES": (5,), "READOUT_OVERSAMPLING": (1,)}.items():
        monkeypatch.setattr(course, name, value)


def train(*words):
    return CliRunner().invoke(app, ["train", "--device", "cpu", "--slices", "1", *map(str, words)])


def test_the_losses_are_the_papers_on_exact_spokes_of_several_coils():
    rng, (prior, moved, _) = np.random.default_rng(0), sliding(0)[0].astype(np.complex64)
    maps, trajectory = (
        np.exp(1j * rng.normal(size=(1, 3, 1, 1)) * np.linspace(0, 2, SIDE)),
        golden_angle(range(5), SIDE),
    )
    before, after = (np.stack([exact_spoke(x * maps, spoke) for spoke in trajectory], 1) for x in (prior, moved))
    gridding = Gridding(prior.shape, torch.from_numpy(maps).cfloat()).aim(torch.from_numpy(trajectory))

    def losses(velocity):
        return kspace_losses(gridding, torch.from_numpy(prior)[None], torch.from_numpy(after).cfloat()[None], velocity)

    still, truth = torch.zeros(1, 2, 1, SIDE, SIDE, requires_grad=True), torch.tensor([-2.0, 1.0]).view(2, 1, 1, 1)
    at_rest = losses(still)
    assert at_rest.similarity.item() == pytest.approx(np.mean(abs(before - after) ** 2) / (2 * SIDE) ** 2, rel=0.01)
    assert losses(still + truth).total < 1e-3 * at_rest.total
    downhill = -torch.autograd.grad(at_rest.total, still)[0].sum((0, 2, 3, 4))
    assert torch.cosine_similarity(downhill, truth.flatten(), 0) > 0.9
    stretched = losses(still.detach() + 0.1 * (torch.arange(SIDE) - SIDE / 2))
    assert stretched.smoothness.item() == pytest.approx(0.01) and 0 < stretched.inverse < 0.01 * stretched.similarity


@pytest.mark.parametrize(
    ("method", "options"), [*((name, "--window 32") for name in VARIANTS), ("paper", "--3d --demodulate")]
)
def test_each_network_trains_and_tracks_in_its_own_dimension(tmp_path, method, options):
    data, out = write_pairs(tmp_path / "pairs.npz"), tmp_path / "run"
    assert train(data, "--method", method, "--steps", 2, "--out", out, *options.split()).exit_code == 0
    file, slices = out / f"{method}.safetensors", 2 if "3d" in options else 1
    tensors, notes = weights.read(file, method)
    assert tensors["velocity.bias"].abs().min() > 1e-6 and notes["step"] == "2"
    assert tensors["down.0.weight"].shape[1] == (4 if method in ("paper-nup", "regnet") else 6)

    tracker = Tracker(sliding(0, slices=slices)[0][0], SPACING, method=method, weights=file)
    assert np.isfinite(tracker.step(np.ones((slices, 1, 5, SIDE)), golden_angle(range(5), SIDE)).field_mm).all()
    with pytest.raises(InputError, match=f"is not for {4 - slices}D: .*ksregnet train --method {method}"):
        Tracker(np.ones((3 - slices, 8, 8)), SPACING, method=method, weights=file)


def test_every_weight_steps_against_its_own_gradient():
    """Convolutions may give gradients in another memory layout than the weights have."""
    learning = course_for(Recipe(1, 1, method="paper"), CINES, CPU)
    before = [parameter.detach().clone() for parameter in learning.network.parameters()]
    gradients = learning.lesson(0).gradients
    learning.update(gradients, 0)
    slopes = [
        (new - old) * slope for old, new, slope in zip(before, learning.network.parameters(), gradients, strict=True)
    ]
    assert all(slope.max() <= 0 for slope in slopes) and slopes[-2].min() < 0


def test_a_run_can_start_from_the_shipped_weights(tmp_path):
    data, start = write_pairs(tmp_path / "pairs.npz"), weights.shipped("paper")
    assert train(data, "--method", "paper", "--steps", 1, "--from", start, "--out", tmp_path / "a").exit_code == 0
    old, new = (weights.read(path, "paper")[0] for path in (start, tmp_path / "a/paper.safetensors"))
    assert (new["bridge.weight"] - old["bridge.weight"]).abs().max().item() == pytest.approx(4e-4, rel=0.01)
    assert new["demodulate"] == old["demodulate"]
    assert "does not hold" in str(train(data, "--method", "regnet", "--from", start, "--out", tmp_path / "b").exception)


def test_the_rate_falls_on_a_plateau_and_a_resumed_run_remembers(tmp_path, monkeypatch):
    monkeypatch.setattr(learner, "STEPS_AN_EPOCH", 1)
    lesson = course.PaperCourse.lesson
    monkeypatch.setattr(course.PaperCourse, "lesson", lambda self, done: (torch.manual_seed(0), lesson(self, done))[1])
    monkeypatch.setattr(learner, "gradients_of", lambda loss, network: [0 * p.data for p in network.parameters()])
    rates = []
    for steps in (4, 7, 8):
        training = loop.Training(
            lambda: course_for(Recipe(1, 1, method="paper"), CINES, CPU), tmp_path, Recipe(steps, 1, method="paper")
        )
        list(training.run())
        training.result.unlink()
        rates.append(training.course.optimisers[0].param_groups[0]["lr"])
    assert rates == pytest.approx([4e-4, 4e-4, 3.2e-4])


@pytest.mark.parametrize("maps", [1, 3])
def test_a_cine_has_as_many_phase_maps_as_are_asked_for(maps, monkeypatch):
    made = set()
    monkeypatch.setattr(
        "ksregnet.training.paper.pairs.synthetic_phase", lambda *given: made.add(given[2].random()) or np.complex64(1)
    )
    pairs, rng = Pairs(CINES, maps, CPU), np.random.default_rng(0)
    for _ in range(20):
        pairs.draw((1, 16, 16), rng)
    assert len(made) == maps


def test_what_is_not_a_number_neither_crashes_nor_teaches():
    volume = torch.rand(2, 2, 1, 32, 32, requires_grad=True)
    sample(volume, torch.full((2, 2, 1, 32, 32), torch.nan)).sum().backward()
    assert volume.grad.isfinite().all()
    spoilt = course_for(Recipe(1, 1, method="paper"), CINES, CPU)
    spoilt.network.velocity.bias.data.fill_(torch.nan)
    assert not any(gradient.any() for gradient in spoilt.lesson(0).gradients)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--method paper", "learns from cines"),
        ("--method flow", "not a learned method"),
        ("--method spynet --window 64", "for the paper method"),
        ("--method paper missing.nii", "no such file"),
    ],
)
def test_what_cannot_be_trained_is_refused_before_anything_is_written(tmp_path, options, words):
    error = train(*options.split(), "--out", tmp_path / "run").exception
    assert isinstance(error, InputError) and words in str(error) and not (tmp_path / "run").exists()
