"""`ksregnet demo`."""

from pathlib import Path
from typing import Annotated

import typer

from ksregnet.flags import View


def demo(
    volume: Annotated[bool, typer.Option("--3d", help="Track a volume, from a stack-of-stars.")] = False,
    out: Annotated[Path, typer.Option(help="The run's folder; if it holds a run, OUT-2 and so on.")] = Path(
        "ksregnet-demo"
    ),
    seconds: Annotated[float, typer.Option(min=0.5, max=3600, help="How long to track, after the lead-in.")] = 15,
    view: View = False,
) -> None:
    """Track a tumour in the breathing phantom, streamed live over ZeroMQ, and write a report."""
    from ksregnet.demonstration import demonstrate

    typer.echo(
        f"Scanning the {'3D' if volume else '2D'} phantom: a lead-in for the prior, then {seconds:g} s of tracking."
    )
    typer.echo(demonstrate(out, volume, seconds, view))
