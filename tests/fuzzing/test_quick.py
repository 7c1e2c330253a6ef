"""The first cases of each target. `make fuzz` goes on from there for ten minutes each."""

import os
import warnings

import pytest

from ksregnet_core.errors import InputError
from pipelines.collector import paused
from tests.fuzzing import campaign
from tests.fuzzing.campaign import FOUND, READ, REFUSED, TARGETS, fuzz, judged


@pytest.mark.parametrize("target", TARGETS)
def test_nothing_is_found(target):
    tally = fuzz(target, 1, range(300))
    assert not tally.findings, "\n".join(tally.findings.values())
    assert min(tally.outcomes[READ], tally.outcomes[REFUSED]) > 20  # or the cases would not be reaching far


def spin():
    while True:
        os.getpid()


def hide_hunger():
    try:
        bytearray(2 * campaign.MEMORY_BYTES)
    except MemoryError:
        raise InputError("damaged") from None


def ramble():
    raise InputError("two\nlines")


@pytest.mark.parametrize("fault", [spin, hide_hunger, ramble, lambda: {}[0], lambda: warnings.warn("hm", stacklevel=1)])
def test_each_kind_of_fault_is_a_finding(fault, monkeypatch):
    if fault is spin:
        monkeypatch.setattr(campaign, "CPU_S", 0.05)
    with paused():  # or a collection's callbacks could take the alarm
        assert judged(fault)[0] == FOUND
