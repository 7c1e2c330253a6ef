from types import SimpleNamespace

import torch

from ksregnet.training.course import Lesson, Recipe
from ksregnet.training.loop import Training
from ksregnet_core import weights


def test_finished_weights_name_no_subject_and_no_file(tmp_path):
    network = torch.nn.Linear(1, 1)
    course = SimpleNamespace(network=network, optimisers=[], update=lambda *_: None)
    course.lesson = lambda done: Lesson([], {"loss": torch.ones(())})
    weights.write(tmp_path / "Jane Doe.safetensors", "iterated", network.state_dict())
    recipe = Recipe(2, seed=7, left_out=("John Doe",), start=str(tmp_path / "Jane Doe.safetensors"))
    training = Training(lambda: course, tmp_path / "run", recipe)
    assert list(training.run()) == [{"loss": 1}]
    assert b"Doe" not in training.result.read_bytes()
    assert "'seed': 7" in weights.read(training.result, "iterated")[1]["recipe"]
