"""Structures' names, as people type them. A message gives each in backticks, by which a server's log leaves it out."""

import re
import unicodedata
from collections.abc import Collection, Iterable


def plain(name: str) -> str:
    """What is left of a name however it was typed: in any case, with any spaces, its accents composed or not."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def meant(name: str, names: Collection[str]) -> str | None:
    """The one of `names` that was typed as `name`. There is no nearest: PTV is a letter from GTV."""
    alike = [name] if name in names else [each for each in names if plain(each) == plain(name)]
    return alike[0] if len(alike) == 1 else None


def listed(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def without_names(words: str) -> str:
    return re.sub(r"`[^`]*`", "`...`", words)
