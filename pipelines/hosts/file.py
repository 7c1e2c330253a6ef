"""An MRD file as the source. It is read no faster than it is tracked, so no frame is ever late."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from ksregnet_core.formats.mrd_file import count_readouts, read_header, read_scan
from ksregnet_core.stream.spokes import Spokes
from pipelines.chain import Chain, Sink, flow


class FileHost:
    def __init__(self, path: Path | str, group: str | None = None) -> None:
        self._path, self._group = path, group
        self.readouts: int | None = count_readouts(path, group)

    def __enter__(self) -> "FileHost":
        return self

    def __exit__(self, *_: object) -> None:
        """The file is open only while it is read."""

    def header(self) -> object:
        return read_header(self._path, self._group)

    def feed(self, chain: Chain, sink: Sink) -> None:
        feed_offline(read_scan(self._path, self._group), chain, sink)


def feed_offline(messages: Iterable[object], chain: Chain, sink: Sink) -> None:
    for message in messages:
        for first in chain.gadgets[0].process(message):
            for output in flow(chain.gadgets[1:], _offline(first)):
                sink(output)
            del first  # it may be the lead-in


def _offline(message: object) -> object:
    """So that the gate goes by the scan's clock, and decides the same on any machine."""
    return replace(message, timing=replace(message.timing, offline=True)) if isinstance(message, Spokes) else message
