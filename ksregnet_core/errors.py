"""The one error that means "your input", not "our bug"."""


class InputError(ValueError):
    """A file, stream, array or setting cannot be used. The message is one line that names the cause."""


class ScanError(InputError):
    """A scan is readable, but cannot be tracked as it is."""


def printable(words: str) -> str:
    """Another program's words as one line, with nothing in it that a terminal would act on."""
    return "".join(letter if letter.isprintable() else " " for letter in words)
