"""Runs numbered cases at one parser. A case follows from its target, seed and number alone.

A target is a module whose `case(rng, folder)` makes one input, and returns a function that has the product read it.
"""

import random
import tempfile
import time
import traceback
import warnings
from collections import Counter
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path

from ksregnet_core.errors import InputError
from tests.fuzzing.guards import MIB, Hang, alarm, memory_cap, ran_out_of_memory

TARGETS = ("wire", "pipeline", "header", "contours")
MEMORY_BYTES, CPU_S, WALL_S = 1024 * MIB, 10, 300  # for one case
READ, REFUSED, FOUND = "read", "refused", "findings"


@dataclass
class Tally:
    outcomes: Counter = field(default_factory=Counter)
    findings: dict = field(default_factory=dict)  # by the kind of error and its place: the first case, and its trace


def fuzz(target, seed, numbers, seconds=float("inf")):
    tally, case = Tally(), import_module(f"tests.fuzzing.{target}").case
    deadline = time.monotonic() + seconds
    with tempfile.TemporaryDirectory() as folder:
        for number in numbers:
            outcome, error = judged(case(random.Random(f"{target} {seed} {number}"), Path(folder)))
            tally.outcomes[outcome] += 1
            if error:
                place = traceback.extract_tb(error.__traceback__)[-1]
                trace = f"{target}, --seed {seed} --case {number}\n{''.join(traceback.format_exception(error))}"
                tally.findings.setdefault((type(error), place.filename, place.lineno), trace)
            if time.monotonic() >= deadline:
                break
    return tally


def judged(read):
    """Anything but a result or a one-line `InputError` is a finding: so are a warning, a hang and runaway memory."""
    try:
        with warnings.catch_warnings(), memory_cap(MEMORY_BYTES), alarm(CPU_S, WALL_S):
            warnings.simplefilter("error")
            read()
    except InputError as error:
        if ran_out_of_memory(error):
            return FOUND, error.__context__
        return (REFUSED, None) if len(str(error).splitlines()) == 1 else (FOUND, error)
    except (Exception, Hang) as error:
        return FOUND, error
    return READ, None
