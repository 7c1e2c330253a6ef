"""The default method's course on measured spokes. It follows several stretches of a scan at once, as a tracker would.

Motion is learnt from withheld spokes alone. Spokes cannot teach the two outputs that trust reads, the doubt and the
correction, so the shipped network follows the same stretches, and those two are learnt from it.
"""

import random
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ksregnet.training.course import Lesson, gradients_of
from ksregnet.training.iterated.optimiser import PEAK_RATE, Optimiser
from ksregnet.training.iterated.streams import carried_on, in_turn
from ksregnet.training.kspace.mishaps import Scene, mishap, noisier
from ksregnet.training.kspace.patient import Patient
from ksregnet_core.methods.iterated.model import Measurement, view
from ksregnet_core.methods.iterated.network import UpdateNetwork
from ksregnet_core.methods.iterated.passes import Estimate, improve
from ksregnet_core.motion.fields import jacobian, voxel_size
from ksregnet_core.motion.filters import resize
from ksregnet_core.motion.warping import warp

STRETCHES_AT_ONCE, PASSES_A_STEP = 4, 3
STEPS_A_STRETCH = (4, 40)  # the fewest and the most
COLD_PASSES = 6
WARM_PASSES = {2: (1, 1, 1, 2), 1: (1, 2, 2, 3)}  # one is drawn. By `Splits.stride`: slow frames take more
MISHAP_SHARE = 0.1  # of the steps
NOISY_SHARE = 0.25  # of the stretches
NEAR_FOLD, FOLD_WEIGHT = 0.4, 5000  # a Jacobian below this counts so heavily as roughness
CAUTION = 1.15  # the doubt that is taught, over the shipped network's


class Pass(NamedTuple):
    shown: Measurement
    withheld: Measurement
    fresh: Tensor


class IteratedOnSpokes:
    """A `Course`."""

    rate: ClassVar[float] = PEAK_RATE
    weights: ClassVar[Mapping[str, float]] = {"kspace": 1, "roughness": 0.3, "doubt": 0.3, "correction": 10}

    def __init__(self, patients: Sequence[Patient], device: torch.device) -> None:
        self.network = UpdateNetwork().to(device)
        self._optimiser = Optimiser(self.network, self.rate)
        self.optimisers = self._optimiser.parts
        self._patients, self._flags = patients, torch.tensor([0.0, 1.0], device=device)
        self._interleaved = in_turn(self._lessons, STRETCHES_AT_ONCE)

    def lesson(self, done: float) -> Lesson:
        return next(self._interleaved)

    def update(self, gradients: Sequence[Tensor], done: float) -> None:
        self._optimiser.step(gradients, done)

    def _lessons(self, dice: random.Random) -> Iterator[Lesson]:
        """One batch of stretches after another, a few passes at a time."""
        while True:
            patient, steps = dice.choice(self._patients), dice.randint(*STEPS_A_STRETCH)
            scene, estimates = Scene(patient.anatomy, patient.anatomy.table), [patient.at_rest, patient.at_rest]
            passes = self._passes(patient, dice)
            for _ in range(steps):
                if not (taken := list(islice(passes, PASSES_A_STEP))):
                    break
                if dice.random() < MISHAP_SHARE:
                    scene = mishap(patient, dice)
                    estimates = [
                        x._replace(warped=warp(scene.seen.table, x.field, patient.grid.shape)) for x in estimates
                    ]
                lesson, estimates = self._learn(patient, scene, estimates, taken)
                yield lesson

    def _passes(self, patient: Patient, dice: random.Random) -> Iterator[Pass]:
        """From a random frame for each of the batch, until one of them comes to the end of the scan."""
        splits, count = patient.splits, COLD_PASSES
        noise, rng = dice.random() * (dice.random() < NOISY_SHARE), np.random.default_rng(dice.getrandbits(64))
        starts = (dice.randrange(len(splits.places)) for _ in range(patient.batch))
        for places in zip(*(splits.places[start :: splits.stride] for start in starts), strict=False):
            frames, others = zip(*(splits[place] for place in places), strict=True)
            shown = patient.measure([noisier(noise, rng, frame) for frame in frames] if noise else frames)
            withheld = patient.measure(others)
            for done in range(count):
                yield Pass(shown, withheld, self._flags[int(done == 0)])
            count = dice.choice(WARM_PASSES[splits.stride])

    def _learn(
        self, patient: Patient, scene: Scene, estimates: list[Estimate], passes: list[Pass]
    ) -> tuple[Lesson, list[Estimate]]:
        """The estimates, before and after, are the network's own and the shipped one's."""
        (own, shipped), terms = estimates, []
        for shown, withheld, fresh in passes:
            with torch.no_grad():
                shipped = improve(patient.shipped, scene.seen, shown, patient.aimed(shown), shipped, fresh)
            own = improve(self.network, scene.seen, shown, patient.aimed(shown), own, fresh)
            terms.append(judge(patient, scene, withheld, own, shipped))
        losses = {name: torch.stack([term[name] for term in terms]).mean() for name in self.weights}
        total = torch.stack([self.weights[name] * loss for name, loss in losses.items()]).sum()
        lesson = Lesson(gradients_of(total, self.network), losses)
        return lesson, carried_on([own, shipped])


def judge(patient: Patient, scene: Scene, withheld: Measurement, own: Estimate, shipped: Estimate) -> dict[str, Tensor]:
    """The losses of one pass. Fields are in their own voxels, and the doubt in working pixels."""
    warped = warp(scene.table, own.field, patient.grid.shape)
    misfit = patient.misfit(warped, withheld)
    slope = (misfit.gradient * warped).sum() / patient.batch
    voxel = voxel_size(own.field.shape[2:], own.field.device)
    apart = ((own.field - shipped.field) / voxel).square().sum(1)
    bends = sum((own.field / voxel).diff(n=2, dim=axis).square().sum(1).mean() for axis in (3, 4))
    with torch.no_grad():  # the shipped network's error and image, as seen from this network's field
        doubt = CAUTION * shipped.doubt.exp().hypot(apart.sqrt() * (own.warped.shape[-1] / own.field.shape[-1]))
        ours, theirs = (view(patient.anatomy, estimate.warped).magnitude for estimate in (own, shipped))
        correction = shipped.correction + resize(theirs - ours, own.correction.shape[1:])
    short = (doubt.log() - own.doubt).clamp(max=10)
    return {
        "kspace": misfit.value.mean() + slope - slope.detach(),  # its value, with its gradient
        "roughness": bends + FOLD_WEIGHT * (NEAR_FOLD - jacobian(own.field)).relu().square().mean(),
        "doubt": (short.exp() - short - 1).mean(),  # too little costs far more than too much
        "correction": (own.correction - correction).square().mean(),
        "departure": apart.mean(),
    }
