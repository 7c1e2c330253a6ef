"""A long scan, flat out through a server: no frame may be lost, and its memory must stay flat."""

from collections.abc import Iterator
from dataclasses import dataclass

from ksregnet.benchmark.processes import resident_mb
from ksregnet.driving import fitting_pipeline, with_tumour
from ksregnet_core.formats.messages import TICK_S, Acquisition, set_fields
from ksregnet_core.formats.tcp import connect
from ksregnet_core.formats.zeromq import JOIN_TIMEOUT_S
from ksregnet_core.stream.clock import TICKS_A_DAY
from simulators.client import drive
from simulators.messages import Timed, scan_messages
from simulators.phantom import PhantomScan
from simulators.scan import NOISE_READOUTS
from simulators.settings import ServerTestSettings
from simulators.verdict import Verdict, judge

PHANTOM = {"matrix": 48, "coils": 1, "readout_oversampling": 1, "prior_spokes": 144}
LOOP_S = 8  # of the phantom's breathing, which is played over and over
MEMORY_READINGS, MOST_GROWTH_MB = 20, 30


@dataclass(frozen=True)
class Soak:
    spokes: int
    seconds: float
    memory_mb: list[float]  # the server's, evenly through the scan
    verdict: Verdict


def soak(address: str, pid: int, seconds: float, spokes: int) -> Soak:
    """`seconds` of scan to the server at `address`, which is process `pid` here, with `spokes` in a frame."""
    scan, memory_mb = PhantomScan(**PHANTOM, spokes=spokes, duration=seconds), []

    def watched() -> Iterator[Timed]:
        every = max(len(scan.sampler) // MEMORY_READINGS, 1)
        for number, timed in enumerate(with_tumour(_looped(scan), scan), 1):
            if number % every == 0:
                memory_mb.append(resident_mb(pid))
            yield timed

    with connect(address, JOIN_TIMEOUT_S) as connection:
        exchange = drive(watched(), connection, fitting_pipeline(scan, keep=True), paced=False)
    verdict = judge(exchange, scan.sampler, None, ServerTestSettings.parse({}), paced=False)
    early = len(memory_mb) // 4
    if early and (growth := max(memory_mb[early:]) - max(memory_mb[:early])) > MOST_GROWTH_MB:
        verdict.failures.append(f"the server's memory grew by {growth:.0f} MB after the first quarter of the scan")
    return Soak(len(scan.sampler), exchange.played.seconds if exchange.played else 0, memory_mb, verdict)


def _looped(scan: PhantomScan) -> Iterator[Timed]:
    """`scan`, with a few seconds of spokes going forwards and backwards under counters that run on.

    Its clock passes midnight half way, where a scanner's time stamps wrap.
    """
    sampler = scan.sampler
    header, *readouts, close = scan_messages(PhantomScan(**PHANTOM, spokes=sampler.spokes, duration=LOOP_S))
    before = NOISE_READOUTS + sampler.lead_in_readouts
    loop = readouts[before:-1] + readouts[-2 : before - 1 : -1]
    yield header
    for count in range(NOISE_READOUTS + len(sampler)):
        _, readout = readouts[count] if count < before else loop[(count - before) % len(loop)]
        assert isinstance(readout, Acquisition)
        spoke = count - NOISE_READOUTS
        stamp = round((spoke - len(sampler) // 2) * sampler.tr_s / TICK_S) % TICKS_A_DAY
        counters = {"scan_counter": count + 1, "acquisition_time_stamp": stamp, "kspace_encode_step_1": max(spoke, 0)}
        set_fields(readout.head, counters)
        yield spoke * sampler.tr_s, readout
    yield close
