"""`ksregnet simulate`."""

import os
import shlex
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ksregnet.flags import Group, given, with_groups
from ksregnet_core.errors import InputError
from simulators.ocmr import download
from simulators.settings import CineSettings, FaultSettings, PhantomSettings, ServerTestSettings

if TYPE_CHECKING:
    from ksregnet_core.formats.messages import Config, ConfigName
    from simulators.messages import Timed
    from simulators.scan import Scan
    from simulators.scanner import Played

LATE_S = 0.1  # more than this behind the scanner's pace is worth a word
LEAST_WAIT_S = 1
Ready = Callable[[str | None], None]  # called once the output is open, with where a tracker can read it


@with_groups(PhantomSettings, CineSettings, FaultSettings, ServerTestSettings)
def simulate(
    source: Annotated[
        str, typer.Argument(help="phantom; an OCMR file or its name; a NIfTI or DICOM cine; or a radial MRD file.")
    ],
    to: Annotated[
        str, typer.Option(help="tcp:// to serve a tracker, mrd:// to drive an MRD server, or a new .h5 file.")
    ] = "tcp://127.0.0.1:5555",
    paced: Annotated[
        bool | None,
        typer.Option("--paced/--flat-out", help="Keep the scanner's pace. Default: paced, but flat out to a file."),
    ] = None,
    wait: Annotated[float, typer.Option(min=0, max=86_400, help="Seconds to wait for a tracker or a server.")] = 60,
    pipeline: Annotated[
        str | None, typer.Option(help="mrd://: a name that the server knows, or a file. Default: the shipped one.")
    ] = None,
    mask: Annotated[Path | None, typer.Option(help="Phantom: write the tumour at end-exhale, as NIfTI.")] = None,
    truth: Annotated[Path | None, typer.Option(help="Phantom: write its centre in each frame, as CSV.")] = None,
    image: Annotated[Path | None, typer.Option(help="Write the first phase as NIfTI, to draw contours on.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace output files that exist.")] = False,
    group: Group = None,
    ocmr_url: Annotated[str, typer.Option(help="Where OCMR files are fetched from.")] = download.BASE_URL,
    ocmr_cache: Annotated[Path | None, typer.Option(help="Where they are kept. Default: the user's cache.")] = None,
    **options: Any,
) -> None:
    """Play a source as a live radial scanner, test an MRD server with it, or write its scan to an MRD file."""
    from threadpoolctl import threadpool_limits

    from simulators import sources
    from simulators.faults import with_faults
    from simulators.messages import file_messages, scan_messages

    options = given(options)
    faults, limits = (_take(options, kind) for kind in (FaultSettings, ServerTestSettings))
    file = None if to.startswith(("tcp://", "mrd://")) else Path(to)
    if file and ("://" in to or file.suffix.lower() not in sources.MRD_SUFFIXES):
        raise InputError(f"--to takes tcp://HOST:PORT, mrd://HOST:PORT or a file like scan.h5, not {to}")
    if (pipeline or limits.model_fields_set) and not to.startswith("mrd://"):
        raise InputError("--pipeline, --send-mask and the --max limits are for a server: give --to mrd://HOST:PORT")
    if (mask or truth or limits.max_error_mm) and source != sources.PHANTOM:
        raise InputError("only the phantom has a --mask, a --truth and an error: draw contours on what --image writes")
    if sources.names_a_download(source):
        download.refuse_undersampled(source)
        typer.echo(f"Fetching {source}, unless it is in the cache. {download.TERMS}.", err=True)
        source = str(download.fetch(source, ocmr_url, ocmr_cache))
    _check_outputs(source, [mask, image], [file, truth], overwrite)
    threadpool_limits(1, "blas")  # its idle threads would spin on the tracker's cores

    scan = sources.open_source(source, options, group)
    if isinstance(scan, Path):
        messages = with_faults(file_messages(scan, group), faults)
    else:
        messages = with_faults(scan_messages(scan), faults, scan.sampler.lead_in_s)

    def ready(where: str | None) -> None:
        _export(scan, image, mask, truth, overwrite)
        _announce(scan, where, mask)

    if file:
        _to_file(messages, file, overwrite, bool(paced), ready)
    elif to.startswith("tcp://"):
        _to_tracker(messages, to, wait, paced is not False, ready)
    else:
        from ksregnet.driving import fitting_pipeline, named_pipeline

        config = named_pipeline(pipeline) if pipeline else fitting_pipeline(scan, paced is False, group)
        _to_server(messages, scan, to, wait, paced is not False, ready, config, limits)


