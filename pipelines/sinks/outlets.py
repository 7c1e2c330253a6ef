"""The sockets that decisions leave by. ZeroMQ's own thread does the sending, so no subscriber can slow the caller."""

import json
from contextlib import suppress
from typing import Any

import zmq

from ksregnet_core.errors import InputError
from ksregnet_core.formats import openigtlink
from ksregnet_core.formats.zeromq import endpoint

MOST_WAITING = 32  # messages for one subscriber; it misses those that follow, until it catches up
SOCKET_BYTES = 2**14  # the same bound on the operating system's queue
MOST_READS = 64  # at a time, of what clients send
LINGER_MS = 200  # for the last hold to leave
DECISION, POSITION, PREDICTED = "BeamDecision", "Target", "TargetPredicted"  # OpenIGTLink device names


class Outlet:
    """Listens at `address`: `tcp://HOST:PORT`, `HOST:PORT` or a port, on loopback. Use it from one thread at a time."""

    kind: int

    def __init__(self, address: str) -> None:
        wanted, self._context = endpoint(address), zmq.Context()
        self._socket = self._context.socket(self.kind)
        self._socket.sndhwm, self._socket.sndbuf = MOST_WAITING, SOCKET_BYTES
        self._socket.ipv6 = "[" in wanted
        try:
            self._socket.bind(wanted)
        except zmq.ZMQError as error:
            self._context.destroy(0)
            raise InputError(f"cannot publish on {address}: {zmq.strerror(error.errno or 0)}") from None
        self.address = self._socket.getsockopt_string(zmq.LAST_ENDPOINT)

    def send(self, state: dict[str, Any], fresh: bool) -> None:
        """`fresh` if it has a frame that was not sent before."""
        raise NotImplementedError

    def close(self) -> None:
        self._context.destroy(LINGER_MS)


class ZeroMQOutlet(Outlet):
    kind = zmq.PUB

    def send(self, state: dict[str, Any], fresh: bool) -> None:
        self._socket.send(json.dumps(state).encode(), zmq.DONTWAIT)


class OpenIGTLinkOutlet(Outlet):
    """A server for any number of clients, which only listen."""

    kind = zmq.STREAM

    def __init__(self, address: str) -> None:
        super().__init__(address)
        self._clients: set[bytes] = set()

    def send(self, state: dict[str, Any], fresh: bool) -> None:
        self._greet()
        data = _as_openigtlink(state, fresh) if self._clients else b""
        for client in self._clients:
            with suppress(zmq.ZMQError):  # it is too slow, or has just gone
                self._socket.send_multipart([client, data], zmq.DONTWAIT)

    def _greet(self) -> None:
        """An empty message says that a client has come, and a second one that it has gone."""
        with suppress(zmq.Again):
            for _ in range(MOST_READS):
                client, data = self._socket.recv_multipart(zmq.DONTWAIT)
                self._clients ^= set() if data else {client}


def _as_openigtlink(state: dict[str, Any], fresh: bool) -> bytes:
    """A transform cannot say that it is old or in doubt, so only a new, trusted frame gives one."""
    target = state["structures"].get(state["target"])
    text = json.dumps(state | {"structures": {state["target"]: target} if target else {}})
    data = openigtlink.string(DECISION, state["sent_at"], text)
    if target and fresh and state["trusted"]:
        data += openigtlink.translation(POSITION, state["sent_at"] - state["age_ms"] / 1000, target["position_mm"])
        data += openigtlink.translation(PREDICTED, state["sent_at"], target["predicted_mm"])
    return data
