"""Readouts in, windows of spokes out."""

from collections.abc import Iterator
from typing import Any

from gadgets.gadget import Gadget
from ksregnet_core.errors import InputError
from ksregnet_core.formats.header import parse_header
from ksregnet_core.formats.messages import Acquisition, Close, Header, Waveform
from ksregnet_core.settings import AccumulatorSettings
from ksregnet_core.stream.accumulator import Accumulator


class SpokeAccumulator(Gadget):
    """`Acquisition` -> `Spokes`: the lead-in once, then a fixed or sliding window for each frame."""

    name = "spoke_accumulator"
    settings_type = AccumulatorSettings
    _accumulator: Accumulator | None = None

    def process(self, message: object) -> Iterator[object]:
        if isinstance(message, Acquisition):
            yield from self._started().add(message)
            return
        if isinstance(message, Header):
            if self._accumulator:
                raise InputError("a second MRD header came in the middle of the scan")
            self._accumulator = Accumulator(self.settings, parse_header(message.xml))
        elif isinstance(message, Waveform):
            self._started().notice(message)
        elif isinstance(message, Close):
            self._started().finish()
        yield message

    def facts(self) -> dict[str, Any]:
        return self._accumulator.facts() if self._accumulator else {}

    def _started(self) -> Accumulator:
        if not self._accumulator:
            raise InputError("the stream does not begin with an MRD header")
        return self._accumulator
