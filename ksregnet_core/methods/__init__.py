"""The ways to find a deformation from spokes. This module does not import torch."""

from collections.abc import Callable, Mapping
from functools import partial
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, NamedTuple

from ksregnet_core.errors import InputError

if TYPE_CHECKING:
    from ksregnet_core.methods.interface import Method


class Entry(NamedTuple):
    maker: str  # "module:name" under this package, imported when it is first used
    options: Mapping[str, Any]  # the maker's keywords
    learned: bool  # whether it has weights, which `ksregnet train` makes

    @property
    def family(self) -> str:
        """The folder that holds its maker."""
        return self.maker.partition(".")[0]


_PAPER, _ELASTIX, _TERPSTRA = "paper.method:Paper", "elastix.method:elastix", "terpstra.method:terpstra"
TABLE = {
    "iterated": Entry("iterated.method:Iterated", {}, True),
    "paper": Entry(_PAPER, {}, True),
    "paper-nup": Entry(_PAPER, {"name": "paper-nup"}, True),
    "regnet": Entry(_PAPER, {"name": "regnet"}, True),
    "regnet-prior": Entry(_PAPER, {"name": "regnet-prior"}, True),
    "elastix": Entry(_ELASTIX, {"full_prior": False}, False),
    "elastix-full-prior": Entry(_ELASTIX, {"full_prior": True}, False),
    "flow": Entry(_TERPSTRA, {"name": "flow"}, False),
    "spynet": Entry(_TERPSTRA, {"name": "spynet"}, True),
    "dautomap-flow": Entry(_TERPSTRA, {"name": "dautomap-flow"}, True),
    "dautomap-spynet": Entry(_TERPSTRA, {"name": "dautomap-spynet"}, True),
}
METHODS = tuple(TABLE)
LEARNED = tuple(name for name, entry in TABLE.items() if entry.learned)


def maker(method: str) -> "Callable[..., Method]":
    """What makes a method from (prior, spacing_mm, coil_maps, weights_file)."""
    if method not in TABLE:
        raise InputError(f"there is no method {method!r}: choose from {', '.join(METHODS)}")
    return partial(resolve_name(f"{__name__}.{TABLE[method].maker}"), **TABLE[method].options)
