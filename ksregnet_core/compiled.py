"""What compiled CPU loops share, and the means to write a formula once for tensors and for a loop's single numbers."""

import inspect
import math
import os
import sys
import zlib
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar, cast

import numpy as np
import torch
from numba import njit
from numba.core import event
from numba.extending import overload, register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])
_ARITHMETIC: dict[str, Any] = {"fastmath": {"contract", "nsz", "reassoc", "arcp"}, "error_model": "numpy"}
_INLINED: Any = _ARITHMETIC | {"forceinline": True}


class _Notice(event.Listener):
    """Tells someone at a terminal why the first run is silent for so long."""

    given = False

    def on_start(self, _: object) -> None:
        if not _Notice.given and os.isatty(2):
            print("Compiling for this processor, which takes up to a minute. Later runs skip it.", file=sys.stderr)
        _Notice.given = True

    def on_end(self, _: object) -> None:
        pass


def loop(signature: str, *uses: ModuleType) -> Callable[[Function], Function]:
    """Compile a function as it is defined, once for all runs. `uses` are the other modules whose code it calls."""
    sources = [__file__, *map(inspect.getfile, uses)]
    stamp = zlib.crc32(b"".join(Path(source).read_bytes() for source in sources))

    def compiled(function: Function) -> Function:
        function.__qualname__ += f"_{stamp:x}"  # Numba's cache notices changes to the function's own file only
        with event.install_listener("numba:compile", _Notice()):
            return cast(Function, njit(signature, cache=True, nogil=True, **_ARITHMETIC)(function))

    return compiled


def formula(function: Function) -> Function:
    """Loops may call it too. It takes arithmetic, `single`, and torch's clamp, sqrt, rsqrt, log and sigmoid."""
    return register_jitable(**_INLINED)(function)


def single(number: float) -> float:
    """A constant in a formula. In a loop, a bare one would turn all the arithmetic to double precision."""
    return number


def _in_loops(function: Callable[..., Any], instead: Callable[..., Any]) -> None:
    overload(function, jit_options=_INLINED, strict=False)(lambda *_: instead)


def _sigmoid(x: Any) -> Any:
    """To 1e-6, by a series and five squarings, since a call to `exp` would stop the loop from being vectorised."""
    t, one = min(max(x, single(-16)), single(16)) * single(-1 / 32), single(1)
    power = one + t * (one + t * (single(1 / 2) + t * (single(1 / 6) + t * (single(1 / 24) + t * single(1 / 120)))))
    for _ in range(5):
        power *= power
    return one / (one + power)


_in_loops(single, lambda number: np.float32(number))
_in_loops(torch.clamp, lambda x, low, high: min(max(x, single(low)), single(high)))
_in_loops(torch.sqrt, lambda x: math.sqrt(x))
_in_loops(torch.rsqrt, lambda x: single(1) / math.sqrt(x))
_in_loops(torch.log, lambda x: math.log(x))
_in_loops(torch.sigmoid, _sigmoid)
