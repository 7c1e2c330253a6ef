"""python -m tests.fuzzing [TARGET ...] [--seconds 600] [--seed 1] [--case N]. Any finding gives exit status 1."""

import argparse
import itertools
import logging
import sys
import time

from tests.fuzzing.campaign import FOUND, READ, REFUSED, TARGETS, fuzz

parser = argparse.ArgumentParser(prog="python -m tests.fuzzing", description="Fuzz the parsers.")
parser.add_argument("targets", nargs="*", default=TARGETS, help=f"any of {', '.join(TARGETS)}; by default all")
parser.add_argument("--seconds", type=float, default=600, help="for each target, by the clock")
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--case", type=int, help="run this one case again")
options = parser.parse_args()

logging.disable(logging.WARNING)
failed = False
for target in options.targets:
    wall_s, cpu_s = time.monotonic(), time.process_time()
    numbers = itertools.count() if options.case is None else [options.case]
    tally = fuzz(target, options.seed, numbers, options.seconds)
    counts = ", ".join(f"{tally.outcomes[outcome]:,} {outcome}" for outcome in (READ, REFUSED, FOUND))
    spent = f"{time.monotonic() - wall_s:.0f} s, {time.process_time() - cpu_s:.0f} s of CPU"
    print(*tally.findings.values(), f"{target}: {tally.outcomes.total():,} cases in {spent}: {counts}", sep="\n")
    failed |= bool(tally.findings)
sys.exit(failed)
