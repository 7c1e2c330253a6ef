"""How many threads do the arithmetic, and what they do in between."""

import os

from ksregnet_core.parallel import cores, limit_threads

MOST_BY_DEFAULT = 8


def default_threads() -> int:
    """What `OMP_NUM_THREADS` says, or else up to `MOST_BY_DEFAULT`; never more than the cores allowed."""
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min((int(asked) if asked.isdecimal() else 0) or MOST_BY_DEFAULT, cores())


def bound_libraries() -> None:
    """Call it before NumPy and torch are imported, as each starts a thread for every core that it can see.

    What the user has set stands. OpenMP's count serves MKL, FINUFFT and torch too.
    """
    for name in ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS", "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS"):
        os.environ.setdefault(name, str(default_threads()))
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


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
    from threadpoolctl import threadpool_limits

    threads = min(wanted or default_threads(), cores())
    threadpool_limits(1, "blas")
    torch.get_num_threads()  # a thread's first use of torch takes on whichever count was set last, so let this be it
    torch.set_num_threads(threads)
    limit_threads(threads)
    return threads
