"""Play timed messages as a scanner does: to a tracker over ZeroMQ, or into a file."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from itertools import islice

from ksregnet_core.formats.messages import Acquisition, Message
from ksregnet_core.formats.zeromq import ScannerEnd
from simulators.messages import Timed
from simulators.scan import LARGEST_BLOCK

BATCH, AHEAD = 16, 2 * LARGEST_BLOCK  # messages made at once, and kept ready


@dataclass(frozen=True)
class Played:
    readouts: int
    seconds: float
    most_late_s: float  # behind the scanner's pace, because this machine or the receiver was too slow; 0 if flat out


def publish(messages: Iterable[Timed], scanner: ScannerEnd, paced: bool = True) -> Played:
    """Wait for a tracker to join `scanner`, and play the scan to it."""
    scanner.wait_for_tracker()
    return play(messages, scanner.send, paced)


def play(messages: Iterable[Timed], send: Callable[[Message], None], paced: bool = True) -> Played:
    """Hand each message to `send`, when it is due or else flat out. None is ever skipped."""
    readouts, most_late_s, start = 0, 0.0, time.monotonic()
    for due_s, message in _made_ahead(iter(messages)) if paced else messages:
        if due_s <= 0:  # the clock starts with the first spoke
            start = time.monotonic()
        if paced:
            time.sleep(max(start + due_s - time.monotonic(), 0))
            most_late_s = max(most_late_s, time.monotonic() - start - due_s)
        send(message)
        readouts += isinstance(message, Acquisition)
    return Played(readouts, time.monotonic() - start, most_late_s)


def _made_ahead(messages: Iterator[Timed]) -> Iterator[Timed]:
    """The same messages, made in another thread: they come in bursts, which would otherwise hold some back."""

    def batch() -> list[Timed]:
        return list(islice(messages, BATCH))

    maker = ThreadPoolExecutor(1)
    try:
        coming = deque(maker.submit(batch) for _ in range(AHEAD // BATCH))
        wait(coming)
        while ready := coming.popleft().result():
            coming.append(maker.submit(batch))
            yield from ready
    finally:
        maker.shutdown(cancel_futures=True)
