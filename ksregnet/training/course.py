"""All that differs between the training of one method and of another. `loop` does the rest."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from ksregnet.training.cines import SubjectCine, split
from ksregnet_core.errors import InputError, quoted
from ksregnet_core.methods import LEARNED, TABLE

# By a method's family: the class of its course, made from (recipe, cines, device)
COURSES = {
    "iterated": "ksregnet.training.iterated.course:IteratedCourse",
    "paper": "ksregnet.training.paper.course:PaperCourse",
    "terpstra": "ksregnet.training.terpstra.course:TerpstraCourse",
}


@dataclass(frozen=True)
class Recipe:
    """What decides a run's weights, besides the data. A resumed run may change its length, and nothing else.

    `None` leaves a choice to the course.
    """

    steps: int
    slices: int | None = None  # the size of a batch
    abdomens: int = 96  # random ones, for the iterated method
    seed: int = 0
    method: str = "iterated"
    spokes: tuple[int, ...] | None = None  # the counts in a frame to train on
    phase_maps: int | None = None  # synthetic ones for each magnitude cine; by default a new one each time
    left_out: tuple[str, ...] | None = None  # subjects; by default every seventh of those with pairs
    start: str | None = None  # a weights file to start from
    volumes: bool = False  # train the 3D network, where a method has one for 2D and one for 3D
    window: int | None = None  # KS-RegNet methods: the pixels across the part of each image that a step learns from
    demodulate: bool = False  # KS-RegNet methods: take the prior's smooth phase out of the network's inputs


class Lesson(NamedTuple):
    gradients: Sequence[Tensor]  # in the order of the network's parameters
    losses: Mapping[str, Tensor]  # single numbers, for the log. The progress bar shows the first.


class Course(Protocol):
    """Its random numbers come from torch's generator, which the loop seeds, differently in each process."""

    @property
    def network(self) -> nn.Module:
        """Its `state_dict` is what the weights file holds."""

    @property
    def optimisers(self) -> Sequence[torch.optim.Optimizer]:
        """Their state goes into the checkpoint."""

    def lesson(self, done: float) -> Lesson:
        """The next batch. `done` is the share of the run that is over."""

    def update(self, gradients: Sequence[Tensor], done: float) -> None:
        """One step of the optimisers, on the gradients' mean over all processes."""


CourseMaker = Callable[[Recipe, list[SubjectCine], torch.device], Course]


def check_learned(method: str) -> None:
    if method not in LEARNED:
        raise InputError(f"{quoted(method)} is not a learned method: choose from {', '.join(LEARNED)}")


def course_for(recipe: Recipe, cines: Sequence[SubjectCine], device: torch.device) -> Course:
    """The course of the recipe's method, on the subjects that are not left out."""
    check_learned(recipe.method)
    family = TABLE[recipe.method].family
    if family != "paper" and (recipe.window or recipe.demodulate):
        raise InputError(f"--window and --demodulate are for the paper method and its ablations, not {recipe.method}")
    make: CourseMaker = resolve_name(COURSES[family])
    return make(recipe, split(cines, recipe.left_out)[0], device)


def new_rng() -> np.random.Generator:
    """For a course that draws with NumPy: it follows from torch's generator, and so from the loop's seed."""
    return np.random.default_rng(int(torch.randint(2**62, ())))


def gradients_of(loss: Tensor, network: nn.Module) -> list[Tensor]:
    """For a `Lesson`. A loss that is not finite teaches nothing."""
    parameters = list(network.parameters())
    if not loss.isfinite():
        return [torch.zeros_like(parameter) for parameter in parameters]
    return [gradient.nan_to_num(0, 0, 0) for gradient in torch.autograd.grad(loss, parameters, materialize_grads=True)]


def pace(done: float, first: float, warm_up: float, decay_from: float) -> float:
    """A share of the peak learning rate: it rises from `first`, holds, and falls to 0. Times are shares of the run."""
    return min(first + done / warm_up, 1, (1 - done) / (1 - decay_from))


def descend(
    optimiser: torch.optim.Optimizer, parameters: Iterable[Tensor], gradients: Sequence[Tensor], rate: float
) -> None:
    """The plain `update`: one step at a learning rate."""
    for parameter, gradient in zip(parameters, gradients, strict=True):
        parameter.grad = gradient
    for group in optimiser.param_groups:
        group["lr"] = rate
    optimiser.step()
