"""What is measured runs in a process of its own, as in use: a tracker, a command or a server."""

import multiprocessing
import resource
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from ksregnet_core.errors import InputError
from pipelines.threads import sleep_when_idle

KSREGNET = (sys.executable, "-m", "ksregnet")


@contextmanager
def own_server(device: str) -> Iterator[tuple[str, int]]:
    """`ksregnet serve`: its address on loopback, and its process id."""
    command = [*KSREGNET, "serve", "--port", "0", "--device", device]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        try:
            line = ""
            for line in process.stdout or ():
                if line.startswith("Listening"):
                    yield line.split()[-1], process.pid
                    return
            raise InputError(f"the server did not start: {line}")
        finally:
            process.terminate()


def own_process() -> ProcessPoolExecutor:
    """One process does all that is submitted."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), sleep_when_idle)


def peak_mb() -> float:
    """Linux carries `ru_maxrss` over from the parent process, so there the kernel's own mark is read."""
    if sys.platform == "linux":
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def resident_mb(pid: int) -> float:
    return int(subprocess.run(["ps", "-o", "rss=", "-p", str(pid)], capture_output=True, check=True).stdout) / 1024
