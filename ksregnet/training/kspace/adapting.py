"""Adapt the default weights to one patient, against the clock, and keep them only if they prove better."""

import math
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

import torch
from torch import Tensor

from ksregnet.training import processes
from ksregnet.training.course import Recipe
from ksregnet.training.kspace.courses import check
from ksregnet.training.kspace.iterated import IteratedOnSpokes
from ksregnet.training.kspace.patient import Patient
from ksregnet.training.kspace.scans import RadialScan, Sources
from ksregnet.training.kspace.splits import Splits
from ksregnet.training.kspace.verdict import FEWEST_FRAMES, OUT_OF_TIME, Judge, Verdict
from ksregnet.training.loop import Training
from ksregnet_core import weights
from ksregnet_core.errors import InputError
from ksregnet_core.files import check_empty, check_free

METHOD, RESULT = "iterated", "iterated.safetensors"
SCAN_S, MINUTES = 60.0, 2.0  # unless the user says
JUDGED_SHARE = 0.2  # the end of the scan, which training never sees
# Shares of the time allowed. What is left after the verdict is for starting and leaving Python.
READ_BY, JUDGED_BY = 0.35, 0.93
LEARNT_BY = {2: 0.7, 3: 0.6}  # by the number of axes: a volume takes longer to judge
SHARES = (1.0, 0.5, 0.25)  # of the way from the shipped weights to the learnt ones, tried in turn


class Adapting(IteratedOnSpokes):
    """It starts from the shipped weights and is held near their fields. Its rate has fallen to 0 by `deadline`."""

    rate: ClassVar[float] = 3e-4
    weights: ClassVar[Mapping[str, float]] = {**IteratedOnSpokes.weights, "departure": 0.1}

    def __init__(self, patient: Patient, device: torch.device, deadline: float) -> None:
        super().__init__([patient], device)
        weights.load(self.network, METHOD)
        self._began, self._deadline = time.monotonic(), deadline

    def update(self, gradients: Sequence[Tensor], done: float) -> None:
        spent = (time.monotonic() - self._began) / (self._deadline - self._began)
        super().update(gradients, min(max(done, spent), 1))


def adapt(
    recipe: Recipe, sources: Sources | None, folder: Path, device: torch.device, began: float, minutes: float
) -> Verdict:
    """Writes `RESULT` into a new or empty folder if the verdict has no objection, and otherwise nothing at all.

    It returns within `minutes` of `began`, on `time.monotonic()`, unless making the prior alone takes that long.
    No limit means `MINUTES`.
    """
    sources = _checked(recipe, sources)
    check_empty(folder)
    allowed_s = 60 * (minutes if math.isfinite(minutes) else MINUTES)
    scan = sources.read(sources.paths[0], recipe.spokes[0] if recipe.spokes else None, began + READ_BY * allowed_s)
    taught, judged = _parted(scan)
    patient = Patient(taught, device, recipe.slices)
    deadline = began + LEARNT_BY[patient.at_rest.field.shape[1]] * allowed_s
    if time.monotonic() >= deadline:
        return Verdict(objection=OUT_OF_TIME)
    with tempfile.TemporaryDirectory() as scratch:
        training = Training(lambda: Adapting(patient, device, deadline), Path(scratch), recipe)
        for _ in training.run(deadline - time.monotonic()):
            pass
        learnt, judge = training.course.network.state_dict(), Judge(judged, device)
        verdict, tensors = furthest_accepted(learnt, judge, Path(scratch, RESULT), began + JUDGED_BY * allowed_s)
    if not verdict.objection:
        folder.mkdir(parents=True, exist_ok=True)
        check_free(folder / RESULT, overwrite=False)
        weights.write(folder / RESULT, METHOD, tensors, step=str(training.step), adapted=f"{verdict.gain:.4f}")
    return verdict


def furthest_accepted(
    learnt: dict[str, Tensor], judge: Judge, scratch: Path, deadline: float
) -> tuple[Verdict, dict[str, Tensor]]:
    """The last verdict that there was time for and, if it has no objection, its weights. `scratch` is overwritten."""
    shipped, _ = weights.read(weights.shipped(METHOD), METHOD)
    verdict = Verdict(objection=OUT_OF_TIME)
    for share in SHARES:
        tensors = {name: shipped[name].to(tensor).lerp(tensor, share) for name, tensor in learnt.items()}
        weights.write(scratch, METHOD, tensors)
        if (latest := judge.verdict(scratch, deadline)).objection == OUT_OF_TIME:
            break
        verdict = latest
        if not verdict.objection or not verdict.is_better:
            break
    return verdict, tensors


def in_words(verdict: Verdict, folder: Path) -> str:
    lines = []
    if verdict.frames:
        lines.append(
            f"On {verdict.frames} frames that training never saw, the misfit of withheld spokes "
            f"{'fell' if verdict.gain > 0 else 'rose'} by {abs(verdict.gain):.1%} (p = {verdict.chance:.2g})."
        )
    if verdict.objection:
        lines.append(f"The adapted weights are not kept: {verdict.objection}. Track with the default ones.")
    else:
        lines.append(f"Wrote {folder / RESULT}. Use it for this patient alone, with `ksregnet track --weights`.")
    return "\n".join(lines)


def _checked(recipe: Recipe, sources: Sources | None) -> Sources:
    if not sources or len(sources.paths) > 1 or len(recipe.spokes or ()) > 1:
        raise InputError("--adapt takes one radial MRD file of the patient, and one count of spokes")
    if recipe.method != METHOD or recipe.start:
        raise InputError(f"--adapt starts from the shipped weights of the {METHOD} method: drop --method and --from")
    if processes.count() > 1:
        raise InputError("--adapt runs in one process: start it without torchrun")
    check(recipe)
    return sources if sources.seconds is not None else replace(sources, seconds=SCAN_S)


def _parted(scan: RadialScan) -> tuple[RadialScan, RadialScan]:
    """The frames to learn from, and the later ones to judge by."""
    cut = round(len(scan.frames) * (1 - JUDGED_SHARE))
    taught, judged = scan._replace(frames=scan.frames[:cut]), scan._replace(frames=scan.frames[cut:])
    if (fewest := Splits(scan).frames_for(FEWEST_FRAMES)) > len(judged.frames):
        raise InputError(
            f"adapting needs {math.ceil(fewest / JUDGED_SHARE)} frames or more, and {len(scan.frames)} were read: "
            "give a longer scan or, if it is longer than that, raise --scan-seconds or --minutes"
        )
    return taught, judged
