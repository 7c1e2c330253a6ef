"""TorchKbNufft, which is slow to import and not needed on the CPU's live path."""

import atexit
import time
from functools import cache
from types import ModuleType

FAREWELL_S = 0.05


@cache
def kb_library() -> ModuleType:
    """It forks onto torch's own threads, which hand over their result and only then take the GIL to let go of tensors.

    One that still waits for the GIL as Python ends aborts the process. They cannot be joined, so they get a moment.
    """
    import torchkbnufft

    atexit.register(time.sleep, FAREWELL_S)
    return torchkbnufft
