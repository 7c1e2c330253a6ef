"""`ksregnet export`."""

from pathlib import Path
from typing import Annotated

import typer


def export(
    run: Annotated[Path, typer.Argument(help="A folder that `ksregnet track` wrote.")],
    frame: Annotated[int, typer.Option(min=0, help="The frame's number, as in track.csv.")],
    out: Annotated[Path | None, typer.Option(help="A new or empty folder. Default: RUN/frame-N.")] = None,
) -> None:
    """Export one frame: its contours as RTSTRUCT and NIfTI, its image as DICOM and NIfTI, and its field."""
    from ksregnet.exports.frame import export_frame

    out = out or run / f"frame-{frame}"
    trusted = export_frame(run, frame, out)
    typer.echo(f"Frame {frame} is in {out}" + ("" if trusted else ". It was NOT TRUSTED: track.csv says why"))
