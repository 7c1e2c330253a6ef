"""Readouts in, windows of spokes out."""

from collections.abc import Iterable, Iterator
from typing import Any

from gadgets.gadget import Gadget
from ksregnet_core.errors import InputError
from ksregnet_core.formats import streamed
from ksregnet_core.formats.header import parse_header
from ksregnet_core.formats.messages import Acquisition, Close, Header, Image, Waveform
from ksregnet_core.formats.prior_file import Setup, load_prior
from ksregnet_core.settings import AccumulatorSettings
from ksregnet_core.stream.accumulator import Accumulator
from ksregnet_core.stream.spokes import Spokes


class SpokeAccumulator(Gadget):
    """`Acquisition` -> `Spokes`: the lead-in once, then a fixed or sliding window for each frame.

    A saved prior takes the place of the lead-in, and comes out as the `Prior`.
    """

    name = "spoke_accumulator"
    settings_type = AccumulatorSettings
    _accumulator: Accumulator | None = None

    def __init__(self, settings: AccumulatorSettings) -> None:
        super().__init__(settings)
        self._saved = load_prior(settings.prior) if settings.prior else None

    @property
    def setup(self) -> Setup:
        """Of the scan, from its first `Spokes` on."""
        return self._started().setup

    def process(self, message: object) -> Iterator[object]:
        if isinstance(message, Acquisition):
            yield from self._with_saved_prior(self._started().add(message))
            return
        if isinstance(message, Image) and streamed.content(message) == streamed.SAVED_PRIOR:
            self._receive_prior(message)
            return
        if isinstance(message, Header):
            if self._accumulator:
                raise InputError("a second MRD header came in the middle of the scan")
            self._accumulator = Accumulator(self.settings, parse_header(message.xml))
            self._accumulator.has_lead_in = not self._saved
        elif isinstance(message, Waveform):
            self._started().notice(message)
        elif isinstance(message, Close):
            yield from self._with_saved_prior(self._started().finish())
        yield message

    def release(self) -> Iterator[object]:
        """In place of `Close`, for a caller that needs no frame."""
        return self._with_saved_prior(self._started().release())

    def facts(self) -> dict[str, Any]:
        return self._accumulator.facts() if self._accumulator else {}

    def _with_saved_prior(self, windows: Iterable[Spokes]) -> Iterator[object]:
        for spokes in windows:
            if saved := self._saved:
                self._saved = None
                yield saved.for_scan(self.setup)
            yield spokes

    def _receive_prior(self, image: Image) -> None:
        accumulator = self._started()
        if accumulator.started:
            raise InputError("a saved prior came in the stream too late: send it before the first spoke")
        if self._saved:
            raise InputError("a saved prior came in the stream, and the scan has one already: give only one")
        self._saved, accumulator.has_lead_in = streamed.read_saved_prior(image), False

    def _started(self) -> Accumulator:
        if not self._accumulator:
            raise InputError("the stream does not begin with an MRD header")
        return self._accumulator
