"""The one error that means "your input", not "our bug", and the means to word it."""

from collections.abc import Iterable
from difflib import get_close_matches

LONGEST_QUOTE = 60  # characters of what was typed


class InputError(ValueError):
    """A file, stream, array or setting cannot be used. The message is one line that names the cause."""


class ScanError(InputError):
    """A scan is readable, but cannot be tracked as it is."""


def printable(words: str) -> str:
    """Another program's words as one line, with nothing in it that a terminal would act on."""
    return "".join(letter if letter.isprintable() else " " for letter in words)


def nearest(name: str, valid: Iterable[str]) -> str:
    """The end of a complaint about a misspelt name."""
    matches = get_close_matches(name[:LONGEST_QUOTE].lower(), list(valid), 1, 0)
    return "".join(f"; the nearest is {match!r}" for match in matches)


def quoted(typed: object) -> str:
    """What was typed, for an error."""
    return repr(f"{typed[:LONGEST_QUOTE]}..." if isinstance(typed, str) and len(typed) > LONGEST_QUOTE else typed)
