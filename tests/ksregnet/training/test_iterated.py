import numpy as np
import pytest
import torch
from typer.testing import CliRunner

from ksregnet.cli import app
from ksregnet.training import loop
from ksregnet.training.cines import read_cines, split
from ksregnet.training.course import Recipe, course_for
from ksregnet.training.iterated import course
from ksregnet.training.iterated.bank import PAIR, Bank
from ksregnet.training.iterated.episodes import Episode, Protocol
from ksregnet_core import Tracker, weights
from ksregnet_core.encoding.trajectories import golden_angle
from ksregnet_core.errors import InputError
from ksregnet_core.methods.iterated.model import view
from ksregnet_core.motion.fields import voxel_size
from ksregnet_core.motion.warping import warp

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def small(monkeypatch):
    monkeypatch.setattr("ksregnet.training.iterated.abdomens.SLICES", 24)
    monkeypatch.setattr(course, "PROTOCOLS", (((1, 32, 48), 2, 5, 1), ((3, 32, 32), 1, 5, 1)))


@pytest.fixture
def data(tmp_path):
    """Seven subjects, each with two slices of a disc that shrinks, and a cine."""
    radius = np.hypot(*(np.indices((60, 50)) - 25))
    ed, es = (np.stack([radius < size] * 14) for size in (15, 10))
    folder, ends = tmp_path / "data", {"ed": ed * 9, "es": es * 9, "ed_mask": ed, "es_mask": es}
    folder.mkdir()
    np.savez(folder / "pairs", **ends, subject=np.repeat([*"abcdefg"], 2), slice=[1, 0] * 7, spacing_mm=[8, 3, 3])
    np.savez(folder / "cine", images=np.stack([ed[:3], es[:3]]) * 5, spacing_mm=[8, 2, 2])
    return folder


def test_one_subject_in_seven_is_held_out(data):
    assert (Bank(split(read_cines([data]))[0], 1, CPU).series.kind == PAIR).sum() == 6


@pytest.mark.parametrize("shape", [(1, 96, 80), (5, 64, 64)])
def test_an_episodes_field_explains_its_frame(shape):
    torch.manual_seed(0)
    episode = Episode(Bank([], 1, CPU), Protocol(8, shape, 1, 5, CPU), (1, 0, 0))
    _, truth = episode.next_frame()
    in_plane = torch.full_like(truth.slice_px, 2)
    to_px = torch.stack([truth.slice_px, in_plane, in_plane][-truth.field.shape[1] :], 1)
    field = truth.field / to_px * voxel_size(truth.field.shape[2:], CPU)

    def mismatch(field):
        return (view(episode.anatomy, warp(episode.anatomy.table, field, shape)).magnitude - truth.image).abs().mean()

    for axis in range(field.shape[1]):
        without = field.clone()
        without[:, axis] = 0
        assert mismatch(field) < 0.9 * mismatch(without)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_a_run_pauses_resumes_and_gives_weights_that_track_takes(data, tmp_path, device):
    out = tmp_path / "run"
    recipe = Recipe(6, 1, 1, 3)
    first = loop.Training(lambda: course_for(recipe, read_cines([data]), torch.device(device)), out, recipe)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(loop, "REPORT_EVERY", 2)
        for _ in first.run(60):
            break  # as Ctrl-C would
    paused, notes = weights.read(out / "checkpoint.safetensors", "iterated")
    assert notes["step"] == "2" and not first.result.exists()
    earliest = {"recipe": "{'steps': 6, 'slices': 1, 'abdomens': 1, 'seed': 3}", "step": "2", "seconds": "1"}
    weights.write(out / "checkpoint.safetensors", "iterated", paused, **earliest)  # the notes of version 0.1.0

    command = ["train", str(data), "--out", str(out), "--slices", "1", "--abdomens", "1", "--device", device]
    assert "was made with" in str(CliRunner().invoke(app, [*command, "--seed", "4"]).exception)
    assert CliRunner().invoke(app, [*command, "--steps", "6", "--seed", "3"]).exit_code == 0
    resumed, _ = weights.read(out / "checkpoint.safetensors", "iterated")
    assert resumed["optimiser.1.0.step"] == 6
    assert 0 < (resumed["at8.weight"] - paused["at8.weight"]).norm() < 0.1 * paused["at8.weight"].norm()

    tracker = Tracker(np.ones((1, 8, 8)), (5, 5, 5), weights=first.result)
    assert np.isfinite(tracker.step(np.ones((1, 1, 3, 8)), golden_angle(range(3), 8)).field_mm).all()
    assert "exists" in str(CliRunner().invoke(app, command).exception)


def test_the_seed_decides_the_weights(tmp_path):
    def trained(name, seed):
        return weights.read(loop.train(Recipe(2, 1, 1, seed), [], tmp_path / name, CPU), "iterated")[0]["head.weight"]

    first = trained("a", 1)
    assert torch.equal(first, trained("b", 1)) and not torch.equal(first, trained("c", 2))


def test_bad_data_is_named(tmp_path):
    with pytest.raises(InputError, match=r"no \.npz file"):
        read_cines([tmp_path])
    np.savez(tmp_path / "other", spacing_mm=[1, 1, 1])
    with pytest.raises(InputError, match=r"other\.npz holds neither"):
        read_cines([tmp_path])
