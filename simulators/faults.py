"""Faults between the coils and the receiver, on the timed messages of any source."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from ksregnet_core.formats.header import parse_header
from ksregnet_core.formats.messages import Acquisition, Close, Header
from ksregnet_core.stream.readouts import is_imaging
from simulators.messages import Timed
from simulators.settings import FaultSettings

SPIKE_HEIGHT = 5  # times the spoke's largest sample


def with_faults(messages: Iterable[Timed], faults: FaultSettings, lead_in_s: float = 0) -> Iterator[Timed]:
    """The messages as they would arrive. Times in `faults` count from `lead_in_s`. A cut scan has no `Close`."""
    if faults.drop or faults.repeat or faults.late or faults.spike:
        messages = _spoilt(messages, faults, lead_in_s + faults.faults_from)
    for due_s, message in messages:
        if faults.cut_at is not None and due_s >= lead_in_s + faults.cut_at:
            return
        if faults.pause_at is not None and due_s >= lead_in_s + faults.pause_at:
            due_s = max(due_s, lead_in_s + faults.pause_at + faults.pause_seconds)
        yield due_s, message


def _spoilt(messages: Iterable[Timed], faults: FaultSettings, start_s: float) -> Iterator[Timed]:
    chance, places = np.random.default_rng(faults.fault_seed).spawn(2)
    shares = np.array([faults.drop, faults.repeat, faults.late, faults.spike])
    delayed: deque[Timed] = deque()
    encoding = 0
    for due_s, message in messages:
        if isinstance(message, Header):
            encoding = parse_header(message.xml).encoding
        while delayed and (delayed[0][0] <= due_s or isinstance(message, Close)):
            yield due_s, delayed.popleft()[1]
        if due_s < start_s or not (isinstance(message, Acquisition) and is_imaging(message.head, encoding)):
            yield due_s, message
            continue
        drop, repeat, late, spike = (chance.random(len(shares)) < shares).tolist()
        copies = [_spiked(message, places) if spike else message] * (0 if drop else 1 + repeat)
        if late:
            delayed.extend((due_s + faults.late_ms / 1000, copy) for copy in copies)
        else:
            yield from ((due_s, copy) for copy in copies)


def _spiked(readout: Acquisition, rng: np.random.Generator) -> Acquisition:
    """A spark: one sample, in every coil at once."""
    data = readout.data.copy()
    data[:, rng.integers(data.shape[1])] += SPIKE_HEIGHT * abs(data).max() * np.exp(2j * np.pi * rng.random(len(data)))
    return replace(readout, data=data)
