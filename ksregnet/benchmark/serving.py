"""`ksregnet serve` in a process of its own, to measure."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from ksregnet_core.errors import InputError


@contextmanager
def own_server(device: str) -> Iterator[tuple[str, int]]:
    """Its address on loopback, and its process id."""
    command = [sys.executable, "-m", "ksregnet", "serve", "--port", "0", "--device", device]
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
