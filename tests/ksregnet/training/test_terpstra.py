"""The courses of SPyNET and dAUTOMAP."""

from copy import deepcopy

import numpy as np
import pytest
import torch
from scipy import ndimage

from ksregnet.training.cines import SubjectCine
from ksregnet.training.course import Recipe, course_for
from ksregnet.training.loop import train
from ksregnet.training.terpstra.examples import Examples
from ksregnet_core import weights
from ksregnet_core.errors import InputError

CPU = torch.device("cpu")
TEXTURE = ndimage.gaussian_filter(np.random.default_rng(0).random((96, 96)), 2) ** 4
IMAGE = np.pad(TEXTURE, 16).astype(np.float32)
CINES = [SubjectCine("a", np.array([[IMAGE], [np.roll(IMAGE, (4, -2), (0, 1))]]), (8, 2.5, 2.5))]


def changed(before, after):
    return {".".join(name.split(".")[:2]) for name in before if not torch.equal(before[name].float(), after[name])}


def test_the_reference_flow_survives_the_augmentations():
    torch.manual_seed(0)
    examples = Examples(Recipe(1, method="spynet"), CINES, CPU)
    for _ in range(6):
        _, (reference, frame), flow = (each.numpy() for each in examples.draw())
        moved = ndimage.map_coordinates(reference, np.indices(frame.shape) + flow, order=1)
        assert np.abs(moved - frame).mean() < 0.1 * np.abs(reference - frame).mean()


def test_each_stage_trains_its_own_part_in_turn():
    course = course_for(Recipe(5, 2, method="dautomap-spynet"), CINES, CPU)
    parts = [{"dautomap.transforms", "dautomap.refine"}, *({f"spynet.{level}"} for level in range(4))]
    for step, expected in enumerate(parts):
        before = deepcopy(course.network.state_dict())
        course.update(course.lesson(step / 5).gradients, step / 5)
        assert changed(before, course.network.state_dict()) == expected


@pytest.mark.parametrize("method", ["spynet", "dautomap-flow"])
def test_steps_lower_the_loss_of_their_batch(method):
    torch.manual_seed(0)
    course, losses = course_for(Recipe(100, 2, method=method), CINES, CPU), []
    for _ in range(12):
        torch.manual_seed(0)
        gradients, found = course.lesson(0.01)
        course.update(gradients, 0.01)
        losses.append(sum(found.values()).item())
    assert losses[-1] < 0.8 * losses[0]


def test_spynet_is_tuned_on_the_shipped_dautomap(tmp_path):
    start = weights.shipped("spynet")
    result = train(Recipe(4, 1, method="dautomap-spynet", start=str(start)), CINES, tmp_path, CPU)
    before, after = (weights.read(path, "dautomap-spynet")[0] for path in (start, result))
    assert changed(before, after) == {f"spynet.{level}" for level in range(4)}


@pytest.mark.parametrize(
    ("options", "cines", "words"),
    [({"volumes": True}, CINES, "no 3D network"), ({"steps": 3}, CINES, "4 stages"), ({}, [], "two or more images")],
)
def test_what_cannot_be_trained_is_refused(options, cines, words):
    with pytest.raises(InputError, match=words):
        course_for(Recipe(**{"steps": 8, "method": "spynet"} | options), cines, CPU)
