"""What a gadget is."""

from collections.abc import Iterator
from typing import Any, ClassVar

from ksregnet_core.settings import Settings


class Gadget:
    """One stage of a chain, for one scan. It knows its input and its output, and nothing of its neighbours.

    It is made before the scan starts, so slow preparations belong in `__init__`.
    """

    name: ClassVar[str]  # as the XML gives it
    settings_type: ClassVar[type[Settings]] = Settings  # declares its properties
    follows: ClassVar[str] = ""  # a gadget that must come somewhere before it

    def __init__(self, settings: Any) -> None:
        self.settings = settings

    def process(self, message: object) -> Iterator[object]:
        """Take one message, from `Header` to `Close`, and yield any number. Pass on those that are not for you."""
        raise NotImplementedError

    def facts(self) -> dict[str, Any]:
        """JSON values for the run's record. The progress display asks from another thread."""
        return {}
