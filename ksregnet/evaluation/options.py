"""What can be chosen about an evaluation, besides its data, methods and studies."""

from dataclasses import dataclass
from typing import Literal

Form = Literal["slices", "volumes"]


@dataclass(frozen=True)
class Options:
    """Each of these changes the scores, so one folder holds the results of one set of them."""

    spokes: int = 13
    coils: int = 1
    snr: float = 30.0
    readout_oversampling: float = 1.0
    seed: int = 0
    form: Form | None = None  # by default pairs and the phantom are single slices, and cines are whole
    structure: str | None = None  # which one of a label file's
    phantoms: int = 10
    every: int = 1  # of the cases
    frames: int | None = None  # the most that are scored in a case
    folds: int | None = None


@dataclass(frozen=True)
class Schooling:
    """How long and on what batches a model is trained, where a study or a fold needs one."""

    steps: int = 2000
    batch: int | None = None
    window: int | None = None
    demodulate: bool = False
    abdomens: int = 96
