"""`ksregnet bench`."""

from enum import StrEnum
from typing import Annotated

import typer

from ksregnet.flags import Device
from ksregnet_core.errors import InputError

SPOKES, SOAK_SPOKES = 13, 130


class Part(StrEnum):
    ENGINE = "engine"
    INTERFACES = "interfaces"
    SOAK = "soak"
    ACCURACY = "accuracy"
    COMMANDS = "commands"
    LIVE = "live"
    PRIOR = "prior"


TABLES = {Part.COMMANDS, Part.LIVE, Part.PRIOR}  # the parts whose rows can be chosen


class Size(StrEnum):
    SMALL = "small"
    LARGE = "large"


def bench(
    parts: Annotated[list[Part] | None, typer.Argument(help="What to measure. Default: engine and interfaces.")] = None,
    slices: Annotated[list[int] | None, typer.Option(min=1, max=64, help="Repeatable. Default: 1 and 32.")] = None,
    coils: Annotated[
        list[int] | None, typer.Option(min=1, max=64, help="Repeatable. Default: 1, 8 and 32; for interfaces, 8.")
    ] = None,
    matrix: Annotated[int, typer.Option(min=32, max=512)] = 256,
    spokes: Annotated[
        int | None, typer.Option(min=1, max=1000, help="Spokes a slice in each frame. Default: 13; for the soak, 130.")
    ] = None,
    frames: Annotated[
        int | None, typer.Option(min=1, help="Frames to time. Default: 500, 50 in 3D, and 150 for interfaces.")
    ] = None,
    device: Device = "auto",
    threads: Annotated[int | None, typer.Option(min=1, help="For the engine. Default: as for track.")] = None,
    mrd: Annotated[
        list[str] | None, typer.Option(help="Repeatable. Interfaces: also time a server, at mrd://HOST[#PIPELINE].")
    ] = None,
    soak_seconds: Annotated[float, typer.Option(min=10, max=80_000, help="The length of the soak's scan.")] = 3640,
    row: Annotated[
        list[str] | None,
        typer.Option(help="Repeatable. Commands, live or prior: only this row. A wrong name lists the right ones."),
    ] = None,
    size: Annotated[Size | None, typer.Option(help="Commands: only this column.")] = None,
    seconds: Annotated[
        float | None,
        typer.Option(min=0.1, max=3600, help="Live: the scan's length after the lead-in. Default: 10 to 20."),
    ] = None,
) -> None:
    """Measure this machine's times, and the accuracy on the phantom. Keep the machine quiet meanwhile.

    engine times a frame; interfaces, what each way in adds; commands, every command on a small and a large scan; and
    live, the chain beside the simulator. soak plays an hour through the server. accuracy scores the beam, and prior
    the self-gating and the contours.
    """
    parts = parts or [Part.ENGINE, Part.INTERFACES]
    _refuse_idle_flags(parts, mrd, row)
    if Part.ENGINE in parts:
        _engine(matrix, slices or [1, 32], coils or [1, 8, 32], spokes or SPOKES, frames, device, threads)
    if Part.INTERFACES in parts:
        for count in coils or [8]:
            _interfaces(matrix, count, spokes or SPOKES, frames or 150, device, mrd or [])
    if Part.SOAK in parts:
        _soak(soak_seconds, spokes or SOAK_SPOKES, device)
    if Part.ACCURACY in parts:
        _accuracy(device)
    if Part.COMMANDS in parts:
        _commands(row or [], [size] if size else [], device)
    if Part.LIVE in parts:
        _live(row or [], seconds, device)
    if Part.PRIOR in parts:
        _prior(row or [], device)


def _refuse_idle_flags(parts: list[Part], mrd: list[str] | None, row: list[str] | None) -> None:
    if mrd and Part.INTERFACES not in parts:
        raise InputError("--mrd is for `ksregnet bench interfaces`")
    if row and len(TABLES.intersection(parts)) != 1:
        raise InputError("--row is for one of `ksregnet bench commands`, `live` and `prior`")


def _engine(
    matrix: int, slices: list[int], coils: list[int], spokes: int, frames: int | None, device: str, threads: int | None
) -> None:
    from ksregnet.benchmark.engine import Case, compare

    print("Milliseconds from the last spoke, as median / 99th percentile.")
    for case in (Case(matrix, depth, count, spokes) for depth in slices for count in coils):
        ours, paper = compare(case, frames or (500 if case.slices == 1 else 50), device, threads)
        print(f"\n{matrix} x {matrix} x {case.slices}, coils {case.coils}, spokes {spokes}, on {ours.device}")
        for name, timing in (("iterated", ours), ("paper", paper)):
            position, image = map(_pair, (timing.position_ms, timing.image_ms))
            print(f"  {name:9} position {position}   image {image}   peak memory {timing.peak_mb:5.0f} MB")
        split = "".join(f"; {stage} {ms:.2f}" for stage, ms in ours.stages_ms.items())
        print(f"  {paper.image_ms[0] / ours.image_ms[0]:.1f} times faster{split}", flush=True)
        if ours.floor:
            passes, parts_ms = ours.floor
            least, split = sum(parts_ms.values()), "".join(f"; {part} {ms:.2f}" for part, ms in parts_ms.items())
            print(f"  {ours.image_ms[0] / least:.1f} times the floor of {least:.2f}, for {passes:g} passes{split}")


