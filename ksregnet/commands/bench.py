"""`ksregnet bench`."""

from typing import Annotated

import typer


def bench(
    slices: Annotated[list[int] | None, typer.Option(min=1, max=64, help="Repeatable. Default: 1 and 32.")] = None,
    coils: Annotated[list[int] | None, typer.Option(min=1, max=64, help="Repeatable. Default: 1, 8 and 32.")] = None,
    matrix: Annotated[int, typer.Option(min=32, max=512)] = 256,
    spokes: Annotated[int, typer.Option(min=1, max=1000, help="Spokes a slice in each frame.")] = 13,
    frames: Annotated[int | None, typer.Option(min=1, help="Frames to time. Default: 500, and 50 in 3D.")] = None,
    device: Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")] = "auto",
    threads: Annotated[int | None, typer.Option(min=1, help="Default: as for track.")] = None,
) -> None:
    """Time tracking on this machine, beside the paper's chain. Run it when nothing else is busy."""
    from ksregnet.benchmark.engine import Case, compare

    print("Milliseconds from the last spoke, as median / 99th percentile.")
    for case in (Case(matrix, depth, count, spokes) for depth in slices or (1, 32) for count in coils or (1, 8, 32)):
        ours, paper = compare(case, frames or (500 if case.slices == 1 else 50), device, threads)
        print(f"\n{matrix} x {matrix} x {case.slices}, coils {case.coils}, spokes {spokes}, on {ours.device}")
        for name, timing in (("iterated", ours), ("paper", paper)):
            position, image = ("{:8.2f} /{:8.2f}".format(*pair) for pair in (timing.position_ms, timing.image_ms))
            print(f"  {name:9} position {position}   image {image}   peak memory {timing.peak_mb:5.0f} MB")
        split = "".join(f"; {stage} {ms:.2f}" for stage, ms in ours.stages_ms.items())
        print(f"  {paper.image_ms[0] / ours.image_ms[0]:.1f} times faster{split}", flush=True)
