"""Play a scan to an MRD server, such as Gadgetron or `ksregnet serve`, and collect what comes back."""

import time
from array import array
from bisect import bisect_right
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate, count

import numpy as np

from ksregnet_core.errors import InputError
from ksregnet_core.formats import wire
from ksregnet_core.formats.header import ScanHeader, parse_header
from ksregnet_core.formats.messages import Acquisition, Close, Config, ConfigName, Error, Header, Image, Message, Text
from ksregnet_core.formats.tcp import Connection, ConnectionBroken
from ksregnet_core.stream.census import EVIDENCE
from ksregnet_core.stream.clock import Clock
from ksregnet_core.stream.readouts import is_imaging
from simulators.messages import Timed
from simulators.scanner import Played, play

TUMOUR = "tumour"
POLL_S = 0.1
ROUNDING_S = 1e-4  # of the times in an image's meta attributes


@dataclass(frozen=True, slots=True)
class Result:
    """What the server said of one frame. `sent_s` and `back_s` are `time.monotonic()`."""

    time_s: float  # the middle of the window, on the scan's clock
    sent_s: float  # as its last spoke left
    back_s: float  # as its last image had come
    trusted: bool
    centre: tuple[float, ...] | None  # of `TUMOUR`, or of the only structure: LPS millimetres
    beam: bool = False


@dataclass(frozen=True)
class Exchange:
    played: Played | None  # None if the server ended the scan
    results: dict[int, Result]  # by frame
    errors: list[str]
    cut: bool  # whether the messages ended without `Close`


def drive(
    messages: Iterable[Timed], connection: Connection, pipeline: Config | ConfigName, paced: bool = True
) -> Exchange:
    """Send the scan, reading all the while. After its end, the server may be silent for the connection's `stall_s`."""
    client, played = _Client(connection), None
    with ThreadPoolExecutor(1, "reader") as pool:
        reading = pool.submit(client.read)
        try:
            with suppress(_Ended):
                client.send(pipeline)
                played = play(messages, client.send, paced)
                client.finish()
            reading.result()
        finally:
            connection.cut()
    return Exchange(played, client.results, client.errors, client.cut)


class _Ended(Exception):
    """The server takes no more."""


class _Client:
    def __init__(self, connection: Connection) -> None:
        self.results: dict[int, Result] = {}
        self.errors: list[str] = []
        self.cut = self._answered = False
        self._connection, self._clock = connection, Clock(None)
        self._header: ScanHeader | None = None
        self._first_stamps: list[int] = []
        self._last: Message = Close()
        self._spoke_times_s, self._sent_s = array("d"), array("d")

    def send(self, message: Message) -> None:
        if self._answered:
            raise _Ended
        if isinstance(message, Header):
            self._header = parse_header(message.xml)
        elif isinstance(message, Acquisition) and self._header and is_imaging(message.head, self._header.encoding):
            self._note(message.head.acquisition_time_stamp, self._header)
        self._last = message
        try:
            self._connection.send(message)
        except ConnectionBroken as error:
            self._connection.expect_within(POLL_S)  # its last words may be on their way
            raise _Ended from error

    def finish(self) -> None:
        """A scan without its `Close` is cut in the middle of a message."""
        self.cut = not isinstance(self._last, Close)
        self._connection.expect_within(self._connection.stall_s)
        if self.cut:
            encoded = wire.encode(self._last)
            with suppress(ConnectionBroken):
                self._connection.write(encoded[: len(encoded) // 2])
            self._connection.cut()

    def read(self) -> None:
        try:
            while not self._connection.finished:
                match self._connection.poll(POLL_S):
                    case Image() as image:
                        self._keep(image, time.monotonic())
                    case Error(text):
                        self.errors.append(text)
                    case Text(text) if "ERROR" in text:
                        self.errors.append(text)
        except InputError as error:
            if not self.cut and not self.errors:
                self.errors.append(str(error))
        finally:
            self._answered = True

    def _note(self, stamp: int, header: ScanHeader) -> None:
        """When each spoke that advances the scan's clock was sent. The first ones show what its stamps count."""
        if len(first := self._first_stamps) < EVIDENCE:
            first.append(stamp)
            self._sent_s.append(time.monotonic())
            self._clock = Clock.of(header, first)
            self._spoke_times_s = array("d", accumulate(map(self._clock.read, first, count()), max))
        elif (time_s := self._clock.read(stamp, len(self._sent_s))) >= self._spoke_times_s[-1]:
            self._sent_s.append(time.monotonic())
            self._spoke_times_s.append(time_s)

    def _keep(self, image: Image, back_s: float) -> None:
        meta = image.meta if image.attributes else {}
        if not {"frame", "time_s", "end_s"} <= meta.keys():
            return
        try:
            frame, last = int(meta["frame"]), bisect_right(self._spoke_times_s, float(meta["end_s"]) + ROUNDING_S) - 1
            centre = _centre(meta) or (self.results[frame].centre if frame in self.results else None)
            trusted, beam = meta.get("trusted") == "1", meta.get("beam") == "1"
            self.results[frame] = Result(float(meta["time_s"]), self._sent_s[last], back_s, trusted, centre, beam)
        except (ValueError, TypeError, LookupError):
            raise InputError("the server sent an image whose frame, times or centres are not numbers") from None


def _centre(meta: dict) -> tuple[float, ...] | None:
    if "centres_mm" not in meta:
        return None
    names, centres = np.atleast_1d(meta["structures"]).tolist(), np.array(meta["centres_mm"], float).reshape(-1, 3)
    if TUMOUR not in names and len(names) > 1:
        return None
    return tuple(centres[names.index(TUMOUR) if TUMOUR in names else 0].tolist())
