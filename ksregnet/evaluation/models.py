"""The models that folds and studies need: trained through the one loop, and never on a subject that they score."""

import hashlib
import re
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np

from ksregnet.evaluation.cases import Case, Labelled, digest, subject_numbers
from ksregnet.evaluation.options import Options, Schooling
from ksregnet.evaluation.studies import Arm
from ksregnet.training.cines import SubjectCine
from ksregnet.training.course import Recipe, course_for
from ksregnet.training.loop import Training
from ksregnet_core.devices import choose_device
from ksregnet_core.errors import InputError
from ksregnet_core.files import sha256
from ksregnet_core.methods import TABLE

Follow = Callable[[Training], None]  # runs it to the end


def folds_of(labelled: Sequence[Labelled], folds: int) -> dict[int, int]:
    """Each subject's fold, both from 1: they are dealt out in turn, in the order read."""
    people: dict[str, int] = {}
    for name in (numbers := subject_numbers(labelled)):
        people.setdefault(person(name), len(people))
    if folds > len(people):
        raise InputError(f"{folds} folds need as many subjects, and the data has {len(people)}")
    return {number: people[person(name)] % folds + 1 for name, number in numbers.items()}


def person(subject: str) -> str:
    """Names that differ only in case, punctuation, leading zeros or the word "cine" may well be one person's."""
    words = re.findall(r"\d+|[^\W\d_]+", subject.casefold())
    return " ".join(str(int(word)) if word.isdecimal() else word for word in words if word != "cine")


class Models:
    """Each has a folder named by all that decides it, so one that is found there is used, or trained on from."""

    def __init__(
        self,
        folder: Path,
        labelled: Sequence[Labelled],
        extra: Sequence[SubjectCine],
        options: Options,
        schooling: Schooling,
    ) -> None:
        self._folder, self._options, self._schooling = folder, options, schooling
        self._folds = folds_of(labelled, options.folds) if options.folds else {}
        numbers, scored = subject_numbers(labelled), [each.cine for each in labelled]
        people, images = {person(name) for name in numbers}, {digest([cine.images]) for cine in scored}
        others = [cine for cine in extra if person(cine.subject) not in people and digest([cine.images]) not in images]
        self.withheld = len({cine.subject for cine in extra} - {cine.subject for cine in others})
        folds: set[int | None] = set(self._folds.values())
        self._cines = {
            fold: [cine for cine in scored if fold and self._folds[numbers[cine.subject]] != fold] + others
            for fold in folds or {None}
        }
        self._digests = {fold: digest(_contents(cines)) for fold, cines in self._cines.items()}

    def fold(self, case: Case) -> int | None:
        return self._folds.get(case.subject)

    def weights(self, arm: Arm, case: Case) -> Path | None:
        """The file that the arm runs this case with, whether or not it is made yet. None is the shipped one."""
        if arm.variant is None:
            return arm.contender.weights
        recipe = self._recipe(arm, case)
        start = arm.contender.weights and sha256(arm.contender.weights)
        name = hashlib.sha256(f"{asdict(recipe) | {'start': start}} {self._digests[self.fold(case)]}".encode())
        return self._folder / f"{recipe.method}-{name.hexdigest()[:12]}" / f"{recipe.method}.safetensors"

    def check(self, arms: Sequence[Arm]) -> None:
        """Refuse a study that has nothing to learn from."""
        for arm in arms:
            if arm.variant is None:
                continue
            if not all(self._cines.values()):
                raise InputError(f"the {arm.study} study trains models: give --folds, or --train with other subjects")
            if arm.variant.phase_maps and not all(any(np.isrealobj(c.images) for c in x) for x in self._cines.values()):
                raise InputError("phase maps are for magnitude images, and all of the training data has measured phase")

    def train(self, arm: Arm, case: Case, device: str, follow: Follow) -> None:
        """Make the file that `weights` names, unless it is there."""
        weights = self.weights(arm, case)
        if arm.variant is not None and weights and not weights.exists():
            recipe, cines = self._recipe(arm, case), self._cines[self.fold(case)]
            follow(Training(lambda: course_for(recipe, cines, choose_device(device)), weights.parent, recipe))

    def description(self) -> dict[str, object]:
        """What decides the models, for the record."""
        return asdict(self._schooling) | {"data_sha256": digest([np.array(sorted(self._digests.values()), bytes)])}

    def _recipe(self, arm: Arm, case: Case) -> Recipe:
        assert arm.variant is not None
        (_, method, start), schooling = arm.contender, self._schooling
        of_shao = TABLE[method].family == "paper"  # the others have one network for 2D and 3D
        return Recipe(
            steps=schooling.steps,
            slices=schooling.batch,
            abdomens=schooling.abdomens,
            seed=self._options.seed,
            method=method,
            spokes=(arm.variant.spokes,) if arm.variant.spokes else None,
            phase_maps=arm.variant.phase_maps,
            left_out=(),  # they are not among the cines, and so their names stay out of the weights file
            start=str(start) if start else None,
            volumes=of_shao and case.images.shape[1] > 1,
            window=schooling.window if of_shao else None,
            demodulate=of_shao and schooling.demodulate and not arm.variant.phase_maps,  # it would hide them
        )


def _contents(cines: Sequence[SubjectCine]) -> list[np.ndarray]:
    return [array for cine in cines for array in (cine.images, np.array(cine.spacing_mm), *cine.masks.values())]
