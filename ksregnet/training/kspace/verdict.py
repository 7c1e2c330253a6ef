"""Whether adapted weights are better than the shipped ones, on frames and spokes that training never saw."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from scipy import stats

from ksregnet.training.kspace.faults import Fault, faults_of
from ksregnet.training.kspace.patient import Patient
from ksregnet.training.kspace.scans import Frame, RadialScan
from ksregnet_core.motion.warping import warp
from ksregnet_core.registration import Motion, Registration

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


def judge(scan: RadialScan, weights: Path, device: torch.device, deadline: float = math.inf) -> Verdict:
    """Track `scan` with both weights, for as long as `deadline`, on `time.monotonic()`, allows."""
    patient, prior = Patient(scan, device, slices=1), scan.prior
    pair = [
        Registration(prior.image, prior.geometry.spacing_mm, prior.coil_maps, device=str(device), weights=each)
        for each in (None, weights)
    ]
    faults = faults_of(prior)
    began, shown, gains, reasons = time.monotonic(), [], [], []
    for place in patient.splits.places[:: patient.splits.stride]:
        split = patient.splits[place]
        motions = [registration.step(*split.shown) for registration in pair]
        before, after = _misfits(patient, motions, split.withheld)
        shown.append(split.shown)
        gains.append(before - after)
        reasons.append([motion.reason for motion in motions])
        a_frame_s = (time.monotonic() - began) / max(len(gains), FEWEST_FRAMES)  # the first ones, from cold, are slow
        if (
            time.monotonic() + a_frame_s * (1 + len(_excerpts(shown)) * len(faults) * FAULT_FRAMES * FAULT_COST)
            > deadline
        ):
            break
    if len(gains) < FEWEST_FRAMES:
        return Verdict(objection=OUT_OF_TIME)
    verdict = compare(gains)
    objection = _distrust(reasons) or verdict.objection or _laxness(faults, pair, shown, deadline)
    return verdict._replace(objection=objection)


def compare(gains: Sequence[float]) -> Verdict:
    """From each frame's fall in the log of the misfit, in the order of time."""
    means = np.array([stretch.mean() for stretch in np.array_split(np.array(gains), min(STRETCHES, len(gains)))])
    error = max(float(stats.sem(means)), 1e-9)
    gain, chance = -math.expm1(-means.mean()), float(stats.t.sf(means.mean() / error, len(means) - 1))
    verdict = Verdict(len(gains), gain, chance)
    return verdict if verdict.is_better else verdict._replace(objection="they do not fit unseen spokes clearly better")


def _misfits(patient: Patient, motions: Sequence[Motion], withheld: Frame) -> list[float]:
    measured, table, shape = patient.measure([withheld]), patient.anatomy.table, patient.grid.shape
    with torch.inference_mode():
        return [float(patient.misfit(warp(table, each.deformation.field, shape), measured).value) for each in motions]


def _distrust(reasons: list[list[str]]) -> str:
    """Weights that fail the trial on a known shift have every frame doubted, and end here too."""
    shipped, adapted = (np.array(reasons) == "").mean(0)
    if adapted >= max(LEAST_TRUSTED, shipped - TRUST_SLACK):
        return ""
    ((reason, _),) = Counter(reason for _, reason in reasons if reason).most_common(1)
    return f"only {adapted:.0%} of the frames are trusted with them, since {reason}"


def _excerpts(shown: Sequence[Frame]) -> list[Sequence[Frame]]:
    """Runs of frames to repeat with each fault, from the last backwards."""
    apart = max(FRAMES_AN_EXCERPT, math.ceil(len(shown) / MOST_EXCERPTS))
    return [shown[end - FAULT_FRAMES : end] for end in range(len(shown), FAULT_FRAMES - 1, -apart)]


def _laxness(faults: Sequence[Fault], pair: Sequence[Registration], shown: Sequence[Frame], deadline: float) -> str:
    """A frame that is doubted as a whole has no say, since that doubt does not rest on the network's word."""
    alarms = defaultdict(list)
    for excerpt, fault in product(_excerpts(shown), faults):
        for frame in map(fault.spoil, excerpt):
            if time.monotonic() > deadline:
                return OUT_OF_TIME
            motions = [registration.step(*frame) for registration in pair]
            if all(motion.trusted for motion in motions):
                alarms[fault.name].append([fault.alarm(motion) for motion in motions])
    for name, raised in alarms.items():
        shipped, adapted = np.sum(raised, 0)
        if not np.all(adapted >= LEAST_ALARM * shipped):
            return f"they would make trust laxer on frames with {name}"
    return ""
