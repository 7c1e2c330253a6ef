"""Both ends of an MRD stream over ZeroMQ. docs/zeromq.md gives the protocol.

The scanner sends only as far ahead as `WINDOW_BYTES`, so memory is bounded and ZeroMQ's own threads can always
read. They exchange the heartbeats, which therefore go on while Python is busy and stop when its process dies.
Use each end in a `with` block, from one thread at a time: leaving the block early tells the other end why.
"""

import math
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import Self

import zmq
from zmq.utils.monitor import recv_monitor_message

from ksregnet_core import limits
from ksregnet_core.errors import InputError, printable
from ksregnet_core.formats import wire
from ksregnet_core.formats.messages import Close, Message

DEFAULT_ADDRESS, FREE_PORT = "tcp://127.0.0.1:5555", "tcp://127.0.0.1:0"
JOIN_TIMEOUT_S = 60.0
WINDOW_BYTES = 64 * wire.MIB
CREDIT_BYTES = wire.MIB  # the tracker reports what it has taken at least this often
MAX_WORDS = 300  # characters of the other end's reason for stopping
HEARTBEAT_MS, SILENCE_MS, RECONNECT_MS, LINGER_MS = 1000, 4000, 20, 1000
POLL_S = 0.25

VERSION = b"1"
HELLO, WELCOME, MRD, TAKEN, PING, DONE, STOP = b"HELLO", b"WELCOME", b"MRD", b"TAKEN", b"PING", b"DONE", b"STOP"
CLOSE = wire.encode(Close())


class StreamBroken(InputError):
    """The other end never came, refused us, was interrupted, failed or died: the scan did not finish."""


class _End:
    def __init__(self, kind: int, address: str, timeout_s: float) -> None:
        self.address = endpoint(address)
        self._timeout_s = timeout_s
        self._over = False  # nothing more is owed to the other end
        self._linger_ms = LINGER_MS  # for our last message to leave
        self._context = zmq.Context()
        self._socket = self._context.socket(kind)
        self._socket.sndhwm = self._socket.rcvhwm = 0  # the window bounds the queues
        self._socket.maxmsgsize = limits.FRAME_BYTES.most
        self._socket.ipv6 = "[" in self.address  # off by default
        self._socket.heartbeat_ivl, self._socket.heartbeat_timeout = HEARTBEAT_MS, SILENCE_MS
        self._socket.reconnect_ivl = RECONNECT_MS

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.close(error)

    def close(self, error: BaseException | None = None) -> None:
        """Free the socket. If the scan has not finished, tell the other end, with `error` as the reason."""
        if self._socket.closed:
            return
        if not self._over:
            with suppress(zmq.ZMQError):
                self._send(STOP, _reason(error).encode(errors="replace"))
        self._context.destroy(self._linger_ms)

    def _send(self, verb: bytes, body: bytes = b"") -> None:
        raise NotImplementedError

    def _waiting(self) -> Iterator[list[bytes]]:
        while self._socket.get(zmq.EVENTS) & zmq.POLLIN.value:  # type: ignore[operator]
            yield self._socket.recv_multipart()

    def _broken(self, words: str) -> StreamBroken:
        self._over, self._linger_ms = True, 0
        return StreamBroken(words)


