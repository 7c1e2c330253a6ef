"""`ksregnet prior`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from ksregnet.flags import given, with_groups
from ksregnet_core.settings import LeadInSettings


@with_groups(LeadInSettings)
def prior(
    source: Annotated[str, typer.Argument(help="An MRD file, or a live scanner such as tcp://127.0.0.1:5555.")],
    out: Annotated[Path, typer.Option(help="A new or empty folder for prior.h5, prior.nii.gz and dicom/.")],
    group: Annotated[str | None, typer.Option(help="The HDF5 group to read, if the file holds several scans.")] = None,
    **settings: Any,
) -> None:
    """Make the prior from a scan's lead-in, export it for contouring, and save it for later scans."""
    from ksregnet.exports.prior import DICOM, NIFTI, SAVED, export_prior

    made = export_prior(source, out, given(settings), group)
    breath = (
        "gated: it shows end-exhale"
        if made.gated
        else "not gated: it shows the whole lead-in, and is blurred by any breathing in it"
    )
    typer.echo(f"The prior is {breath}.")
    typer.echo(f"Draw on {out / DICOM} or {out / NIFTI}, and track with --prior {out / SAVED}")
