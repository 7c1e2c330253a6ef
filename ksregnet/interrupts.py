"""Make sure that Ctrl-C is heard."""

import _thread
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

RETRY_S = 0.01


@contextmanager
def insistent_ctrl_c() -> Iterator[None]:
    """Raise a lost `KeyboardInterrupt` again.

    One that comes during an HDF5 call surfaces in a weak reference's callback, where Python only prints it.
    """
    usual = sys.unraisablehook

    def retry(lost: "sys.UnraisableHookArgs") -> None:
        if issubclass(lost.exc_type, KeyboardInterrupt):
            threading.Timer(RETRY_S, _thread.interrupt_main).start()
        else:
            usual(lost)

    sys.unraisablehook = retry
    try:
        yield
    finally:
        sys.unraisablehook = usual
