"""Sharing out work that releases the GIL."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

VOXELS_A_THREAD = 200_000  # with fewer, handing work to another thread costs more than it saves

_POOL = ThreadPoolExecutor(thread_name_prefix="part")  # its threads start when first needed
_limit: ContextVar[int | None] = ContextVar("limit", default=None)


def cores() -> int:
    """How many this process may use, which on a shared machine is fewer than it has."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(allowed, quota_cores() or allowed)


@cache
def quota_cores(root: Path = Path("/")) -> int | None:
    """The tightest CPU quota of this process's control groups, as a container sets it: it hides no core."""
    quotas = []
    for group in _control_groups(root):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):  # version 2, and version 1
            with suppress(OSError, ValueError):  # there is no such file, or it says "max"
                quota, period = map(int, " ".join((group / name).read_text() for name in names).split())
                quotas += [max(quota // period, 1)] if quota > 0 else []
    return min(quotas, default=None)


def _control_groups(root: Path) -> Iterator[Path]:
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                own = Path(name.lstrip("/"))
                yield from (root / "sys/fs/cgroup" / controllers / group for group in (own, *own.parents))


def limit_threads(count: int) -> None:
    """Bound `allowed_threads`, for the calling thread."""
    _limit.set(count)


def allowed_threads() -> int:
    return _limit.get() or cores()


def in_threads(work: Callable[[Item], Result], items: Iterable[Item], threads: int) -> Iterator[Result]:
    """`map`, on threads of its own, so that `work` may call `in_parts`."""
    if threads == 1:
        yield from map(work, items)
        return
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
