"""What Gadgetron executes: `<execute name="ksregnet_node" target="run" type="python"/>`.

gadgetron-python makes any exception look like a scan that went well, a failed import included. So this file needs
nothing of ours, and `ksregnet gadgetron install` copies it to where Gadgetron finds it even if the rest is missing.
"""

import logging
import os
import struct
import sys
import time
from typing import Any

ERROR_ID = 8


def run(connection: Any) -> None:
    """Take over a `gadgetron.external.Connection`, which has read the configuration and the header."""
    launched_s = time.monotonic()
    if "GADGETRON_EXTERNAL_LOG_LEVEL" not in os.environ:  # its default lets every library's debugging through
        logging.getLogger().setLevel(logging.WARNING)
    try:
        from pipelines.collector import paused
        from pipelines.threads import bound_libraries, sleep_when_idle

        bound_libraries()
        sleep_when_idle()
        with paused():
            from pipelines.hosts.gadgetron import execute
    except Exception as error:
        _refuse(connection, f"{type(error).__name__}: {error}")
        return
    connected = connection.socket.socket
    connection.socket.close = connected.close  # it would send a second closing message
    execute(connected, connection.raw_bytes.config, connection.raw_bytes.header, launched_s)


def _refuse(connection: Any, cause: str) -> None:
    """Gadgetron passes an error on only if the node then reads its input to the end."""
    text = f"ksregnet cannot start in {sys.executable}: {cause}. Run `ksregnet gadgetron check` on the server".encode()
    connection.socket.write(struct.pack("<HQ", ERROR_ID, len(text)) + text)
    with connection.socket.socket.makefile("rb") as stream:
        connection.socket.read = stream.read  # its own would spin for ever, should the server die
        for _ in connection:
            pass
