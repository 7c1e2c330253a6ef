"""An evaluation from end to end: read the cases, train what is missing, score every arm, and sum up."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path

import numpy as np

from ksregnet.evaluation import folder as files
from ksregnet.evaluation.acquisition import Sampling, nyquist_spokes
from ksregnet.evaluation.cases import Case, cases_of, digest, read_labelled
from ksregnet.evaluation.models import Follow, Models
from ksregnet.evaluation.options import Options, Schooling
from ksregnet.evaluation.page import render
from ksregnet.evaluation.scoring import Scorer
from ksregnet.evaluation.statistics import SUMMARY_COLUMNS, TEST_COLUMNS, Comparison, comparisons
from ksregnet.evaluation.studies import UNTRACKED, YARDSTICKS, Arm, Contender, arms_of, parse_methods, parse_studies
from ksregnet.training.cines import read_cines
from ksregnet_core import weights
from ksregnet_core.devices import choose_device
from ksregnet_core.errors import InputError
from ksregnet_core.files import sha256

SMALLEST_SIDE = 32  # pixels, for the reference flow's pyramid


@dataclass(frozen=True)
class Request:
    """As typed. docs/evaluation.md has the forms of `methods` and `studies`."""

    data: Sequence[str]
    out: Path
    methods: Sequence[str]
    studies: Sequence[str]
    labels: Path | None
    train: Sequence[str]
    models: Path | None
    add: bool
    overwrite: bool
    device: str


class Evaluation:
    """All that can be refused is refused as this is made, before anything is written."""

    def __init__(self, request: Request, options: Options, schooling: Schooling) -> None:
        self._request, self._options = request, options
        choose_device(request.device)
        contenders, studies = parse_methods(request.methods), parse_studies(request.studies, options.spokes)
        self._arms = arms_of(studies, contenders, bool(options.folds))
        trains = any(arm.variant is not None for arm in self._arms)
        if request.train and not trains:
            raise InputError("--train is for --folds and the studies transfer and phase-maps: nothing here is trained")
        labelled = read_labelled(request.data, request.labels, options)
        self.cases = cases_of(labelled, options)
        extra = read_cines(request.train, options.form == "volumes")
        self.models = Models(request.models or request.out / "models", labelled, extra, options, schooling)
        self.models.check(self._arms)
        self._record = {
            "format": files.FORMAT,
            "version": version("ksregnet"),
            "settings": asdict(options) | {"data_sha256": digest(_contents(self.cases))},
            "training": self.models.description() if trains else {},
            "methods": {each.label: _described(each) for each in contenders},
        }
        files.joined(request.out, self._record, request.add, request.overwrite)
        self._try_methods()

    def run(self, follow: Follow, watch: Callable[[list[Case]], Iterator[Case]]) -> list[Comparison]:
        """`follow` runs each training, and `watch` passes on the cases that are left to score."""
        out, overwrite = self._request.out, self._request.overwrite
        with files.held(out):
            record = files.joined(out, self._record, self._request.add, overwrite)
            lengths: dict[tuple[str, ...], int] = {case.key: len(case.frames) for case in self.cases}
            with files.frames_file(out, record, lengths, overwrite) as (table, done):
                left = {case: [arm for arm in self._arms if arm.key + case.key not in done] for case in self.cases}
                for case, arms in left.items():
                    for arm in arms:
                        self.models.train(arm, case, self._request.device, follow)
                for case in watch([case for case, arms in left.items() if arms]):
                    scorer = Scorer(case, self._options, self._request.device)
                    for arm in left[case]:
                        table.add(self._rows(scorer, arm, case))
            return _conclude(out, record)

    def _rows(self, scorer: Scorer, arm: Arm, case: Case) -> list[files.Row]:
        shared: dict[str, object] = dict(zip((*files.ARM, *files.CASE), arm.key + case.key, strict=True))
        shared |= {"data": case.data, "method": arm.contender.method}
        shared |= {"subject": case.subject, "fold": self.models.fold(case)}
        if arm in YARDSTICKS:
            scores = scorer.untracked() if arm == UNTRACKED else scorer.full_flow()
        else:
            sampling = sampling_of(arm, case.images.shape[1:], self._options.spokes)
            scores = scorer.tracked(arm.contender.method, self.models.weights(arm, case), sampling)
            shared["spokes"] = sampling.spokes
        return [shared | {"frame": frame} | values for frame, values in scores.items()]

    def _try_methods(self) -> None:
        """A method that lacks weights or a package says so now, and not hours later."""
        if any(min(case.images.shape[2:]) < SMALLEST_SIDE for case in self.cases):
            raise InputError(f"images must be at least {SMALLEST_SIDE} pixels across")
        ready = dict.fromkeys(arm.contender for arm in self._arms if arm.study and arm.variant is None)
        for volumes, case in sorted({case.images.shape[1] > 1: case for case in self.cases}.items()):
            scorer = Scorer(case, self._options, self._request.device)
            for _, method, given in ready:
                try:
                    scorer.tracker(method, given)
                except InputError as error:
                    raise InputError(f"{error}{'. Or score 2D slices, with --as slices' * volumes}") from None


def sampling_of(arm: Arm, shape: tuple[int, ...], spokes: int) -> Sampling:
    """What the arm's level means for a (z, y, x) image. `spokes` holds where the study does not vary them."""
    assert arm.level is not None
    if arm.study == "undersampling":
        return Sampling(max(1, round(nyquist_spokes(shape) / arm.level)))
    if arm.study == "prior":
        return Sampling(spokes, arm.level / 100)
    return Sampling(spokes if arm.study == "phase-maps" else arm.level)


def _conclude(out: Path, record: files.Record) -> list[Comparison]:
    """Of everything in the folder. The report comes last, as the sign that all is done."""
    found = comparisons(files.read_frames(out))
    with closing(files.Table(out / files.SUMMARY, SUMMARY_COLUMNS, [row for c in found for row in c.summary_rows()])):
        files.Table(out / files.TESTS, TEST_COLUMNS, [row for each in found for row in each.test_rows()]).close()
    files.write_text(out / files.REPORT, render(found, record))
    return found


def _described(contender: Contender) -> dict[str, str | None]:
    file = contender.weights or weights.shipped(contender.method)
    return {"method": contender.method, "weights_sha256": sha256(file) if file.exists() else None}


def _contents(cases: Sequence[Case]) -> Iterator[np.ndarray]:
    for case in cases:
        yield from (case.images, np.array([case.subject, *case.spacing_mm, *case.truths]))
        for truth in (case.first, *case.truths.values()):
            yield from (part for part in (truth.mask, truth.centre_mm) if part is not None)
