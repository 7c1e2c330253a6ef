"""`ksregnet train`."""

from pathlib import Path
from typing import Annotated

import typer


def train(
    out: Annotated[Path, typer.Option(help="Folder for the checkpoint and the weights. A run found there is resumed.")],
    data: Annotated[
        Path | None,
        typer.Argument(exists=True, file_okay=False, help="Folder of .npz cines and pairs. Without it: phantoms only."),
    ] = None,
    steps: Annotated[int, typer.Option(min=1, help="Length of the whole run.")] = 25_000,
    slices: Annotated[int, typer.Option(min=1, help="Size of a batch, in slices of 128 x 128. On a CPU, try 6.")] = 48,
    abdomens: Annotated[int, typer.Option(min=1, help="Random abdomens to make; each takes 30 MB.")] = 96,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    minutes: Annotated[float, typer.Option(min=0, help="Pause at a checkpoint after this long.")] = float("inf"),
    device: Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")] = "auto",
) -> None:
    """Train the weights of the iterated method. Ctrl-C leaves a checkpoint, from which the same command resumes."""
    import torch
    from rich.progress import MofNCompleteColumn, Progress

    from ksregnet.training.loop import Recipe, Training
    from ksregnet_core.devices import choose_device

    torch.set_float32_matmul_precision("high")
    training = Training(data, out, Recipe(steps, slices, abdomens, seed), choose_device(device))
    if training.step:
        print(f"Resuming from the checkpoint at step {training.step}.")
    with (
        Progress(*Progress.get_default_columns(), MofNCompleteColumn()) as progress,
        (out / "losses.log").open("a") as log,
    ):
        bar = progress.add_task("training", total=steps, completed=training.step)
        for losses in training.run(minutes * 60):
            terms = " ".join(f"{name} {value:.4f}" for name, value in losses._asdict().items())
            print(f"step {training.step} seconds {training.seconds:.0f} {terms}", file=log, flush=True)
            progress.update(bar, completed=training.step, description=f"field error {losses.field:.3f}")
    if training.step < steps:
        print(f"Paused at step {training.step} of {steps}. The same command goes on from there.")
    else:
        print(f"Wrote {training.result}. Use it with `ksregnet track --weights`.")
