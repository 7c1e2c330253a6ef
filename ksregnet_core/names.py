"""Structures' names, as people type them. A message gives each in backticks, by which a server's log leaves it out."""

import re
import unicodedata
from collections.abc import Collection, Iterable

NO_TEXT = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]")


def as_one_line(name: str) -> str:
    """With a space for each character that XML cannot hold, or that would end a line or act on a terminal."""
    return NO_TEXT.sub(" ", name).strip()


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
