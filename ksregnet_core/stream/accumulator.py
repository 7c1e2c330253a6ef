"""The way in: give it every readout of a scan, and it gives back the lead-in and then each frame."""

from collections import Counter
from collections.abc import Iterator

from ksregnet_core.errors import ScanError
from ksregnet_core.formats.header import ScanHeader
from ksregnet_core.formats.messages import Acquisition, Waveform
from ksregnet_core.formats.prior_file import Setup
from ksregnet_core.settings import AccumulatorSettings
from ksregnet_core.stream.assembler import Assembler, Reading
from ksregnet_core.stream.census import Census
from ksregnet_core.stream.counter import ScanCounter
from ksregnet_core.stream.layout import kind_of
from ksregnet_core.stream.readouts import LAST, NoiseScans, is_imaging, is_noise
from ksregnet_core.stream.spokes import Spokes

TALLIES = ("spokes_received", "noise_readouts", "other_readouts", "lost_readouts", "repeated_readouts")


class Accumulator:
    """Clear `has_lead_in` before the first spoke if the prior is a saved one.

    Set `skimming` after the first frame to have the rest of the scan only checked and counted, by its headers.
    """

    def __init__(self, settings: AccumulatorSettings, header: ScanHeader) -> None:
        if settings.prior_seconds and settings.prior_spokes:
            raise ScanError("prior_spokes and prior_seconds are both set: give one of them")
        self._settings, self._header, self._kind = settings, header, kind_of(header)
        self._noise, self._counter = NoiseScans(), ScanCounter()
        self._census: Census | None = None  # from the first spoke until there is an assembler
        self._assembler: Assembler | None = None
        self.has_lead_in, self.skimming = True, False
        self._contrast: int | None = None  # that of the first spoke: later echoes are passed over
        self._samples = 0  # of the first spoke
        self._gap = self._usual_gap = 0  # readouts missing since the last spoke, and those that always are
        self._tally = Counter(dict.fromkeys(TALLIES, 0))

    def add(self, readout: Acquisition) -> Iterator[Spokes]:
        """The windows that this readout completes: nearly always none."""
        head = readout.head
        if self.started and self._counter.is_repeat(head.scan_counter, head.acquisition_time_stamp):
            self._tally["repeated_readouts"] += 1
            return
        self._gap += self._counter.advance(head.scan_counter, head.acquisition_time_stamp)
        if is_noise(head):
            self._tally["noise_readouts"] += 1
            if not self.started:
                self._noise.add(readout)
        elif not self._is_spoke(readout):
            self._tally["other_readouts"] += 1
        else:
            self._tally["spokes_received"] += 1
            gap, self._gap = self._gap, 0
            yield from self._assemble(self._assembler, readout, gap) if self._assembler else self._hold(readout, gap)
        if not self.started:
            self._tally["lost_readouts"] += self._gap
            self._gap = 0

    @property
    def started(self) -> bool:
        """Whether a spoke has come."""
        return self._contrast is not None

    @property
    def reading(self) -> Reading:
        """From the first window on."""
        assert self._assembler
        return self._assembler.reading()

    @property
    def setup(self) -> Setup:
        """What a saved prior must fit."""
        assert self._assembler and self._assembler.setup, "it is known from the first window on"
        return self._assembler.setup

    def notice(self, waveform: Waveform) -> None:
        self._counter.excuse(waveform.head.scan_counter)

    def release(self) -> list[Spokes]:
        """The scan is over: the windows of any spokes that were held for slices or partitions that never came."""
        return list(self._begin(self._census)) if self._census else []

    def finish(self) -> list[Spokes]:
        """As `release`, but it raises `ScanError` if the scan gave no frame."""
        last = self.release()
        if not self._assembler:
            raise ScanError("the scan holds no imaging readouts")
        self._tally["lost_readouts"] += self._gap
        windows, lanes = self._assembler.windows, self._assembler.layout.lanes
        if windows.frames:
            return last
        received, lost = self._tally["spokes_received"], self._tally["lost_readouts"]
        needed = lanes * (windows.prior_spokes + self._assembler.spokes)
        if windows.place >= needed:
            raise ScanError(
                f"no frame is complete: of {received} spokes, some slices or partitions got too few, "
                f"and scan_counter shows {lost} lost readouts"
            )
        if windows.lead_in and (seconds := self._settings.prior_seconds):
            raise ScanError(f"the scan's {received} spokes end within the lead-in of {seconds:g} s (prior_seconds)")
        raise ScanError(
            f"the scan is too short: it has {received} spokes, and the first frame needs {needed} "
            f"({windows.prior_spokes} for the prior and {self._assembler.spokes} for a frame"
            + (f", in each of {lanes} slices or partitions)" if lanes > 1 else ")")
        )

    def facts(self) -> dict[str, int | str]:
        """What has come so far. It may be asked from another thread."""
        facts: dict[str, int | str] = {"acquisition": str(self._kind), **self._tally}
        if self._assembler:
            windows, lanes = self._assembler.windows, self._assembler.layout.lanes
            facts |= {
                "spokes_per_frame": self._assembler.spokes * lanes,
                "lead_in_spokes": windows.prior_spokes * lanes,
                "frames_measured": windows.frames,
                "frames_incomplete": windows.dropped,
                "spokes_left_over": windows.left_over,
            }
        return facts

    def _is_spoke(self, readout: Acquisition) -> bool:
        """Some scans end with a short readout that only marks the end."""
        head = readout.head
        marks_the_end = head.flags & LAST and 2 * head.number_of_samples <= self._samples
        first_echo = self._contrast in (None, head.idx.contrast)
        return first_echo and not marks_the_end and is_imaging(head, self._header.encoding)

    def _hold(self, spoke: Acquisition, gap: int) -> Iterator[Spokes]:
        if not self._census:
            self._census = Census(self._settings, self._header, self.has_lead_in)
            self._contrast, self._samples = spoke.head.idx.contrast, spoke.head.number_of_samples
            self._counter.forget_pace()
        if self._census.add(spoke, gap):
            yield from self._begin(self._census)

    def _begin(self, census: Census) -> Iterator[Spokes]:
        self._census, self._usual_gap = None, census.usual_gap()
        lost, *gaps = census.gaps
        lost = max(lost - self._usual_gap, 0)
        self._tally["lost_readouts"] += lost
        assembler = Assembler(self._settings, self._header, census.spokes, self._noise, lost, self.has_lead_in)
        self._assembler, self._kind = assembler, assembler.layout.kind
        for spoke, gap in zip(census.spokes, [0, *gaps], strict=True):
            yield from self._assemble(assembler, spoke, gap)

    def _assemble(self, assembler: Assembler, spoke: Acquisition, gap: int) -> Iterator[Spokes]:
        lost = max(gap - self._usual_gap, 0)
        self._tally["lost_readouts"] += lost
        if self.skimming:
            assembler.skim(spoke, lost)
            return
        if lost:
            yield from assembler.skip(lost)
        yield from assembler.add(spoke)
