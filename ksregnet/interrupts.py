"""Make sure that Ctrl-C is heard, and that SIGTERM is heard like it."""

import _thread
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

RETRY_S = 0.01


class Terminated(KeyboardInterrupt):
    """SIGTERM has come."""


def _terminate(*_: object) -> None:
    signal.signal(signal.SIGTERM, lambda *_: None)  # `timeout` sends two, and the second must not cut the closing short
    raise Terminated


@contextmanager
def insistent_ctrl_c() -> Iterator[None]:
    """Turn SIGTERM into a `KeyboardInterrupt`, and raise a lost one again.

    One that comes during an HDF5 call surfaces in a weak reference's callback, where Python only prints it.
    """
    usual = sys.unraisablehook

    def retry(lost: "sys.UnraisableHookArgs") -> None:
        if issubclass(lost.exc_type, Terminated):
            signal.signal(signal.SIGTERM, _terminate)
            threading.Timer(RETRY_S, _thread.interrupt_main, [signal.SIGTERM]).start()
        elif issubclass(lost.exc_type, KeyboardInterrupt):
            threading.Timer(RETRY_S, _thread.interrupt_main).start()
        else:
            usual(lost)

    sys.unraisablehook, handler = retry, signal.signal(signal.SIGTERM, _terminate)
    try:
        yield
    finally:
        sys.unraisablehook = usual
        signal.signal(signal.SIGTERM, handler)
