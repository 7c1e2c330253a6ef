"""Sharing out work that releases the GIL."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

_POOL = ThreadPoolExecutor(thread_name_prefix="part")  # its threads start when first needed


def cores() -> int:
    """How many this process may use, which on a shared machine is fewer than it has."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_parts(work: Callable[[int, int], None], count: int, threads: int) -> None:
    """Call `work(first, stop)` on consecutive parts of `range(count)`, all at once. This thread takes the first."""
    parts = max(1, min(threads, count))
    ends = [count * part // parts for part in range(parts + 1)]
    others = [_POOL.submit(work, ends[part], ends[part + 1]) for part in range(1, parts)]
    work(0, ends[1])
    for other in others:
        other.result()
