"""How many threads do the arithmetic."""

import os

MOST_BY_DEFAULT = 8


def use_threads(wanted: int | None) -> int:
    """Bound torch by `wanted` and by the cores that this process may use. Returns the count.

    NumPy's BLAS gets one thread: its products are small, and its idle threads spin on the cores that torch needs.
    """
    import torch
    from threadpoolctl import threadpool_limits

    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    threads = min(wanted or MOST_BY_DEFAULT, cores)
    threadpool_limits(1, "blas")
    torch.set_num_threads(threads)
    return threads
