"""What a contour file lists. Only the structures that are chosen get drawn."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from ksregnet_core.planning.structures import Structure


@dataclass(frozen=True)
class Entry:
    name: str
    number: int  # in the file
    draw: Callable[[str], Structure]  # takes the name to use in errors
    unusable: str = ""  # why it is no region: "is empty", say


def by_name(entries: list[Entry]) -> dict[str, Entry]:
    """Structures that share a name, or have none, are told apart by their numbers."""
    counts = Counter(entry.name for entry in entries)
    named: dict[str, Entry] = {}
    for entry in entries:
        name = entry.name
        while not name or name in named or (counts[name] > 1) or (name != entry.name and name in counts):
            name = f"{name or 'structure'}_{entry.number}"
        named[name] = entry
    return named
