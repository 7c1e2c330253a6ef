"""`ksregnet inspect`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from ksregnet.flags import Group, given, with_groups
from ksregnet_core.settings import AccumulatorSettings


@with_groups(AccumulatorSettings)
def inspect(
    file: Annotated[Path, typer.Argument(help="An MRD scan, a saved prior, or a run's images.h5.")],
    group: Group = None,
    **settings: Any,
) -> None:
    """Say what a file holds, and whether `track` takes it with these settings. Nothing about the patient is shown."""
    from ksregnet.inspection import describe

    rows = describe(file, AccumulatorSettings.parse(given(settings)), group)
    width = max(map(len, rows))
    typer.echo("\n".join(f"{label:<{width}}  {words}" for label, words in rows.items()))
