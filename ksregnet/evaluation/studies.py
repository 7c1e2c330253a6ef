"""The papers' studies, and the arms that each comes to for the methods that the user names."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ksregnet_core.errors import InputError, nearest
from ksregnet_core.files import sha256
from ksregnet_core.methods import LEARNED, METHODS

OWN_PROTOCOL = ("iterated",)  # learned methods whose training draws its own spoke counts and phase
LONGEST_LABEL = 60


class Study(NamedTuple):
    title: str
    axis: str  # what its levels are
    levels: tuple[int, ...]
    allowed: range = range(1, 4097)
    baseline: bool = False  # whether each level is also tested against the first


STUDIES = {
    "methods": Study("Methods", "Spokes", ()),
    "spokes": Study("Spokes in a frame", "Spokes", (5, 9, 13)),
    "undersampling": Study("Undersampling", "Undersampling factor", (1, 5, 10, 16, 20, 25, 30, 40, 50)),
    "transfer": Study("Trained on one spoke count, tested on another", "Spokes in the test", (5, 9, 13)),
    "prior": Study("A prior that lost spokes", "Prior's spokes lost (%)", (0, 20, 50, 80), range(100), True),
    "phase-maps": Study("Phase maps in training", "Phase maps", (1, 20, 40), baseline=True),
}


class Contender(NamedTuple):
    label: str
    method: str
    weights: Path | None = None


class Variant(NamedTuple):
    """What a study asks of a model's training. None leaves it to the method."""

    spokes: int | None = None
    phase_maps: int | None = None


class Arm(NamedTuple):
    """One method under one condition."""

    contender: Contender
    study: str = ""
    level: int | None = None
    variant: Variant | None = None  # None where the method runs as it was given

    @property
    def key(self) -> tuple[str, str, str, str]:
        """Its study, level, label and trained_spokes, as the CSV has them."""
        trained = self.variant.spokes if self.variant else None
        return self.study, "" if self.level is None else str(self.level), self.contender.label, str(trained or "")


# These two see no spokes, so they stand in every table
YARDSTICKS = UNTRACKED, FULL_FLOW = Arm(Contender("no tracking", "")), Arm(Contender("full-image flow", ""))


def parse_methods(given: Sequence[str]) -> list[Contender]:
    """From [LABEL:]METHOD[=WEIGHTS]. Without a label, weights go by their hash, as a file's name may be a patient's."""
    contenders = []
    for text in given:
        named = re.fullmatch(rf"(?:(.*?):)??\s*({'|'.join(METHODS)})\s*(?:=(.+))?", text)
        if not named:
            name = text.partition("=")[0].rpartition(":")[2]
            raise InputError(f"there is no method {name!r}{nearest(name, METHODS)}: choose from {', '.join(METHODS)}")
        label, method, weights = (named[1] or "").strip(), named[2], Path(named[3]).expanduser() if named[3] else None
        if weights and method not in LEARNED:
            raise InputError(f"the {method} method takes no weights")
        if weights and not weights.is_file():
            raise InputError(f"{weights}: no such file")
        if len(label) > LONGEST_LABEL or not label.isprintable():
            raise InputError(f"a label is one line of at most {LONGEST_LABEL} letters")
        contenders.append(Contender(label or method + (f" {sha256(weights)[:6]}" if weights else ""), method, weights))
    labels = Counter(each.label for each in (*contenders, UNTRACKED.contender, FULL_FLOW.contender))
    ((label, count),) = labels.most_common(1)
    if count > 1:
        raise InputError(f"two methods are both called {label!r}: tell them apart as LABEL:METHOD")
    return contenders


def parse_studies(given: Sequence[str], spokes: int) -> dict[str, tuple[int, ...]]:
    """The levels of each study, from NAME[=LEVEL,LEVEL...]."""
    studies = {}
    for text in given:
        name, _, typed = (part.strip() for part in text.partition("="))
        if name not in STUDIES:
            raise InputError(f"there is no study {name!r}{nearest(name, STUDIES)}: choose from {', '.join(STUDIES)}")
        allowed, levels = STUDIES[name].allowed, [level.strip() for level in typed.split(",") if typed]
        if name == "methods" and levels:
            raise InputError("the study of methods has no levels: give --spokes, or --study spokes=...")
        if not all(level.isdecimal() and int(level) in allowed for level in levels):
            raise InputError(f"the levels of {name} are whole numbers from {allowed[0]} to {allowed[-1]}, as in 5,13")
        studies[name] = tuple(sorted(set(map(int, levels)))) or STUDIES[name].levels or (spokes,)
    return studies


def arms_of(studies: dict[str, tuple[int, ...]], contenders: Sequence[Contender], folds: bool) -> list[Arm]:
    """The yardsticks come first. With `folds`, every learned method is trained."""
    varied = [method for method in LEARNED if method not in OWN_PROTOCOL]
    for study in sorted(studies.keys() & {"transfer", "phase-maps"}):
        if not any(each.method in varied for each in contenders):
            raise InputError(f"the {study} study needs a method whose training it can vary: {', '.join(varied)}")
    if folds and not any(each.method in LEARNED for each in contenders):
        raise InputError(f"--folds needs a learned method: {', '.join(LEARNED)}")
    arms = list(YARDSTICKS)
    for study, levels in studies.items():
        for each in contenders:
            if each.method in varied and (special := list(_varied(each, study, levels))):
                arms += special
            else:
                arms += [Arm(each, study, at, Variant() if folds and each.method in LEARNED else None) for at in levels]
    return arms


def _varied(contender: Contender, study: str, levels: tuple[int, ...]) -> Iterator[Arm]:
    if study == "transfer":
        yield from (Arm(contender, study, tested, Variant(spokes=trained)) for trained in levels for tested in levels)
    elif study == "phase-maps":
        yield from (Arm(contender, study, count, Variant(phase_maps=count)) for count in levels)
