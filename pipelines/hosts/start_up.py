"""Gadgetron queues a scan while its node starts, so a live scan first arrives late, and as fast as a file."""

import math
import socket
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import replace

from gadgets.gadget import Gadget
from ksregnet_core.formats.messages import TICK_S, Acquisition, Message
from ksregnet_core.formats.tcp import Connection
from ksregnet_core.stream.spokes import Spokes
from pipelines.hosts.backlog import BACKLOG_BYTES, REPLAY_PACE, is_replay

LAUNCH_S = 5.0  # the most that Python and gadgetron-python are taken to need, before any code of ours runs
WAITED_S = 0.1  # in all, for messages: the queue is then empty, and not merely slow to come


class LateConnection(Connection):
    """Of a node whose own code began at `launched_s`, by `time.monotonic()`."""

    def __init__(self, connected: socket.socket, launched_s: float) -> None:
        super().__init__(connected, "Gadgetron")
        self.launched_s, self.caught_up_s = launched_s - LAUNCH_S, math.inf
        self._ahead: deque[Message] = deque()
        self._waited_s = 0.0

    def is_live(self) -> bool:
        """Reads ahead. The queue of a live scan runs dry before it holds more of the scan than time has passed."""
        first, span_s, held = None, 0.0, 0
        while self._waited_s < WAITED_S:
            if self.finished or held > BACKLOG_BYTES or REPLAY_PACE * span_s > time.monotonic() - self.launched_s:
                return False
            if message := self._timed_poll(WAITED_S):
                self._ahead.append(message)
                held += message.data.nbytes if hasattr(message, "data") else 0
            if isinstance(message, Acquisition) and (stamp := message.head.acquisition_time_stamp):
                first = first or stamp
                span_s = (stamp - first) * TICK_S
        return True

    def poll(self, timeout_s: float) -> Message | None:
        if self._ahead:
            return self._ahead.popleft()
        if self._waited_s < WAITED_S:
            return self._timed_poll(timeout_s)
        if self.caught_up_s < math.inf:
            return super().poll(timeout_s)
        if message := super().poll(0):  # more has gathered while we worked through what was read ahead
            return message
        self.caught_up_s = time.monotonic()
        return None

    def _timed_poll(self, timeout_s: float) -> Message | None:
        if message := super().poll(0):
            return message
        start_s = time.monotonic()
        message = super().poll(timeout_s)
        self._waited_s += time.monotonic() - start_s
        return message


class Queued(Gadget):
    """A frame out of the queue may be as old as the node, though it has only just been read. The gate must know."""

    name = "queued"

    def __init__(self, connection: LateConnection) -> None:
        self._connection = connection

    def process(self, message: object) -> Iterator[object]:
        if isinstance(message, Spokes):
            timing = message.timing
            waited_s = timing.arrived_s - self._connection.launched_s  # the scan's pace counts from the launch too
            transit_s = waited_s if timing.arrived_s < self._connection.caught_up_s else timing.transit_s
            message = replace(
                message, timing=replace(timing, transit_s=transit_s, replayed=is_replay(timing, waited_s))
            )
        yield message
