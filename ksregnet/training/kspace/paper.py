"""KS-RegNet and its ablations on measured spokes, with the paper's own losses and schedule."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ksregnet.training.course import Lesson, Recipe, new_rng
from ksregnet.training.kspace.scans import RadialScan
from ksregnet.training.kspace.splits import as_slices
from ksregnet.training.paper.learner import BATCH, PaperLearner
from ksregnet_core.devices import to_tensor
from ksregnet_core.errors import InputError
from ksregnet_core.methods.gridding import Gridding
from ksregnet_core.methods.paper.method import aim_with_pipe, views_of
from ksregnet_core.methods.paper.network import peak
from ksregnet_core.motion.fields import components


class Batch(NamedTuple):
    prior: Tensor  # complex (batch, z, y, x), with a peak of 1
    coil_maps: Tensor | None  # this and the rest have the batch along z
    kspace: Tensor
    trajectory: Tensor


class PaperOnSpokes(PaperLearner):
    """A `Course`. A batch is some frames of one scan, or one frame of a volume."""

    def __init__(self, recipe: Recipe, scans: Sequence[RadialScan], device: torch.device) -> None:
        axes, *others = {components(scan.prior.image.shape) for scan in scans}
        if others:
            raise InputError(
                f"the {recipe.method} method has one network for 2D and one for 3D: give scans of one kind"
            )
        if recipe.volumes and axes == 2:
            raise InputError("--3d needs scans of several slices, and these have one")
        super().__init__(recipe, axes, device)
        self._scans, self._size = scans, (recipe.slices or BATCH) if axes == 2 else 1

    def lesson(self, done: float) -> Lesson:
        rng = new_rng()
        prior, maps, kspace, trajectory = draw(
            self._scans[int(rng.integers(len(self._scans)))], self._size, rng, self._device
        )
        batch, slices, rows, columns = prior.shape
        gridding = aim_with_pipe(Gridding((batch * slices, rows, columns), maps), trajectory)
        return self.learn_from(views_of(gridding, prior, kspace), gridding, kspace)


def draw(scan: RadialScan, size: int, rng: np.random.Generator, device: torch.device) -> Batch:
    """Random frames, with those of the paper's augmentations that spokes allow: a turn of phase, and reflections."""
    image, maps = scan.prior.image, scan.prior.coil_maps
    kspace, trajectory = as_slices([scan.frames[index] for index in rng.integers(len(scan.frames), size=size)])
    for axis in (0, 1):  # x, y
        if rng.random() < 0.5:
            image, maps = _reflected(image, -1 - axis), None if maps is None else _reflected(maps, -1 - axis)
            trajectory = trajectory * np.where(np.arange(trajectory.shape[-1]) == axis, -1, 1)
    prior = to_tensor(image * (turn := np.exp(2j * np.pi * rng.random())), np.complex64, device)
    gain = 1.0 if maps is None else maps.shape[1] ** 0.5  # so that a mean over coils weighs as one coil would
    return Batch(
        (prior / peak(prior)).expand(size, -1, -1, -1),
        None if maps is None else to_tensor(maps * gain, np.complex64, device).repeat(size, 1, 1, 1),
        to_tensor(kspace * (turn * gain), np.complex64, device) / peak(prior),
        to_tensor(trajectory, np.float32, device),
    )


def _reflected(array: np.ndarray, axis: int) -> np.ndarray:
    """About voxel n // 2, as negating k does."""
    return np.roll(np.flip(array, axis), 1 - array.shape[axis] % 2, axis)
