"""`ksregnet train`."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ksregnet.flags import Device, Group, given, with_groups
from ksregnet_core.methods import LEARNED
from ksregnet_core.settings import AccumulatorSettings

if TYPE_CHECKING:
    from ksregnet.training.loop import Training

ITERATED_SLICES = 48


@with_groups(AccumulatorSettings)
def train(
    out: Annotated[Path, typer.Option(help="A new or empty folder, or that of a paused training, which resumes.")],
    data: Annotated[
        list[str] | None,
        typer.Argument(
            help="OCMR, NIfTI, DICOM or .npz cines, folders of those, or `phantom`; or else radial MRD files.",
            show_default=False,
        ),
    ] = None,
    method: Annotated[str, typer.Option(help=f"One of {', '.join(LEARNED)}.")] = "iterated",
    steps: Annotated[int, typer.Option(min=1, help="Length of the whole run.")] = 25_000,
    slices: Annotated[
        int | None, typer.Option(min=1, help="Size of each process's batch. For iterated, 48; on a CPU, try 6.")
    ] = None,
    start: Annotated[
        Path | None, typer.Option("--from", exists=True, dir_okay=False, help="Weights to start from.")
    ] = None,
    volumes: Annotated[bool, typer.Option("--3d", help="Train the 3D network of a KS-RegNet method.")] = False,
    window: Annotated[
        int | None, typer.Option(min=32, help="KS-RegNet methods: learn from windows this wide. On a CPU, try 96.")
    ] = None,
    demodulate: Annotated[
        bool, typer.Option(help="KS-RegNet methods: take the prior's phase out of the inputs, to learn sooner.")
    ] = False,
    spokes: Annotated[
        list[int] | None, typer.Option(min=1, help="Spokes in a frame; repeat it for several. Default: the method's.")
    ] = None,
    phase_maps: Annotated[
        int | None, typer.Option(min=1, help="Synthetic phase maps for each magnitude cine. Default: no limit.")
    ] = None,
    leave_out: Annotated[
        list[str] | None, typer.Option(help="A subject not to train on; may be repeated. Default: every seventh pair.")
    ] = None,
    abdomens: Annotated[int, typer.Option(min=1, help="For iterated: random abdomens to make; each takes 30 MB.")] = 96,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    minutes: Annotated[
        float, typer.Option(min=0, help="Pause at a checkpoint after this long. With --adapt: end within it, or 2.")
    ] = float("inf"),
    device: Device = "auto",
    adapt: Annotated[
        bool, typer.Option("--adapt", help="Adapt the default weights to the patient of one radial scan.")
    ] = False,
    scan_seconds: Annotated[
        float | None, typer.Option(min=0, help="Read so much of each radial scan. Default: all; with --adapt, 60.")
    ] = None,
    group: Group = None,
    **settings: Any,
) -> None:
    """Train a method's weights. Ctrl-C leaves a checkpoint, from which the same command resumes."""
    began = time.monotonic()
    import torch

    from ksregnet.training import processes
    from ksregnet.training.cines import read_cines
    from ksregnet.training.course import Recipe, course_for
    from ksregnet.training.kspace import adapting
    from ksregnet.training.kspace.courses import course_on_spokes
    from ksregnet.training.kspace.scans import Sources
    from ksregnet.training.loop import Training

    scans = Sources.among(data or [], given(settings), group, scan_seconds)
    recipe = Recipe(
        steps=steps,
        slices=slices or (ITERATED_SLICES if method == "iterated" and not scans else None),
        abdomens=abdomens,
        seed=seed,
        method=method,
        spokes=tuple(spokes) if spokes else None,
        phase_maps=phase_maps,
        left_out=tuple(leave_out) if leave_out else None,
        start=str(start) if start else None,
        volumes=volumes,
        window=window,
        demodulate=demodulate,
    )
    torch.set_float32_matmul_precision("high")
    with processes.joined(device) as on:
        if adapt:
            print(adapting.in_words(adapting.adapt(recipe, scans, out, on, began, minutes), out))
        elif scans:
            follow(Training(lambda: course_on_spokes(recipe, scans, on), out, recipe), minutes)
        else:
            follow(Training(lambda: course_for(recipe, read_cines(data or [], volumes), on), out, recipe), minutes)


def follow(training: "Training", minutes: float) -> None:
    """Run it under a progress bar, and say how it ended. Of several processes, only the first speaks."""
    from rich.progress import MofNCompleteColumn, Progress

    steps = training.recipe.steps
    if training.step and training.writes:
        print(f"Resuming from the checkpoint at step {training.step}.")
    with Progress(*Progress.get_default_columns(), MofNCompleteColumn(), disable=not training.writes) as progress:
        bar = progress.add_task("training", total=steps, completed=training.step)
        for losses in training.run(minutes * 60):
            name, value = next(iter(losses.items()))
            progress.update(bar, completed=training.step, description=f"{name} loss {value:.3f}")
    if not training.writes:
        return
    if training.step < steps:
        print(f"Paused at step {training.step} of {steps}. The same command goes on from there.")
    else:
        print(f"Wrote the weights. Track with `--method {training.recipe.method} --weights {training.result}`.")
