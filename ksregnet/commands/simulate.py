"""`ksregnet simulate`."""

import inspect
import os
import shlex
from collections.abc import Callable
from copy import copy
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ksregnet.flags import _option, given
from ksregnet_core.errors import InputError
from simulators.interrupts import insistent_ctrl_c
from simulators.ocmr import download
from simulators.settings import CineSettings, PhantomSettings

if TYPE_CHECKING:
    from simulators.scan import Scan

FIELDS = PhantomSettings.model_fields | CineSettings.model_fields
LATE_S = 0.1  # more than this behind the scanner's pace is worth a word


def _with_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give the command a flag for each of the simulator's settings. A flag that is left out arrives as None."""
    signature = inspect.signature(command)
    *parameters, _ = signature.parameters.values()
    for name, field in FIELDS.items():
        optional: Any = copy(field)
        optional.annotation |= None
        command.__annotations__[name] = flag = _option(optional)
        parameters.append(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=flag))
    command.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    return command


@_with_options
@insistent_ctrl_c()
def simulate(
    source: Annotated[
        str, typer.Argument(help="phantom; an OCMR file or its name; a NIfTI or DICOM cine; or a radial MRD file.")
    ],
    to: Annotated[
        str, typer.Option(help="An address to serve a tracker at, or a new .h5 file.")
    ] = "tcp://127.0.0.1:5555",
    paced: Annotated[
        bool | None,
        typer.Option("--paced/--flat-out", help="Keep the scanner's pace. Default: paced, but flat out to a file."),
    ] = None,
    wait: Annotated[float, typer.Option(min=0, max=86_400, help="Seconds to wait for a tracker to join.")] = 60,
    mask: Annotated[Path | None, typer.Option(help="Phantom: write the tumour at end-exhale, as NIfTI.")] = None,
    truth: Annotated[Path | None, typer.Option(help="Phantom: write its centre in each frame, as CSV.")] = None,
    image: Annotated[Path | None, typer.Option(help="Write the first phase as NIfTI, to draw contours on.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace output files that exist.")] = False,
    group: Annotated[str | None, typer.Option(help="The HDF5 group to read, if the file holds several scans.")] = None,
    ocmr_url: Annotated[str, typer.Option(help="Where OCMR files are fetched from.")] = download.BASE_URL,
    ocmr_cache: Annotated[Path | None, typer.Option(help="Where they are kept. Default: the user's cache.")] = None,
    **options: Any,
) -> None:
    """Play a source as a live radial scanner, or write its scan to an MRD file."""
    from threadpoolctl import threadpool_limits

    from ksregnet_core.formats.mrd_writers import ScanWriter
    from ksregnet_core.formats.zeromq import ScannerEnd
    from simulators import sources
    from simulators.messages import file_messages, scan_messages
    from simulators.scanner import play, publish

    file = None if to.startswith("tcp://") else Path(to)
    if file and ("://" in to or file.suffix.lower() not in sources.MRD_SUFFIXES):
        raise InputError(f"--to takes an address like tcp://127.0.0.1:5555 or a file like scan.h5, not {to}")
    if (mask or truth) and source != sources.PHANTOM:
        raise InputError("only the phantom has a --mask and a --truth: draw contours on what --image writes")
    if sources.names_a_download(source):
        download.refuse_undersampled(source)
        typer.echo(f"Fetching {source}, unless it is in the cache. {download.TERMS}.", err=True)
        source = str(download.fetch(source, ocmr_url, ocmr_cache))
    _check_outputs(source, [mask, image], [file, truth], overwrite)
    threadpool_limits(1, "blas")  # its idle threads would spin on the tracker's cores

    scan = sources.open_source(source, given(options), group)
    messages = file_messages(scan, group) if isinstance(scan, Path) else scan_messages(scan)
    if file:
        _export(scan, image, mask, truth, overwrite)
        with ScanWriter(file, overwrite) as writer:
            _announce(scan, to, mask)
            played = play(messages, writer.write, bool(paced))
    else:
        with ScannerEnd(to, wait) as scanner:
            _export(scan, image, mask, truth, overwrite)
            _announce(scan, scanner.address, mask)
            played = publish(messages, scanner, paced is not False)
    late = f", at worst {played.most_late_s:.2f} s behind the scanner's pace" if played.most_late_s > LATE_S else ""
    typer.echo(f"{'Wrote' if file else 'Sent'} {played.readouts:,} readouts in {played.seconds:.1f} s{late}.")


def _check_outputs(source: str, niftis: list[Path | None], others: list[Path | None], overwrite: bool) -> None:
    """Refuse every output that could not be written, before any is."""
    from ksregnet_core.formats.nifti import is_nifti

    taken = {Path(source).resolve()}
    for path in filter(None, niftis + others):
        if path in niftis and not is_nifti(path):
            raise InputError(f"{path}: a NIfTI file's name ends in .nii or .nii.gz")
        if path.resolve() in taken or (path.exists() and Path(source).exists() and path.samefile(source)):
            raise InputError(f"{path} is named twice: the source and each output need a file of their own")
        if os.path.lexists(path) and not overwrite:
            raise InputError(f"{path} already exists: choose another name, or replace it with --overwrite")
        if not path.parent.is_dir():
            raise InputError(f"cannot write {path}: there is no folder {path.parent}")
        taken.add(path.resolve())


def _export(scan: "Scan | Path", image: Path | None, mask: Path | None, truth: Path | None, overwrite: bool) -> None:
    from simulators import exports
    from simulators.phantom import PhantomScan

    if image:
        if isinstance(scan, Path):
            raise InputError("a radial MRD file is replayed as it is, and has no --image to write")
        exports.write_image(scan, image, overwrite)
    if mask and isinstance(scan, PhantomScan):
        exports.write_mask(scan, mask, overwrite)
    if truth and isinstance(scan, PhantomScan):
        exports.write_truth(scan, truth, overwrite)


def _announce(scan: "Scan | Path", where: str, mask: Path | None) -> None:
    """Say what will be played, and give the command that tracks it."""
    command = ["ksregnet", "track", where, *(["--contours", str(mask)] if mask else [])]
    if not isinstance(scan, Path):
        sampler, size = scan.sampler, " x ".join(map(str, scan.geometry.shape[::-1]))
        command += ["--spokes", str(sampler.spokes), "--prior-spokes", str(sampler.prior_spokes)]
        typer.echo(
            f"{size}, {sampler.settings.acquisition}, {scan.coils} coils: a lead-in of {sampler.lead_in_s:.1f} s, "
            f"then {sampler.frames:,} frames of {1000 * sampler.frame_readouts * sampler.tr_s:.0f} ms."
        )
    typer.echo(f"Track it with:\n  {shlex.join([*command, '--out', 'run'])}")
