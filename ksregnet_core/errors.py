"""The one error that means "your input", not "our bug"."""


class InputError(ValueError):
    """A file, stream, array or setting cannot be used. The message is one line that names the cause."""
