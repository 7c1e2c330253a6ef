"""`ksregnet evaluate`."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from ksregnet.evaluation.options import Form, Options, Schooling
from ksregnet.flags import Device
from ksregnet_core.errors import InputError

if TYPE_CHECKING:
    from ksregnet.evaluation.cases import Case
    from ksregnet.training.loop import Training

STUDIES = "methods (the default), spokes, undersampling, transfer, prior or phase-maps"


def evaluate(
    data: Annotated[
        list[str], typer.Argument(help=".npz, NIfTI, DICOM or OCMR cines, folders of those, or `phantom`.")
    ],
    out: Annotated[Path, Option(help="Folder for the CSV files and the report. An unfinished run there goes on.")],
    method: Annotated[
        list[str] | None,
        Option(metavar="[LABEL:]METHOD[=WEIGHTS]", help="May be repeated; the others are tested against the first."),
    ] = None,
    study: Annotated[list[str] | None, Option(metavar="NAME[=LEVEL,...]", help=f"{STUDIES}; may be repeated.")] = None,
    labels: Annotated[
        Path | None, Option(exists=True, file_okay=False, help="Folder of labels, each named as its cine.")
    ] = None,
    structure: Annotated[str | None, Option(help="The name or number of one, where labels hold several.")] = None,
    form: Annotated[
        Form | None, Option("--as", help="Score 2D slices or 3D volumes. Default: cines whole, the rest as slices.")
    ] = None,
    every: Annotated[int, Option(min=1, help="Take every Nth case.")] = Options.every,
    frames: Annotated[int | None, Option(min=1, help="Score only the first so many frames of a case.")] = None,
    phantoms: Annotated[int, Option(min=1, max=100, help="How many subjects `phantom` gives.")] = Options.phantoms,
    spokes: Annotated[int, Option(min=1, max=4096, help="In a frame, unless a study varies it.")] = Options.spokes,
    coils: Annotated[int, Option(min=1, max=64, help="Simulated receive coils.")] = Options.coils,
    snr: Annotated[float, Option(min=0.01, max=1e9, help="Of tissue in a fully sampled image.")] = Options.snr,
    readout_oversampling: Annotated[
        float, Option(min=1, max=4, help="A spoke's samples per pixel.")
    ] = Options.readout_oversampling,
    seed: Annotated[int, Option(min=0, help="Of angles, phase, noise and training.")] = Options.seed,
    folds: Annotated[int | None, Option(min=2, help="Cross-validate by subject: train for each fold.")] = None,
    train: Annotated[list[str] | None, Option(help="Other data to train on; may be repeated.")] = None,
    steps: Annotated[int, Option(min=1, help="Length of each training.")] = Schooling.steps,
    slices: Annotated[int | None, Option(min=1, help="Size of a training batch. Default: one for a CPU.")] = None,
    window: Annotated[int | None, Option(min=32, help="As for train.")] = None,
    demodulate: Annotated[bool, Option("--demodulate", help="As for train, but not in phase-maps.")] = False,
    abdomens: Annotated[int, Option(min=1, help="As for train.")] = Schooling.abdomens,
    models: Annotated[Path | None, Option(help="Where models are kept and looked for. Default: OUT/models.")] = None,
    add: Annotated[bool, Option("--add", help="Add methods or studies to a finished evaluation.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the folder's results. Models are kept.")] = False,
    device: Device = "auto",
) -> None:
    """Score methods beside no tracking, on spokes simulated from labelled cines or the phantom."""
    from pipelines.threads import sleep_when_idle, use_threads

    sleep_when_idle()
    from ksregnet.evaluation import tables
    from ksregnet.evaluation.folder import REPORT
    from ksregnet.evaluation.run import Evaluation, Request
    from ksregnet.report.summary import counted

    if add and overwrite:
        raise InputError("give --add or --overwrite, not both")
    if math.isnan(snr + readout_oversampling):
        raise InputError("--snr and --readout-oversampling must be numbers")
    use_threads(None)
    methods, studies = method or ["iterated"], study or ["methods"]
    evaluation = Evaluation(
        Request(data, out, methods, studies, labels, train or [], models, add, overwrite, device),
        Options(spokes, coils, snr, readout_oversampling, seed, form, structure, phantoms, every, frames, folds),
        Schooling(steps, slices, window, demodulate, abdomens),
    )
    if evaluation.models.withheld:
        print(f"Left out of --train, because they are scored: {counted(evaluation.models.withheld, 'subject')}.")
    try:
        comparisons = evaluation.run(_follow, _watch)
    except KeyboardInterrupt:
        print(f"Stopped. What is done is in {out}: the same command{', without --overwrite,' * overwrite} goes on.")
        raise
    print(*map(tables.as_text, comparisons), f"{tables.KEY}\nReport: {out / REPORT}", sep="\n\n")


def _follow(training: "Training") -> None:
    from ksregnet.commands.train import follow

    follow(training, math.inf)


def _watch(cases: list["Case"]) -> Iterator["Case"]:
    from rich.console import Console
    from rich.progress import track

    console = Console(stderr=True)
    yield from track(cases, "scoring cases", console=console, transient=True, disable=not console.is_terminal)
