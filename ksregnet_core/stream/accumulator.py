"""The way in: give it every readout of a scan, and it gives back the lead-in and then each frame."""

from collections import Counter
from collections.abc import Iterator

from ksregnet_core.errors import InputError
from ksregnet_core.formats.header import ScanHeader
from ksregnet_core.formats.messages import Acquisition, Waveform
from ksregnet_core.formats.prior_file import Setup
from ksregnet_core.settings import AccumulatorSettings
from ksregnet_core.stream.assembler import Assembler
from ksregnet_core.stream.clock import Sequence
from ksregnet_core.stream.layout import Layout
from ksregnet_core.stream.readouts import NoiseScans, is_imaging, is_noise
from ksregnet_core.stream.spokes import Spokes

TALLIES = ("spokes_received", "noise_readouts", "other_readouts", "lost_readouts", "repeated_readouts")


class Accumulator:
    """Clear `has_lead_in` before the first spoke if the prior is a saved one."""

    def __init__(self, settings: AccumulatorSettings, header: ScanHeader) -> None:
        if settings.prior_seconds and settings.prior_spokes:
            raise InputError("prior_spokes and prior_seconds are both set: give one of them")
        self._settings, self._header, self._layout = settings, header, Layout(header)
        self._noise, self._sequence = NoiseScans(), Sequence()
        self._assembler: Assembler | None = None
        self.has_lead_in = True
        self._contrast = 0  # that of the first spoke: later echoes are passed over
        self._tally = Counter(dict.fromkeys(TALLIES, 0))

    def add(self, readout: Acquisition) -> Iterator[Spokes]:
        """The windows that this readout completes: nearly always none."""
        head = readout.head
        if self._assembler and self._sequence.is_repeat(head.scan_counter, head.acquisition_time_stamp):
            self._tally["repeated_readouts"] += 1
            return
        lost = self._sequence.advance(head.scan_counter, head.acquisition_time_stamp)
        self._tally["lost_readouts"] += lost
        if lost and self._assembler:
            yield from self._assembler.skip(lost)
        if is_noise(head):
            self._tally["noise_readouts"] += 1
            if not self._assembler:
                self._noise.add(readout)
        elif not is_imaging(head) or (self._assembler and head.idx.contrast != self._contrast):
            self._tally["other_readouts"] += 1
        else:
            if not self._assembler:
                self._assembler = Assembler(
                    self._settings, self._header, self._layout, readout, self._noise, lost, self.has_lead_in
                )
                self._contrast = head.idx.contrast
            self._tally["spokes_received"] += 1
            yield from self._assembler.add(readout)

    @property
    def started(self) -> bool:
        """Whether a spoke has come."""
        return self._assembler is not None

    @property
    def setup(self) -> Setup:
        """What a saved prior must fit."""
        assert self._assembler and self._assembler.setup, "it is known from the first window on"
        return self._assembler.setup

    def notice(self, waveform: Waveform) -> None:
        self._sequence.excuse(waveform.head.scan_counter)

    def finish(self) -> None:
        """The scan is over. Raises `InputError` if it gave no frame."""
        if not self._assembler:
            raise InputError("the scan holds no imaging readouts")
        windows, lanes = self._assembler.windows, self._layout.lanes
        if windows.frames:
            return
        received, lost = self._tally["spokes_received"], self._tally["lost_readouts"]
        needed = lanes * (windows.prior_spokes + self._assembler.spokes)
        if windows.place >= needed:
            raise InputError(
                f"no frame is complete: of {received} spokes, some slices or partitions got too few, "
                f"and scan_counter shows {lost} lost readouts"
            )
        if windows.lead_in and (seconds := self._settings.prior_seconds):
            raise InputError(f"the scan's {received} spokes end within the lead-in of {seconds:g} s (prior_seconds)")
        raise InputError(
            f"the scan is too short: it has {received} spokes, and the first frame needs {needed} "
            f"({windows.prior_spokes} for the prior and {self._assembler.spokes} for a frame"
            + (f", in each of {lanes} slices or partitions)" if lanes > 1 else ")")
        )

    def facts(self) -> dict[str, int | str]:
        """What has come so far. It may be asked from another thread."""
        facts: dict[str, int | str] = {"acquisition": str(self._layout.kind), **self._tally}
        if self._assembler:
            windows = self._assembler.windows
            facts |= {
                "spokes_per_frame": self._assembler.spokes * self._layout.lanes,
                "lead_in_spokes": windows.prior_spokes * self._layout.lanes,
                "frames_measured": windows.frames,
                "frames_incomplete": windows.dropped,
                "spokes_left_over": windows.left_over,
            }
        return facts