class ScannerEnd(_End):
    """Binds `address` and serves one scan to the first tracker that joins within `timeout_s`.

    The address is `tcp://HOST:PORT`, `HOST:PORT` or a port, on loopback. Port 0 or * picks a free one: see `.address`.
    """

    def __init__(self, address: str = DEFAULT_ADDRESS, timeout_s: float = JOIN_TIMEOUT_S) -> None:
        super().__init__(zmq.ROUTER, address, timeout_s)
        self._tracker: bytes | None = None
        self._sent = self._taken = 0  # bytes
        self._closing = False
        self._socket.router_mandatory = True  # sending to a tracker that has gone is an error
        try:
            self._socket.bind(self.address)
        except zmq.ZMQError as error:
            self._context.destroy(0)
            raise InputError(f"cannot listen on {address}: {zmq.strerror(error.errno or 0)}") from None
        self.address = self._socket.getsockopt_string(zmq.LAST_ENDPOINT)

    def wait_for_tracker(self) -> None:
        """Return once a tracker has joined. `send` does this too; call it first to start the scan's clock after."""
        deadline = time.monotonic() + self._timeout_s
        while self._tracker is None:
            self._socket.poll(_poll_ms(deadline))
            self._listen()
            if self._tracker is None and time.monotonic() >= deadline:
                raise self._broken(f"no tracker joined {self.address} within {self._timeout_s:g} s")

    def send(self, message: Message) -> None:
        """Send one message, waiting while the tracker is a window behind. `Close` waits for its acknowledgement."""
        self.wait_for_tracker()
        self._listen()
        while self._sent - self._taken >= WINDOW_BYTES:
            self._wait()
        body = wire.encode(message)
        limits.FRAME_BYTES.check(len(body), "a message over ZeroMQ")  # the tracker would hang up without a word
        self._deliver(MRD, body)
        self._sent += len(body)
        self._closing = body == CLOSE
        while self._closing and not self._over:
            self._wait()

    def _send(self, verb: bytes, body: bytes = b"") -> None:
        if self._tracker is not None:
            self._socket.send_multipart([self._tracker, verb, body])

    def _deliver(self, verb: bytes, body: bytes = b"") -> None:
        try:
            self._send(verb, body)
        except zmq.ZMQError:
            self._listen()  # its last words may be waiting
            if not self._over:
                raise self._broken("the tracker went away before the end of the scan") from None

    def _wait(self) -> None:
        if not self._socket.poll(_poll_ms()):
            self._deliver(PING)
        self._listen()

    def _listen(self) -> None:
        for peer, *frames in self._waiting():
            verb, body = _last_two(frames)
            if peer != self._tracker:
                self._greet(peer, verb, body)
            elif verb == TAKEN and len(body) == wire.U64.size:
                (self._taken,) = wire.U64.unpack(body)
            elif verb == DONE and self._closing:
                self._over = True
            elif verb == STOP:
                raise self._broken(f"the tracker stopped before the end of the scan: {_line(body)}")

    def _greet(self, peer: bytes, verb: bytes, version: bytes) -> None:
        if verb != HELLO:
            return
        with suppress(zmq.ZMQError):  # it may have tired of waiting and left
            if version != VERSION:
                self._socket.send_multipart([peer, STOP, b"it speaks version " + VERSION + b" of the protocol"])
            elif self._tracker is not None:
                self._socket.send_multipart([peer, STOP, b"it is already serving another tracker"])
            else:
                self._socket.send_multipart([peer, WELCOME, VERSION])
                self._tracker = peer