def _take(options: dict[str, Any], kind: Any) -> Any:
    return kind.parse({name: options.pop(name) for name in kind.model_fields if name in options})


def _to_file(messages: Iterable["Timed"], file: Path, overwrite: bool, paced: bool, ready: Ready) -> None:
    from ksregnet_core.formats.mrd_writers import ScanWriter
    from simulators.scanner import play

    with ScanWriter(file, overwrite) as writer:
        ready(str(file))
        played = play(messages, writer.write, paced)
    _sum_up("Wrote", played)


def _to_tracker(messages: Iterable["Timed"], address: str, wait_s: float, paced: bool, ready: Ready) -> None:
    from ksregnet_core.formats.zeromq import ScannerEnd
    from simulators.scanner import publish

    with ScannerEnd(address, wait_s) as scanner:
        ready(scanner.address)
        _sum_up("Sent", publish(messages, scanner, paced))


def _to_server(
    messages: Iterable["Timed"],
    scan: "Scan | Path",
    address: str,
    wait_s: float,
    paced: bool,
    ready: Ready,
    pipeline: "Config | ConfigName",
    limits: ServerTestSettings,
) -> None:
    from ksregnet.driving import with_tumour
    from ksregnet_core.formats.tcp import connect
    from simulators.client import drive
    from simulators.phantom import PhantomScan
    from simulators.verdict import judge

    phantom = scan if isinstance(scan, PhantomScan) else None
    typer.echo(f"Waiting up to {wait_s:g} s for the server at {address}.")
    with connect(address, max(wait_s, LEAST_WAIT_S)) as connection:
        ready(None)
        exchange = drive(
            with_tumour(messages, phantom) if phantom and limits.send_mask else messages, connection, pipeline, paced
        )
    if exchange.played:
        _sum_up("Sent", exchange.played)
    verdict = judge(exchange, None if isinstance(scan, Path) else scan.sampler, phantom, limits, paced)
    for line in verdict.lines:
        typer.echo(line)
    if verdict.failures:
        raise InputError("; ".join(verdict.failures))


def _sum_up(verb: str, played: "Played") -> None:
    late = f", at worst {played.most_late_s:.2f} s behind the scanner's pace" if played.most_late_s > LATE_S else ""
    typer.echo(f"{verb} {played.readouts:,} readouts in {played.seconds:.1f} s{late}.")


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


def _announce(scan: "Scan | Path", where: str | None, mask: Path | None) -> None:
    """Say what will be played, and give the command that tracks it."""
    command = ["ksregnet", "track", str(where), *(["--contours", str(mask), "--contours-fit"] if mask else [])]
    if not isinstance(scan, Path):
        sampler, size = scan.sampler, " x ".join(map(str, scan.geometry.shape[::-1]))
        command += ["--spokes", str(sampler.spokes), "--prior-spokes", str(sampler.prior_spokes)]
        typer.echo(
            f"{size}, {sampler.settings.acquisition}, {scan.coils} coil{'s' * (scan.coils > 1)}: "
            f"a lead-in of {sampler.lead_in_s:.1f} s, "
            f"then {sampler.frames:,} frames of {1000 * sampler.frame_readouts * sampler.tr_s:.0f} ms."
        )
    if where:
        typer.echo(f"Track it with:\n  {shlex.join([*command, '--out', 'run'])}")
