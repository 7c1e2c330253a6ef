"""Whole streams and files at once."""

from ksregnet_core.formats import wire
from ksregnet_core.formats.messages import Close
from pipelines.sinks.rows import read_rows


def read_messages(read):
    """Every message, up to and including `Close`."""
    while not isinstance(message := wire.read_message(read), Close):
        yield message
    yield message


def send_all(scanner, messages):
    """Send a scan to the tracker that joins, ending it with `Close` if it has none."""
    scanner.wait_for_tracker()
    message = None
    for message in messages:
        scanner.send(message)
    if not isinstance(message, Close):
        scanner.send(Close())


def read_track(path):
    """The rows of a track.csv, with each structure's name as it was given."""
    return list(read_rows(path, "structure", "target"))
