"""Arrays in, arrays out: the numerics of tracking. `Tracker` is the way in."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ksregnet_core.tracker import Tracker

__all__ = ["Tracker"]


def __getattr__(name: str) -> Any:
    """Import the tracker, and with it torch, only when it is asked for."""
    if name == "Tracker":
        from ksregnet_core.tracker import Tracker

        return Tracker
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
