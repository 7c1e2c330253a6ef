"""`ksregnet report`."""

from pathlib import Path
from typing import Annotated

import typer

from ksregnet_core.errors import InputError


def report(
    folder: Annotated[Path, typer.Argument(help="A run's folder.")],
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace a report that the folder holds.")] = False,
) -> None:
    """Write the report of a run that has none, such as one that was interrupted or killed."""
    from ksregnet.report import conclude
    from pipelines.sinks.run_folder import ANIMATION, REPORT

    if not overwrite and any((folder / name).exists() for name in (REPORT, ANIMATION)):
        raise InputError(f"{folder} already holds a report: replace it with --overwrite")
    typer.echo(conclude(folder))