def _interfaces(matrix: int, coils: int, spokes: int, frames: int, device: str, others: list[str]) -> None:
    from ksregnet.benchmark.interfaces import measure

    print(f"\nInterfaces: {matrix} x {matrix}, coils {coils}, spokes {spokes}.")
    print("Milliseconds from a frame's last spoke, as median / 99th percentile.", flush=True)
    for row in measure(matrix, coils, spokes, frames, device, others):
        added = f"   adds {_pair(row.added_ms)}" if row.added_ms else ""
        print(f"  {row.interface:22} to {row.until:14} {row.frames:4} frames {_pair(row.taken_ms)}{added}", flush=True)


def _soak(seconds: float, spokes: int, device: str) -> None:
    from ksregnet.benchmark.processes import own_server
    from ksregnet.benchmark.soak import soak

    print(f"\nSoak: {seconds:g} s of scan, flat out through the server, with {spokes} spokes a frame.", flush=True)
    with own_server(device) as (address, pid):
        result = soak(address, pid, seconds, spokes)
    print(f"  {result.spokes:,} spokes in {result.seconds:.0f} s.", *result.verdict.lines[:1])
    print("  The server's memory through the scan, in MB:", *(f"{mb:.0f}" for mb in result.memory_mb))
    if result.verdict.failures:
        raise InputError("; ".join(result.verdict.failures))


def _accuracy(device: str) -> None:
    from ksregnet.benchmark.accuracy import SCANS, SILENT_MM, measure
    from pipelines.threads import sleep_when_idle

    sleep_when_idle()
    print("\nA minute of the phantom, with a cough, a spell without signal, a bulk shift, spikes and lost spokes.")
    for name, (options, latency_ms) in SCANS.items():
        found = measure(options, latency_ms, device)
        print(
            f"{name}, {found.frames} frames, each decided {latency_ms:g} ms after its last spoke\n"
            f"  mean error {found.error_mm:.2f} mm, against {found.untracked_mm:.2f} mm without tracking\n"
            f"  {found.silent} trusted frames over {SILENT_MM:g} mm; {found.doubted:.1%} of fault-free ones untrusted\n"
            f"  beam on for {found.gate.on_while_outside:.2%} of the time outside the gate, "
            f"and {found.gate.on_while_inside:.1%} of the fault-free time inside",
            flush=True,
        )


def _commands(names: list[str], sizes: list[str], device: str) -> None:
    from pathlib import Path
    from tempfile import TemporaryDirectory, mkdtemp

    from ksregnet.benchmark.commands import ROWS, SIZES, Desk
    from ksregnet.benchmark.tables import chosen, print_table

    rows = chosen(ROWS, names)
    print("\nTime by the clock, and in brackets the processors' time.")
    with TemporaryDirectory() as folder:
        desks = [Desk(size, Path(mkdtemp(dir=folder)), device) for size in chosen(SIZES, sizes)]
        cells = ([title, *(str(step(desk)) for desk in desks)] for title, step in rows)
        print_table(["Step", *(desk.size.title for desk in desks)], cells)


def _live(names: list[str], seconds: float | None, device: str) -> None:
    from ksregnet.benchmark.live import COLUMNS, ROWS, measure
    from ksregnet.benchmark.tables import chosen, print_table

    cases = chosen(ROWS, names)
    print("\nThe phantom through ZeroMQ at a TR of 2.8 ms, with 8 coils unless stated. The first position counts from")
    print("the end of the lead-in. Latency is median / 99th percentile, once the tracker has first caught up.")
    print_table(COLUMNS, (measure(case, seconds, device) for case in cases))


def _prior(names: list[str], device: str) -> None:
    from ksregnet.benchmark.prior import COLUMNS, ROWS
    from ksregnet.benchmark.tables import chosen, print_table

    rows = chosen(ROWS, names)
    print_table(COLUMNS, ([what, scan, figure(device)] for what, scan, figure in rows))


def _pair(ms: tuple[float, float]) -> str:
    return f"{ms[0]:8.2f} /{ms[1]:8.2f}"
