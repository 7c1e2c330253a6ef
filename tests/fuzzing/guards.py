"""A cap on memory and on time, for code that is given hostile input."""

import resource
import signal
from contextlib import contextmanager
from pathlib import Path

MIB = 2**20


class Hang(BaseException):
    """No `Exception`, so that no parser can take it for a damaged file."""


@contextmanager
def memory_cap(more_bytes):
    """The process may map so much more than it has now. Untouched memory counts too."""
    before = resource.getrlimit(resource.RLIMIT_AS)
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (mapped + more_bytes, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)


@contextmanager
def alarm(cpu_s, wall_s):
    """A busy machine does not run down the first clock. The second catches a wait that never ends."""

    def ring(*_):
        raise Hang

    clocks = {signal.ITIMER_PROF: (signal.SIGPROF, cpu_s), signal.ITIMER_REAL: (signal.SIGALRM, wall_s)}
    handlers = {number: signal.signal(number, ring) for number, _ in clocks.values()}
    try:
        for clock, (_, seconds) in clocks.items():
            signal.setitimer(clock, seconds)
        yield
    finally:
        for clock, (number, _) in clocks.items():
            signal.setitimer(clock, 0)
            signal.signal(number, handlers[number])


def ran_out_of_memory(error):
    """Also where a handler has put another error in its place."""
    return error is not None and (isinstance(error, MemoryError) or ran_out_of_memory(error.__context__))
