"""A Gadgetron node that the server starts for one scan. `ksregnet_node.py` hands over its socket."""

import os
import socket
import sys
from pathlib import Path

from gadgets.spoke_accumulator import SpokeAccumulator
from ksregnet_core.formats.messages import Header
from pipelines.chain import Chain
from pipelines.collector import loading_libraries
from pipelines.hosts.mrd import Conversation, cause_of
from pipelines.hosts.start_up import LateConnection, Queued
from pipelines.loader import FIRST, LAST, WHOLE, parse_node, parse_pipeline
from pipelines.plain_mrd.relays import relayed
from pipelines.sinks.publisher import Publisher
from pipelines.threads import use_threads

NAME = "the node's configuration"


def execute(connected: socket.socket, config: bytes, header: bytes, launched_s: float) -> None:
    """Run the scan whose first two messages have been read. `launched_s` is `time.monotonic()` as they were."""
    with LateConnection(connected, launched_s) as connection, Conversation(connection, node=True) as conversation:
        conversation.begin(Header(header))
        pipeline, part = parse_node(config, NAME, config_folder())
        with loading_libraries():
            chain = Chain(pipeline)
        if "torch" in sys.modules:  # a node that needs none starts seconds sooner
            use_threads(pipeline.settings.threads)
        if part in (WHOLE, FIRST):
            _allow_for_the_queue(chain, connection)
        ends_the_chain = part in (WHOLE, LAST)
        with Publisher.from_environment() if ends_the_chain else Publisher() as publisher, publisher.scan() as publish:
            conversation.feed(relayed(chain, part), publish)


def _allow_for_the_queue(chain: Chain, connection: LateConnection) -> None:
    names = [gadget.name for gadget in chain.gadgets]
    if SpokeAccumulator.name in names:
        chain.gadgets.insert(names.index(SpokeAccumulator.name) + 1, Queued(connection))
        if not chain.pipeline.settings.late_frames:  # left unset, it follows from the scan's pace
            late_frames = "skip" if connection.is_live() else "keep" if connection.finished else None
            chain.pipeline = chain.pipeline.overridden({"late_frames": late_frames})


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
