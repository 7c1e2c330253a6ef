"""A chain on an MRD connection: the one loop of `ksregnet serve` and of every Gadgetron node.

with Connection(socket) as connection, Conversation(connection, node=True) as conversation:
    config, header = conversation.opening()
    conversation.feed(chain_for(config, header))
"""

import logging
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Self

from gadgets.gadget import Gadget
from gadgets.messages import Pictures
from ksregnet_core.errors import InputError, printable
from ksregnet_core.formats.messages import (
    Acquisition,
    Close,
    Config,
    ConfigName,
    Error,
    Header,
    Image,
    Message,
    Query,
    Response,
    Text,
    Waveform,
)
from ksregnet_core.formats.tcp import Connection
from pipelines.chain import Chain, Sink
from pipelines.hosts.live import feed_live
from pipelines.worker import Worker

POLL_S = 0.05  # how soon the intake notices that tracking has stopped
UNKNOWN_QUERY = "Unknown query"
ERROR_PREFIX = "[ksregnet] ERROR: "  # the shape in which Gadgetron reports errors to its clients
MOST_WORDS = 2000  # characters of an error

log = logging.getLogger(__name__)


class NoScan(Exception):
    """The peer closed the conversation without naming a pipeline: it only had queries."""


class Conversation:
    """One peer's scan, for a `with` block, which ends it with `Close`.

    An exception in the block goes no further: the peer is told its cause, which is kept in `failure`.
    A Gadgetron `node` passes readouts, waveforms and images on; a server sends its client only images and text.
    """

    def __init__(self, connection: Connection, node: bool, answer: Callable[[str], str] | None = None) -> None:
        self.failure = ""
        self._connection, self._node, self._answer = connection, node, answer or (lambda _: UNKNOWN_QUERY)
        self._outgoing = (Acquisition, Waveform, Image) if node else (Image, Text)
        self._first: list[Message] = []
        self._worker = Worker("sender")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> bool:
        if error is not None and not isinstance(error, Exception):
            self._connection.cut()
        try:
            self._worker.close()
        except Exception as late:
            error = error or late
        if error is not None and not isinstance(error, NoScan):
            self.failure = cause_of(error)
            if isinstance(error, Exception) and not isinstance(error, InputError):
                log.error("%s", "".join(traceback.format_tb(error.__traceback__)) + type(error).__name__)
        with suppress(InputError):
            self._take_leave()
        return isinstance(error, Exception)

    def opening(self) -> tuple[Config | ConfigName, Header]:
        """The peer's choice of pipeline and its header, with any queries before them answered."""
        return self.config(), self.header()

    def config(self) -> Config | ConfigName:
        match self._next():
            case Config() | ConfigName() as config:
                return config
            case Close():
                raise NoScan
        raise InputError("the stream does not begin with a pipeline, by name or as text")

    def header(self) -> Header:
        if not isinstance(header := self._next(), Header):
            raise InputError("the pipeline is not followed by an MRD header")
        self.begin(header)
        return header

    def begin(self, header: Header) -> None:
        """In place of `opening`, where gadgetron-python has read that far."""
        self._first = [header]

    def feed(self, chain: Chain, sink: Sink | None = None) -> None:
        """Run the scan, from its header to its `Close`. `sink` sees each output before it is sent."""

        def deliver(message: object) -> None:
            if sink:
                sink(message)
            self._send(message, chain)

        feed_live(self._receive, chain, deliver, replays=True)

    def _next(self) -> Message:
        while not self._for_the_chain(message := self._connection.receive()):
            pass
        return message

    def _receive(self) -> list[Message]:
        if self._first:
            return [self._first.pop()]
        message = self._connection.poll(POLL_S)
        if isinstance(message, Config | ConfigName):
            raise InputError("a second pipeline came in the middle of the scan")
        return [message] if message and self._for_the_chain(message) else []

    def _for_the_chain(self, message: Message) -> bool:
        """Deals with the message if not. A peer's text may name the patient, so it is neither logged nor kept."""
        if isinstance(message, Query):
            self._connection.send(Response(message.correlation_id, self._answer(message.text)))
        elif isinstance(message, Error):
            raise InputError(f"{self._connection.peer} reported an error, and the scan is over")
        return not isinstance(message, Query | Response | Text)

    def _send(self, message: object, chain: Chain) -> None:
        """In order. `Pictures` are made on the worker's thread; with `late_frames=skip`, only if it keeps up."""
        if isinstance(message, Pictures):
            self._worker.submit(partial(self._render, message), chain.host_facts["late_frames"] == "skip")
            chain.host_facts["frames_not_sent"] = self._worker.skipped
        elif isinstance(message, Acquisition | Waveform | Image | Text) and isinstance(message, self._outgoing):
            if self._worker.idle():
                self._connection.send(message)
            else:
                self._worker.submit(partial(self._connection.send, message), may_skip=False)

    def _render(self, pictures: Pictures) -> None:
        for image in pictures.render():
            self._connection.send(image)

    def _take_leave(self) -> None:
        """Gadgetron loses a node's error, or its `Close`, unless the node reads its input to the end."""
        if self.failure:
            self._connection.send(Error(self.failure) if self._node else Text(f"{ERROR_PREFIX}{self.failure}\n"))
        if self._node:
            with suppress(InputError):
                for _ in self._connection:
                    pass
        self._connection.send(Close())


def cause_of(error: BaseException) -> str:
    """One line for the peer. An unforeseen error names the gadget that it came from."""
    words = str(error)
    if not isinstance(error, InputError):
        owners = [frame.f_locals.get("self") for frame, _ in traceback.walk_tb(error.__traceback__)]
        names = [getattr(owner, "name", "") for owner in owners if isinstance(owner, Gadget)]
        culprit = next(filter(None, reversed(names)), "ksregnet")
        words = f"{culprit} failed with {type(error).__name__}" + (f": {words}" if words else "")
    return printable(words[:MOST_WORDS])
