"""Sharing out work that releases the GIL."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

VOXELS_A_THREAD = 200_000  # with fewer, handing work to another thread costs more than it saves

_POOL = ThreadPoolExecutor(thread_name_prefix="part")  # its threads start when first needed
_limit: ContextVar[int | None] = ContextVar("limit", default=None)


def cores() -> int:
    """How many this process may use, which on a shared machine is fewer than it has."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def limit_threads(count: int) -> None:
    """Bound `allowed_threads`, for the calling thread."""
    _limit.set(count)


def allowed_threads() -> int:
    return _limit.get() or cores()


def in_threads(work: Callable[[Item], Result], items: Iterable[Item], threads: int) -> Iterator[Result]:
    """`map`, on threads of its own, so that `work` may call `in_parts`."""
    with ThreadPoolExecutor(threads) as pool:
        yield from pool.map(work, items)


def in_parts(work: Callable[[int, int], None], count: int, threads: int) -> None:
    """Call `work(first, stop)` on consecutive parts of `range(count)`, all at once. This thread takes the first."""
    parts = max(1, min(threads, count))
    ends = [count * part // parts for part in range(parts + 1)]
    others = [_POOL.submit(work, ends[part], ends[part + 1]) for part in range(1, parts)]
    work(0, ends[1])
    for other in others:
        other.result()


def lock_and_condition() -> "tuple[threading.RLock, threading.Condition]":
    """Enter the lock, not the condition: Ctrl-C can land inside a condition's own `__enter__`, and leave it held."""
    lock = threading.RLock()
    return lock, threading.Condition(lock)
