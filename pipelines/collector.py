"""Python's garbage collector stops every thread while it walks through all objects, most of which are torch's."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache


@cache
def hide_libraries(which: str = "numerics") -> None:
    """Once those are loaded, and only once: what exists now is never walked through again, nor collected."""
    gc.freeze()


@contextmanager
def paused() -> Iterator[None]:
    """No collection interrupts the block."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def loading_libraries() -> Iterator[None]:
    with paused():
        yield
        hide_libraries()
