"""`ksregnet serve`."""

import logging
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer

from ksregnet.flags import PublishOpenIGTLink, PublishZeroMQ, given, with_groups
from ksregnet.interrupts import Terminated
from ksregnet_core.gating.settings import GateSettings
from ksregnet_core.names import without_names
from ksregnet_core.settings import GROUPS


class Nameless(logging.Formatter):
    """A structure is named after its mask's file, and that often after the patient."""

    def format(self, record: logging.LogRecord) -> str:
        return without_names(super().format(record))


@with_groups(*GROUPS, GateSettings)
def serve(
    context: typer.Context,
    port: Annotated[int, typer.Option(min=0, max=65_535, help="0 picks a free one.")] = 9002,
    host: Annotated[
        str, typer.Option(help="The address to listen on. MRD has no password: whoever can reach it can use it.")
    ] = "127.0.0.1",
    folder: Annotated[
        list[Path] | None, typer.Option(help="Repeatable. Clients may name the pipelines and other files in it.")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="Keep a run folder for each scan in here.")] = None,
    scans: Annotated[int, typer.Option(min=1, max=32, help="How many scans to track at once.")] = 4,
    idle_seconds: Annotated[float, typer.Option(min=1, max=86_400, help="End a scan that is silent for so long.")] = 60,
    publish_zeromq: PublishZeroMQ = None,
    publish_openigtlink: PublishOpenIGTLink = None,
    **settings: Any,
) -> None:
    """Serve scanners over the MRD protocol, with no Gadgetron.

    A flag overrides the shipped pipelines' property of the same name, and is the default for any other pipeline.
    """
    from pipelines.chain import Chain
    from pipelines.hosts.catalogue import Catalogue
    from pipelines.hosts.server import Server, log
    from pipelines.hosts.warm_node import WarmNode
    from pipelines.rehearsal import rehearse
    from pipelines.sinks.publisher import Publisher
    from pipelines.threads import sleep_when_idle, use_threads

    kind = WarmNode if context.info_name == "node" else Server  # `ksregnet gadgetron node` shares this command
    sleep_when_idle()
    catalogue = Catalogue(given(settings), folder or ())
    use_threads(catalogue.default.settings.threads)
    Chain(catalogue.default)  # reads the operator's files, or refuses them
    rehearse(given(settings))
    handler = logging.StreamHandler()
    handler.setFormatter(Nameless("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    logging.basicConfig(handlers=[handler])
    log.setLevel(logging.INFO)
    with (
        suppress(Terminated),  # a server's usual end, so its status is 0
        Publisher(publish_zeromq, publish_openigtlink) as publisher,
        kind(catalogue, host, port, out=out, publisher=publisher, most_scans=scans, idle_s=idle_seconds) as server,
    ):
        for address in publisher.addresses.values():
            typer.echo(f"Publishing on {address}")
        typer.echo(f"Listening on {server.address}")
        server.serve()
