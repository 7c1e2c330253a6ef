"""A scanner that speaks MRD over ZeroMQ as the source."""

from ksregnet_core.formats.messages import Message
from ksregnet_core.formats.zeromq import TrackerEnd
from pipelines.chain import Chain, Sink
from pipelines.hosts.live import feed_live

POLL_S = 0.05  # how soon the intake notices that tracking has stopped
BATCH = 64


class ZeroMQHost:
    """Use it in a `with` block: leaving early tells the scanner why."""

    readouts: int | None = None

    def __init__(self, address: str) -> None:
        self._end = TrackerEnd(address)
        self._first: list[Message] = []

    def __enter__(self) -> "ZeroMQHost":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._end.close(error)

    def header(self) -> object:
        """Join the scanner, which starts its scan."""
        self._first = self._end.receive(limit=1)
        return self._first[0]

    def feed(self, chain: Chain, sink: Sink) -> None:
        feed_live(self._receive, chain, sink)

    def _receive(self) -> list[Message]:
        first, self._first = self._first, []
        return first or self._end.receive(POLL_S, BATCH)
