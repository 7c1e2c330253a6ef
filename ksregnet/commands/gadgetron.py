"""`ksregnet gadgetron`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from ksregnet.commands.serve import serve
from ksregnet.flags import given, with_groups
from ksregnet_core.gating.settings import GateSettings
from ksregnet_core.settings import GROUPS

NODE_DEFAULTS = {"port": 18000, "scans": 20}  # a chain of one node for each gadget counts as five scans
HomeOption = Annotated[
    Path | None, typer.Option(help="Gadgetron's folder. Default: GADGETRON_HOME, or that of gadgetron on the PATH.")
]

gadgetron = typer.Typer(help="Run under a Gadgetron server.", no_args_is_help=True)


@gadgetron.command()
@with_groups(*GROUPS, GateSettings)
def install(
    home: HomeOption = None,
    connect: Annotated[
        str | None, typer.Option(metavar="<host:port>", help="Have the server dial a running `gadgetron node` there.")
    ] = None,
    prefix: Annotated[str, typer.Option(help="How the files' names begin: liver gives liver_2d.xml.")] = "ksregnet",
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace files that are there and differ.")] = False,
    **settings: Any,
) -> None:
    """Put the pipelines where Gadgetron looks for them. Each flag for a setting is written in as a property."""
    from pipelines.installation import install as installer
    from pipelines.installation.home import find_home

    for path in installer.install(find_home(home), given(settings), connect, prefix, overwrite):
        typer.echo(path)


@gadgetron.command()
def check(home: HomeOption = None) -> None:
    """Say what the server's Python lacks. Run it as the server's user, with the server's PATH."""
    from pipelines.installation.check import faults, installed_pipelines, server_python
    from pipelines.installation.home import find_home

    place, python = find_home(home), server_python()
    typer.echo(f"Gadgetron's home: {place.root}\nIts Python: {python[0] if python else 'none'}")
    if found := faults(place):
        typer.echo("\n".join(f"Fault: {fault}" for fault in found))
        raise typer.Exit(1)
    typer.echo(f"Ready: {', '.join(path.name for path in installed_pipelines(place))}")


gadgetron.command(
    "node",
    help="Stay warm, as a node that Gadgetron dials. A flag is the default for a property that a pipeline leaves out.",
    context_settings={"default_map": NODE_DEFAULTS},
)(serve)
