"""What a contour file lists. Only the structures that are chosen get drawn."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ksregnet_core import limits
from ksregnet_core.errors import InputError
from ksregnet_core.names import as_one_line
from ksregnet_core.planning.structures import Structure


@dataclass(frozen=True)
class Entry:
    name: str
    number: int  # in the file
    draw: Callable[[str], Structure]  # takes the name to use in errors
    unusable: str = ""  # why it is no region: "is empty", say


def check_numbers(numbers: list[int], source: Path | str) -> None:
    """Of the structures that a file lists, which are all that ties a name to its drawing."""
    limits.LISTED.check(len(numbers), source)
    if len(set(numbers)) < len(numbers):
        raise InputError(f"{source} gives two structures the same number, so it is not known which is which")


def by_name(entries: list[Entry]) -> dict[str, Entry]:
    """Structures that share a name, or have none, are told apart by their numbers."""
    names = [as_one_line(entry.name) for entry in entries]
    counts = Counter(names)
    named: dict[str, Entry] = {}
    for entry, own in zip(entries, names, strict=True):
        name = own
        while not name or name in named or (counts[name] > 1) or (name != own and name in counts):
            name = f"{name or 'structure'}_{entry.number}"
        named[name] = entry
    return named
