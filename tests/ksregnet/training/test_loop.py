from types import SimpleNamespace

import pytest
import torch

from ksregnet.training.course import Lesson, Recipe
from ksregnet.training.loop import Training
from ksregnet_core import weights
from ksregnet_core.errors import InputError
from tests.support.commands import ksregnet


def idle_course():
    course = SimpleNamespace(network=torch.nn.Linear(1, 1), optimisers=[], update=lambda *_: None)
    course.lesson = lambda done: Lesson([], {"loss": torch.ones(())})
    return course


def test_finished_weights_name_no_subject_and_no_file(tmp_path):
    weights.write(tmp_path / "Jane Doe.safetensors", "iterated", idle_course().network.state_dict())
    recipe = Recipe(2, seed=7, left_out=("John Doe",), start=str(tmp_path / "Jane Doe.safetensors"))
    training = Training(idle_course, tmp_path / "run", recipe)
    assert list(training.run()) == [{"loss": 1}]
    assert b"Doe" not in training.result.read_bytes()
    assert "'seed': 7" in weights.read(training.result, "iterated")[1]["recipe"]


@pytest.mark.parametrize(("name", "out"), [("track.csv", "."), ("paper.safetensors", "."), ("notes", "notes")])
def test_a_folder_that_holds_other_things_is_left_as_it_is(tmp_path, name, out):
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match="already exists, and is left as it is"):
        ksregnet("train", "phantom", "--steps", 1, "--out", tmp_path / out)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, "mine")]


def test_a_run_that_was_killed_early_starts_again_and_a_paused_one_resumes_beside_anything(tmp_path):
    for name in ("losses.log", ".checkpoint.safetensors.partial"):
        (tmp_path / name).touch()
    next(Training(idle_course, tmp_path, Recipe(100)).run())
    (tmp_path / "notes.txt").touch()
    assert Training(idle_course, tmp_path, Recipe(100)).step == 50
