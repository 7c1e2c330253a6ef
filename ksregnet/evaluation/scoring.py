"""One case, streamed through a `Tracker` and measured frame by frame."""

import time
from pathlib import Path

from ksregnet.evaluation.acquisition import Acquisition, Sampling
from ksregnet.evaluation.cases import Case
from ksregnet.evaluation.measures import Found, Judge
from ksregnet.evaluation.options import Options
from ksregnet_core.tracker import Tracker

TARGET = "target"
Scores = dict[int, dict[str, float]]  # by frame, then by measure


class Scorer:
    """Where studies overlap, a case is tracked only once."""

    def __init__(self, case: Case, options: Options, device: str) -> None:
        self._case, self._device = case, device
        self._acquisition, self._judge = Acquisition(case, options), Judge(case)
        self._done: dict[tuple[str, Path | None, Sampling], Scores] = {}

    def untracked(self) -> Scores:
        still = self._judge.still()
        return {frame: self._judge.measure(frame, still) for frame in self._case.frames}

    def full_flow(self) -> Scores:
        judge, scored = self._judge, self._case.truths
        return {at: judge.measure(at, judge.full_flow(at)) if at in scored else {} for at in self._case.frames}

    def tracked(self, method: str, weights: Path | None, sampling: Sampling) -> Scores:
        """Untrusted frames are scored like the rest."""
        if (key := (method, weights, sampling)) not in self._done:
            tracker = self.tracker(method, weights, sampling.prior_lost)
            self._done[key] = {frame: self._step(tracker, frame, sampling.spokes) for frame in self._case.frames}
        return self._done[key]

    def tracker(self, method: str, weights: Path | None, prior_lost: float = 0) -> Tracker:
        mask, scan = self._case.first.mask, self._acquisition
        structures = {} if mask is None else {TARGET: mask}
        prior, spacing_mm = scan.prior(prior_lost), self._case.spacing_mm
        return Tracker(prior, spacing_mm, structures, scan.coil_maps, method, self._device, weights)

    def _step(self, tracker: Tracker, frame: int, spokes: int) -> dict[str, float]:
        kspace, trajectory = self._acquisition.frame(frame, spokes)
        began, began_cpu = time.perf_counter(), time.process_time()
        result = tracker.step(kspace, trajectory)
        spent = {"time_ms": 1e3 * (time.perf_counter() - began), "cpu_ms": 1e3 * (time.process_time() - began_cpu)}
        found = Found(result.field_mm, result.masks.get(TARGET), result.centres_mm.get(TARGET))
        return self._judge.measure(frame, found) | spent | {"untrusted_percent": 0 if result.trusted else 100}
