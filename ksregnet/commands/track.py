"""`ksregnet track`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from ksregnet.flags import Group, PublishOpenIGTLink, PublishZeroMQ, Source, View, given, with_groups
from ksregnet_core.errors import ScanError
from ksregnet_core.gating.settings import GateSettings
from ksregnet_core.settings import GROUPS


@contextmanager
def _pointing_to_inspect(source: str) -> Iterator[None]:
    try:
        yield
    except ScanError as refusal:
        if not Path(source).is_file():
            raise
        raise ScanError(f"{refusal}. `ksregnet inspect` describes the file") from None


@with_groups(*GROUPS, GateSettings)
def track(
    source: Source,
    out: Annotated[Path, typer.Option(help="The folder for track.csv, beam.csv, images.h5, run.json and report.html.")],
    pipeline: Annotated[
        str | None, typer.Option(help="A pipeline's XML file. Default: ksregnet_2d.xml or ksregnet_3d.xml, by header.")
    ] = None,
    group: Group = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace a run that the folder holds.")] = False,
    report: Annotated[bool, typer.Option(help="Write report.html and animation.gif after the scan.")] = True,
    view: View = False,
    publish_zeromq: PublishZeroMQ = None,
    publish_openigtlink: PublishOpenIGTLink = None,
    **settings: Any,
) -> None:
    """Track a radial scan, from a file or live. A flag overrides the pipeline's property of the same name."""
    from ksregnet.progress import Progress
    from ksregnet.report import conclude
    from ksregnet.view import live_view
    from pipelines.run import run_scan
    from pipelines.sinks.publisher import Publisher

    with (
        _pointing_to_inspect(source),
        Publisher(publish_zeromq, publish_openigtlink) as publisher,
        live_view(view) as page,
        Progress(source, also=page) as progress,
    ):
        options: dict[str, Any] = {"pipeline": pipeline, "group": group, "overwrite": overwrite}
        run_scan(source, out, given(settings), **options, watcher=progress, publisher=publisher)
    typer.echo(conclude(out, page=report))