class TrackerEnd(_End):
    """Connects to the scanner at `address`, which has `timeout_s` to answer. Iterate over it, or call `receive`."""

    def __init__(self, address: str = DEFAULT_ADDRESS, timeout_s: float = JOIN_TIMEOUT_S) -> None:
        super().__init__(zmq.DEALER, address, timeout_s)
        self.finished = False  # whether `Close` has been handed over
        self._joined = False
        self._deadline = math.inf
        self._inbox: deque[bytes] = deque()
        self._taken = self._reported = 0  # bytes
        self._monitor = self._socket.get_monitor_socket(zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED)
        self._poller = zmq.Poller()
        self._poller.register(self._socket, zmq.POLLIN)
        self._poller.register(self._monitor, zmq.POLLIN)
        try:
            self._socket.connect(self.address)
        except zmq.ZMQError as error:
            self._context.destroy(0)
            raise InputError(f"cannot connect to {address}: {zmq.strerror(error.errno or 0)}") from None

    def receive(self, timeout_s: float | None = None, limit: int | None = None) -> list[Message]:
        """Every message that is waiting, or the first `limit` of them, in order. The scan's last one is `Close`.

        With none waiting it waits for one: not at all if `timeout_s` is 0, and without end if it is None.
        The scan starts at the first call. An unfinished one raises `StreamBroken`, ahead of any backlog.
        """
        now = time.monotonic()
        self._deadline = min(self._deadline, now + self._timeout_s)
        deadline = now + (math.inf if timeout_s is None else timeout_s)
        ready = self._poller.poll(0)
        while not self.finished:
            self._listen(any(socket is self._monitor for socket, _ in ready))
            if self._inbox or time.monotonic() >= deadline:
                return self._take(limit)
            ready = self._poller.poll(_poll_ms(deadline))
        return []

    def __iter__(self) -> Iterator[Message]:
        """The scan's messages, up to and including `Close`."""
        while not self.finished:
            yield from self.receive(limit=1)

    def _send(self, verb: bytes, body: bytes = b"") -> None:
        if self._joined or verb == HELLO:
            self._socket.send_multipart([verb, body])

    def _listen(self, connection_changed: bool) -> None:
        event = None
        while connection_changed and not (self._joined and event == zmq.EVENT_DISCONNECTED):
            event = recv_monitor_message(self._monitor)["event"]  # until we have joined, only the latest matters
            connection_changed = bool(self._monitor.poll(0))
        for frames in self._waiting():
            self._accept(*_last_two(frames))
        if self._joined:
            if event == zmq.EVENT_DISCONNECTED and not (self._inbox and self._inbox[-1] == CLOSE):
                raise self._unfinished("the scanner went away before the end of the scan")
        elif event == zmq.EVENT_HANDSHAKE_SUCCEEDED:
            self._send(HELLO, VERSION)
        elif time.monotonic() >= self._deadline:
            raise self._broken(f"no scanner answered at {self.address} within {self._timeout_s:g} s")

    def _accept(self, verb: bytes, body: bytes) -> None:
        if verb == MRD and self._joined:
            self._inbox.append(body)
        elif verb == WELCOME:
            self._joined = True
        elif verb == STOP and self._joined:
            raise self._unfinished(f"the scanner stopped before the end of the scan: {_line(body)}")
        elif verb == STOP:
            raise self._broken(f"the scanner at {self.address} turned this tracker away: {_line(body)}")
        elif verb != PING:
            raise InputError(f"the program at {self.address} does not follow the scanner's protocol")

    def _take(self, limit: int | None) -> list[Message]:
        messages: list[Message] = []
        while self._inbox and len(messages) != limit and not self.finished:
            body = self._inbox.popleft()
            messages.append(wire.decode(body))
            self._taken += len(body)
            self.finished = body == CLOSE
        if self.finished:
            self._send(DONE)
            self._over = True
        elif self._taken - self._reported >= CREDIT_BYTES:
            self._send(TAKEN, wire.U64.pack(self._taken))
            self._reported = self._taken
        return messages

    def _unfinished(self, words: str) -> StreamBroken:
        return self._broken(words + (f" (messages left unread: {len(self._inbox):,})" if self._inbox else ""))


def endpoint(address: str) -> str:
    host, _, port = address.strip().removeprefix("tcp://").rpartition(":")
    if port != "*" and not (port.isdecimal() and int(port) < 2**16):
        raise InputError(f"`{address}` is not an address like {DEFAULT_ADDRESS}")
    return f"tcp://{'127.0.0.1' if host in ('', 'localhost') else host}:{port}"


def _last_two(frames: list[bytes]) -> list[bytes]:
    """Verb and body. Ctrl-C in the middle of a send leaves that message's first frames ahead of the STOP."""
    return [b"", *frames][-2:]


def _poll_ms(deadline: float = math.inf) -> int:
    return math.ceil(1000 * min(max(deadline - time.monotonic(), 0), POLL_S))


def _line(words: bytes) -> str:
    """The other end's words, made safe to print as one line."""
    return printable(words.decode(errors="replace")[:MAX_WORDS])


def _reason(error: BaseException | None) -> str:
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, Exception):
        return f"it failed with {type(error).__name__}"
    return "it was interrupted" if isinstance(error, KeyboardInterrupt) else "it was closed"
