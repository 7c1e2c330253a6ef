"""Whether adapted weights are better than the shipped ones, on frames and spokes that training never saw."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product, takewhile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from scipy import stats

from ksregnet.training.kspace.faults import Fault, faults_of
from ksregnet.training.kspace.patient import Patient
from ksregnet.training.kspace.scans import Frame, RadialScan
from ksregnet.training.kspace.splits import Split
from ksregnet_core.motion.warping import warp
from ksregnet_core.registration import Registration

FEWEST_FRAMES = 8
STRETCHES = 16  # of the judged frames. Neighbouring frames are alike, so a stretch counts as one trial
CHANCE, LEAST_GAIN = 0.001, 0.005  # the one-sided level of the t-test; the least share by which the misfit must fall
LEAST_TRUSTED, TRUST_SLACK = 0.5, 0.02  # shares of the frames: in all, and below the shipped weights'
LEAST_ALARM = 0.9  # of the shipped weights' own, in each measure that trust takes from the network
FAULT_FRAMES, FAULT_COST = 4, 2  # a faulty frame may take so many times as long as a clean one
FRAMES_AN_EXCERPT, MOST_EXCERPTS = 40, 5  # faults are tried once for every so many frames
OUT_OF_TIME = "there was no time to judge them: raise --minutes"


class Verdict(NamedTuple):
    frames: int = 0  # that were judged
    gain: float = 0.0  # the share by which the energy left unexplained in the withheld spokes fell
    chance: float = 1.0  # of so large a gain, were the weights no better
    objection: str = ""  # empty if the weights are to be kept

    @property
    def is_better(self) -> bool:
        return self.gain >= LEAST_GAIN and self.chance <= CHANCE


class Outcome(NamedTuple):
    """Of tracking one frame."""

    misfit: float  # the log of the share of the withheld spokes' energy that is left unexplained
    reason: str  # for distrust


class Trial(NamedTuple):
    fault: Fault
    frame: Frame  # with that fault
    alarm: np.ndarray | None  # the shipped weights'; None if they doubt the frame as a whole


class Judge:
    """Compares weights with the shipped ones, which track `scan` only once. Deadlines are on `time.monotonic()`."""

    def __init__(self, scan: RadialScan, device: torch.device) -> None:
        self._patient, self._faults, prior = Patient(scan, device, slices=1), faults_of(scan.prior), scan.prior
        self._make = partial(Registration, prior.image, prior.geometry.spacing_mm, prior.coil_maps, device=str(device))
        self._shipped = self._make()
        self._splits: list[Split] = []
        self._outcomes: list[Outcome] = []  # the shipped weights', on those
        self._trials: list[Trial] = []

    def verdict(self, weights: Path, deadline: float = math.inf) -> Verdict:
        """The first weights are judged on as many frames as `deadline` allows, and later ones on the same frames."""
        adapted = self._make(weights=weights)
        outcomes = self._again(adapted, deadline) if self._splits else self._side_by_side(adapted, deadline)
        if len(outcomes) < max(FEWEST_FRAMES, len(self._splits)):
            return Verdict(objection=OUT_OF_TIME)
        pairs = list(zip(self._outcomes, outcomes, strict=True))
        verdict = compare([before.misfit - after.misfit for before, after in pairs])
        distrust = _distrust([[outcome.reason for outcome in pair] for pair in pairs])
        return verdict._replace(objection=distrust or verdict.objection or self._laxness(adapted, deadline))

    def _side_by_side(self, adapted: Registration, deadline: float) -> list[Outcome]:
        began, splits, outcomes = time.monotonic(), self._patient.splits, []
        for place in splits.places[:: splits.stride]:
            self._splits.append(split := splits[place])
            self._outcomes.append(self._track(self._shipped, split))
            outcomes.append(self._track(adapted, split))
            a_frame_s = (time.monotonic() - began) / max(len(outcomes), FEWEST_FRAMES)  # the first ones are slow
            faulty = len(_excerpts(self._splits)) * len(self._faults) * FAULT_FRAMES
            if time.monotonic() + a_frame_s * (1 + faulty * FAULT_COST) > deadline:
                break
        return outcomes

    def _again(self, adapted: Registration, deadline: float) -> list[Outcome]:
        in_time = takewhile(lambda _: time.monotonic() <= deadline, self._splits)
        return [self._track(adapted, split) for split in in_time]

    def _track(self, registration: Registration, split: Split) -> Outcome:
        patient, motion = self._patient, registration.step(*split.shown)
        withheld = patient.measure([split.withheld])
        with torch.inference_mode():
            warped = warp(patient.anatomy.table, motion.deformation.field, patient.grid.shape)
            return Outcome(float(patient.misfit(warped, withheld).value), motion.reason)

    def _laxness(self, adapted: Registration, deadline: float) -> str:
        """A frame that is doubted as a whole has no say, since that doubt does not rest on the network's word."""
        alarms = defaultdict(list)
        for fault, frame, before in self._each_trial():
            if time.monotonic() > deadline:
                return OUT_OF_TIME
            after = _alarm(adapted, fault, frame)
            if before is not None and after is not None:
                alarms[fault.name].append([before, after])
        for name, raised in alarms.items():
            before, after = np.sum(raised, 0)
            if not np.all(after >= LEAST_ALARM * before):
                return f"they would make trust laxer on frames with {name}"
        return ""

    def _each_trial(self) -> Iterator[Trial]:
        """Each is made when it is first needed."""
        cases = [(fault, split) for run, fault in product(_excerpts(self._splits), self._faults) for split in run]
        for number, (fault, split) in enumerate(cases):
            if number == len(self._trials):
                frame = fault.spoil(split.shown)
                self._trials.append(Trial(fault, frame, _alarm(self._shipped, fault, frame)))
            yield self._trials[number]


def compare(gains: Sequence[float]) -> Verdict:
    """From each frame's fall in the log of the misfit, in the order of time."""
    means = np.array([stretch.mean() for stretch in np.array_split(np.array(gains), min(STRETCHES, len(gains)))])
    error = max(float(stats.sem(means)), 1e-9)
    gain, chance = -math.expm1(-means.mean()), float(stats.t.sf(means.mean() / error, len(means) - 1))
    verdict = Verdict(len(gains), gain, chance)
    return verdict if verdict.is_better else verdict._replace(objection="they do not fit unseen spokes clearly better")


def _distrust(reasons: list[list[str]]) -> str:
    """Weights that fail the trial on a known shift have every frame doubted, and end here too."""
    shipped, adapted = (np.array(reasons) == "").mean(0)
    if adapted >= max(LEAST_TRUSTED, shipped - TRUST_SLACK):
        return ""
    ((reason, _),) = Counter(reason for _, reason in reasons if reason).most_common(1)
    return f"only {adapted:.0%} of the frames are trusted with them, since {reason}"


def _excerpts(splits: Sequence[Split]) -> list[Sequence[Split]]:
    """Runs of frames to repeat with each fault, from the last backwards."""
    apart = max(FRAMES_AN_EXCERPT, math.ceil(len(splits) / MOST_EXCERPTS))
    return [splits[end - FAULT_FRAMES : end] for end in range(len(splits), FAULT_FRAMES - 1, -apart)]


def _alarm(registration: Registration, fault: Fault, frame: Frame) -> np.ndarray | None:
    motion = registration.step(*frame)
    return fault.alarm(motion) if motion.trusted else None
