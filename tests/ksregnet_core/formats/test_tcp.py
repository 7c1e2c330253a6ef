import socket
import time
from types import SimpleNamespace

import pytest

from ksregnet_core.formats import tcp


@pytest.fixture
def deaf():
    """A port of ours that refuses connections until it listens."""
    with socket.socket() as server:
        server.bind((tcp.LOOPBACK, 0))
        yield server


def test_a_server_that_starts_late_is_waited_for(deaf, monkeypatch):
    monkeypatch.setattr(tcp, "time", SimpleNamespace(monotonic=time.monotonic, sleep=lambda _: deaf.listen()))
    with tcp.connect(tcp.address_of(deaf), 30) as connection, deaf.accept()[0] as accepted:
        connection.write(b"x")
        assert accepted.recv(1) == b"x"


def test_a_server_that_never_starts_is_given_up(deaf):
    with pytest.raises(tcp.ConnectionBroken, match=r"cannot connect to mrd://.*refused"):
        tcp.connect(tcp.address_of(deaf), 0.2)
