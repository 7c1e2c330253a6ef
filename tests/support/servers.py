"""A server on a free loopback port, and a plain client for it."""

import socket
import threading
from contextlib import contextmanager

from ksregnet_core.formats import tcp
from ksregnet_core.formats.messages import Config
from pipelines.hosts.catalogue import Catalogue
from pipelines.hosts.server import Server
from simulators.scanner import play

PATIENCE_S = 60


@contextmanager
def reserved_port():
    """A loopback port on which we may listen, now or later, and that the system gives to no other test meanwhile."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind((tcp.LOOPBACK, 0))
        yield holder.getsockname()[1]


def listening(settings=None, folders=(), **options):
    """Its clients may dial and write, but are not attended to until it is `at_work`."""
    return Server(Catalogue(settings or {}, folders), port=0, **options)


@contextmanager
def at_work(server):
    thread = threading.Thread(target=server.serve)
    thread.start()
    try:
        yield server
    finally:
        server.stop()
        thread.join()


@contextmanager
def serving(*arguments, **options):
    with listening(*arguments, **options) as server, at_work(server):
        yield server


def dial(server):
    connection = tcp.connect(server.address, PATIENCE_S)
    connection.expect_within(PATIENCE_S)
    return connection


def converse(server, messages):
    """Everything that the server says to these messages. They are small enough to send before reading."""
    with dial(server) as connection:
        play(((0, message) for message in messages), connection.send, paced=False)
        return list(connection)


def config(*gadgets, **properties):
    """A pipeline of (name, properties) pairs."""

    def listed(values):
        return "".join(f'<property name="{name}" value="{value}"/>' for name, value in values.items())

    body = "".join(f'<gadget name="{name}">{listed(values)}</gadget>' for name, values in gadgets)
    return Config(f"<configuration>{listed(properties)}{body}</configuration>".encode())
