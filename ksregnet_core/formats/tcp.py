"""An MRD connection over TCP, for the server, its clients and Gadgetron nodes alike.

Nagle's algorithm and delayed acknowledgements stall a message for 44 ms. So each end sets TCP_NODELAY, writes a message
whole, and sets TCP_QUICKACK before every receive, which also cures a peer that does none of this.
"""

import math
import select
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Self
from urllib.parse import urlsplit

from ksregnet_core.errors import InputError
from ksregnet_core.formats import wire
from ksregnet_core.formats.messages import Close, Message

SCHEME, LOOPBACK, DEFAULT_PORT = "mrd://", "127.0.0.1", 9002
NODE_PORT = 18000  # of a node that Gadgetron dials
STALL_S = 10.0  # for each part of a message, or each MiB of a larger one, to come or go
REDIAL_S = 0.1
RECEIVE_BYTES = 256 * 1024
KEEPALIVE = {"TCP_KEEPIDLE": 5, "TCP_KEEPINTVL": 1, "TCP_KEEPCNT": 5}  # a machine that is gone is noticed in 10 s
QUICKACK = getattr(socket, "TCP_QUICKACK", None)  # Linux only


class ConnectionBroken(InputError):
    """The peer went away, fell silent or stopped reading."""


class Connection:
    """Takes over a connected socket. One thread may receive, while any number send.

    `peer` names the other end in errors. It may be silent between messages for `idle_s`.
    """

    def __init__(
        self, connected: socket.socket, peer: str = "the peer", idle_s: float = math.inf, stall_s: float = STALL_S
    ) -> None:
        self.peer, self.idle_s, self.stall_s = peer, idle_s, stall_s
        self.finished = False  # whether the peer's `Close` has been handed over
        self._socket, self._unread = connected, memoryview(b"")
        self._silent_s = 0.0
        self._sending, self._send_failure = threading.Lock(), ""
        connected.setblocking(False)
        with suppress(OSError):  # a peer that has gone already is reported by the first receive
            connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connected.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            for name in KEEPALIVE.keys() & vars(socket).keys():
                connected.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), KEEPALIVE[name])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[Message]:
        """The peer's messages, up to and including `Close`."""
        while not self.finished:
            yield self.receive()

    def expect_within(self, idle_s: float) -> None:
        """Change `idle_s`, and count from now."""
        self._silent_s, self.idle_s = 0.0, idle_s

    def receive(self) -> Message:
        """The next message. Bytes that are not MRD raise `InputError`, as a broken connection does."""
        while (message := self.poll(self.stall_s)) is None:
            pass
        return message

    def poll(self, timeout_s: float) -> Message | None:
        """The next message, or None if none has begun within `timeout_s`."""
        wait_s = min(timeout_s, self.idle_s - self._silent_s)
        if not self._unread and not self._fill(wait_s):
            self._silent_s += wait_s
            if wait_s < timeout_s:
                raise ConnectionBroken(f"{self.peer} has sent nothing for {self.idle_s:g} s")
            return None
        message = wire.read_message(self._read)
        self._silent_s, self.finished = 0.0, isinstance(message, Close)
        return message

    def send(self, message: Message) -> None:
        self.write(wire.encode(message))

    def write(self, encoded: bytes) -> None:
        """Send bytes as they are. After one failure, which may leave half a message, every write fails at once."""
        with self._sending:
            if not self._send_failure:
                self._send_failure = self._write(memoryview(encoded))
            if self._send_failure:
                raise ConnectionBroken(self._send_failure)

    def hang_up(self) -> None:
        """Send no more, and discard what comes until the peer closes too, for `stall_s` at most.

        Closing with input unread resets the connection, and the peer can then lose our last messages.
        """
        deadline = time.monotonic() + self.stall_s
        with suppress(OSError, ConnectionBroken):
            self._socket.shutdown(socket.SHUT_WR)
            while (left_s := deadline - time.monotonic()) > 0 and self._fill(left_s) and self._unread:
                pass

    def cut(self) -> None:
        """End the connection under whichever threads are using it."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._socket.close()

    def _write(self, data: memoryview) -> str:
        """Why the bytes could not be sent, or nothing."""
        due, deadline = len(data), 0.0
        while data:
            if len(data) <= due:
                due, deadline = len(data) - wire.MIB, time.monotonic() + self.stall_s
            try:
                data = data[self._socket.send(data) :]
            except BlockingIOError:
                if not self._ready(select.POLLOUT, deadline - time.monotonic()):
                    return f"{self.peer} has not read what was sent to it for {self.stall_s:g} s"
            except OSError:
                return f"{self.peer} went away"
        return ""

    def _read(self, size: int) -> bytes:
        """`size` bytes, or fewer at the end of the stream."""
        parts, deadline = [], time.monotonic() + self.stall_s
        while len(self._unread) < size:
            parts.append(self._unread)
            size -= len(self._unread)
            if not self._fill(deadline - time.monotonic()):
                raise ConnectionBroken(f"{self.peer} stalled for {self.stall_s:g} s in the middle of a message")
            if not self._unread:
                break
        parts.append(self._unread[:size])
        self._unread = self._unread[size:]
        return b"".join(parts)

    def _fill(self, timeout_s: float) -> bool:
        """Replace the unread bytes with new ones: none at the end of the stream. False if the time ran out."""
        try:
            if QUICKACK:
                self._socket.setsockopt(socket.IPPROTO_TCP, QUICKACK, 1)
            if ready := self._ready(select.POLLIN, timeout_s):
                self._unread = memoryview(self._socket.recv(RECEIVE_BYTES))
        except OSError:
            raise ConnectionBroken(f"{self.peer} went away") from None
        return ready

    def _ready(self, event: int, timeout_s: float) -> bool:
        poller = select.poll()
        poller.register(self._socket, event)
        return bool(poller.poll(None if timeout_s == math.inf else 1000 * max(timeout_s, 0)))


def host_and_port(address: str, default_port: int = DEFAULT_PORT) -> tuple[str, int]:
    """Of `mrd://HOST[:PORT]`."""
    try:
        parts = urlsplit(address)
        host, port = parts.hostname, parts.port
    except ValueError:
        host = None
    if not host or not address.startswith(SCHEME) or parts.path.strip("/"):
        raise InputError(f"`{address}` is not an address like {SCHEME}{LOOPBACK}:{DEFAULT_PORT}")
    return host, default_port if port is None else port


def connect(address: str, timeout_s: float) -> Connection:
    """Dial the server at `mrd://HOST[:PORT]`. It has `timeout_s` to start listening, and to take each message."""
    where, deadline = host_and_port(address), time.monotonic() + timeout_s
    while True:
        try:
            connected = socket.create_connection(where, timeout_s)
        except (OSError, UnicodeError) as error:
            if not isinstance(error, ConnectionRefusedError) or time.monotonic() >= deadline:
                cause = getattr(error, "strerror", "") or error
                raise ConnectionBroken(f"cannot connect to {address}: {cause}") from None
            time.sleep(REDIAL_S)
        else:
            return Connection(connected, "the server", stall_s=timeout_s)


def listen(host: str = LOOPBACK, port: int = DEFAULT_PORT) -> socket.socket:
    """A listening socket. Port 0 picks a free one: see `address_of`."""
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        return socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        cause = str(getattr(error, "strerror", "") or error).split(" (while")[0]
        raise InputError(f"cannot listen on {host}:{port}: {cause}") from None


def address_of(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    return f"{SCHEME}[{host}]:{port}" if ":" in host else f"{SCHEME}{host}:{port}"
