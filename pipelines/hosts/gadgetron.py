"""A Gadgetron node that the server starts for one scan. `ksregnet_node.py` hands over its socket."""

import math
import os
import socket
import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from gadgets.gadget import Gadget
from ksregnet_core.formats.messages import Header, Message
from ksregnet_core.formats.tcp import Connection
from ksregnet_core.stream.spokes import Spokes
from pipelines.chain import Chain
from pipelines.hosts.mrd import Conversation, cause_of
from pipelines.loader import FIRST, LAST, WHOLE, parse_node, parse_pipeline
from pipelines.plain_mrd.relays import relayed
from pipelines.sinks.publisher import Publisher
from pipelines.threads import use_threads

NAME = "the node's configuration"


def execute(connected: socket.socket, config: bytes, header: bytes, launched_s: float) -> None:
    """Run the scan whose first two messages have been read. `launched_s` is `time.monotonic()` as they were."""
    with LateConnection(connected, "Gadgetron") as connection, Conversation(connection, node=True) as conversation:
        conversation.begin(Header(header))
        pipeline, part = parse_node(config, NAME, config_folder())
        chain = Chain(pipeline)
        if part in (WHOLE, FIRST):
            names = [gadget.name for gadget in chain.gadgets]
            after = names.index("spoke_accumulator") + 1 if "spoke_accumulator" in names else len(names)
            chain.gadgets.insert(after, Queued(connection, launched_s))
        if "torch" in sys.modules:  # a node that needs none starts seconds sooner
            use_threads(pipeline.settings.threads)
        ends_the_chain = part in (WHOLE, LAST)
        with Publisher.from_environment() if ends_the_chain else Publisher() as publisher, publisher.scan() as publish:
            conversation.feed(relayed(chain, part), publish)


def config_folder() -> Path:
    """Where the server keeps its pipelines: next to the folder that it appends to a node's PYTHONPATH."""
    return Path(os.environ.get("PYTHONPATH", "").split(os.pathsep)[-1]).parent / "config"


def rehearse(path: str) -> str:
    """Why our nodes of the pipeline in this file could not start; nothing if they could."""
    try:
        Chain(parse_pipeline(Path(path).read_bytes(), Path(path).name, Path(path).parent, ours_only=True))
    except Exception as error:
        cause = cause_of(error)
        return cause if cause.startswith(Path(path).name) else f"{Path(path).name}: {cause}"
    return ""


class LateConnection(Connection):
    """Gadgetron queues a scan while its node starts. `caught_up_s` is when we first had to wait for a message."""

    caught_up_s = math.inf

    def poll(self, timeout_s: float) -> Message | None:
        if self.caught_up_s == math.inf:
            if message := super().poll(0):
                return message
            self.caught_up_s = time.monotonic()
        return super().poll(timeout_s)


class Queued(Gadget):
    """A frame out of that queue may be as old as the node, though it has only just been read. The gate must know."""

    name = "queued"

    def __init__(self, connection: LateConnection, launched_s: float) -> None:
        self._connection, self._launched_s = connection, launched_s

    def process(self, message: object) -> Iterator[object]:
        if isinstance(message, Spokes) and (timing := message.timing).arrived_s < self._connection.caught_up_s:
            message = replace(message, timing=replace(timing, transit_s=timing.arrived_s - self._launched_s))
        yield message
