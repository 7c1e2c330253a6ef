"""How many threads do the arithmetic, and what they do in between."""

import os

from threadpoolctl import threadpool_limits

from ksregnet_core.parallel import cores, limit_threads

MOST_BY_DEFAULT = 8


def sleep_when_idle() -> None:
    """Call it before torch is imported. OpenMP's threads otherwise spin, and on busy cores a frame takes seconds."""
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")  # some microseconds, which bridge one operation and the next


def use_threads(wanted: int | None) -> int:
    """Bound torch and the prior by `wanted` and by the cores that this process may use. Returns the count.

    The count is the calling thread's, so each scan of a server has its own.
    NumPy's BLAS gets one thread: its products are small, and its idle threads spin on the cores that torch needs.
    """
    import torch

    threads = min(wanted or MOST_BY_DEFAULT, cores())
    threadpool_limits(1, "blas")
    torch.get_num_threads()  # a thread's first use of torch takes on whichever count was set last, so let this be it
    torch.set_num_threads(threads)
    limit_threads(threads)
    return threads
