"""`ksregnet prior`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from ksregnet.flags import Group, Source, given, with_groups
from ksregnet_core.settings import LeadInSettings


@with_groups(LeadInSettings)
def prior(
    source: Source,
    out: Annotated[Path, typer.Option(help="A new or empty folder for prior.h5, prior.nii.gz and dicom/.")],
    group: Group = None,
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
