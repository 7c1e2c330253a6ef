"""From clean readouts to `Spokes`, once the first spokes have shown what they look like."""

import math
import time
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import ismrmrd
import numpy as np

from ksregnet_core.errors import ScanError
from ksregnet_core.formats.header import Limit, ScanHeader
from ksregnet_core.formats.messages import Acquisition
from ksregnet_core.formats.prior_file import Setup
from ksregnet_core.settings import AccumulatorSettings
from ksregnet_core.stream import shapes, units
from ksregnet_core.stream.angles import DeclaredAngles, with_header_angles
from ksregnet_core.stream.buffer import SpokeBuffer
from ksregnet_core.stream.census import EVIDENCE
from ksregnet_core.stream.clock import Clock
from ksregnet_core.stream.counts import spoke_counts
from ksregnet_core.stream.layout import Kind, Layout
from ksregnet_core.stream.readouts import Cleaner, NoiseScans
from ksregnet_core.stream.spokes import Spokes, Timing
from ksregnet_core.stream.windows import Window, Windows

SHORT_TR_S = 1.5e-3
LOOKED_AT = 512  # of the first spokes


class Reading(NamedTuple):
    """What was made of a scan's spokes."""

    trajectory: str  # where it comes from, and its unit, in words
    readout_fov_mm: float
    lanes: int  # slices or partitions


class Assembler:
    """`lost` readouts came just before the `first` spokes, which are still to be added.

    They may not have been spokes, so they take no place in a window. A scan whose prior was saved has no lead-in.
    """

    def __init__(
        self,
        settings: AccumulatorSettings,
        header: ScanHeader,
        first: Sequence[Acquisition],
        noise: NoiseScans,
        lost: int,
        has_lead_in: bool,
    ) -> None:
        looked_at = first[:LOOKED_AT]
        stored = shapes.stored_trajectories(looked_at)
        self.layout = layout = Layout(header, first, stored)
        self._header, self._spacing_mm = header, header.recon.spacing_mm
        axes = 0 if stored is None else layout.stored_axes
        self._cleaner = cleaner = Cleaner(first[0], axes, noise, settings.conjugate)
        self._clock = clock_of(settings, header, [spoke.head for spoke in first])
        self._angles: DeclaredAngles | None = None
        if stored is None:
            self._declare_angles(with_header_angles(settings, header), first)
        else:
            cleaner.clean(first[0])
            shapes.check_radial(stored[..., :axes])
            self._step = self._readout_step(settings, shapes.centre_sample(stored[..., :axes]), stored)
        layout.encoded_shape(self._step)  # one that is too large is refused now, and not after the lead-in
        if self._angles and lost:
            self._angles.count_from(header.limits.get("kspace_encoding_step_1", Limit()).minimum)
        ball = layout.shape if layout.kind is Kind.KOOSH else None
        self.spokes, room, self._fewest = spoke_counts(settings.spokes, settings.prior_spokes, ball)
        if not has_lead_in:
            room = 0
        elif settings.prior_seconds:  # room for a very short TR: memory that is never written to costs nothing
            readouts = settings.prior_seconds / min(self._clock.tr_s or SHORT_TR_S, SHORT_TR_S)
            room = math.ceil(readouts / layout.lanes) + self.spokes
        else:
            self._check_lead_in(room)
        shape = (cleaner.coils, cleaner.samples)
        lead_in, recent = (
            SpokeBuffer(layout.lanes, depth, shape, layout.stored_axes, layout.volumetric)
            for depth in (room, self.spokes)
        )
        self.windows = Windows(lead_in, recent, settings.stride or self.spokes, settings.prior_seconds)
        self._lost, self._unit = lost, units.Unit("", np.ones(1, np.float32))
        self.setup: Setup | None = None  # known from the first window on
        self._setup_at = partial(
            Setup,
            coils=cleaner.coils,
            whitening=cleaner.whitening,
            conjugate=settings.conjugate,
            frame_of_reference=header.frame_of_reference,
        )

    def skip(self, lost: int) -> Iterator[Spokes]:
        self._lost += lost
        return map(self._spokes, self.windows.skip(lost))

    def add(self, readout: Acquisition) -> Iterator[Spokes]:
        head = readout.head
        lane = self.layout.lane(readout)
        data, trajectory = self._cleaner.clean(readout)
        if self._angles:
            trajectory = self._angles.next(lane, head.idx.kspace_encode_step_1, self._lost)
        time_s = self._clock.read(head.acquisition_time_stamp, self.windows.place)
        return map(self._spokes, self.windows.add(lane, data, trajectory, time_s))

    def skim(self, readout: Acquisition, lost: int) -> None:
        """Refuse what `skip` and `add` would, and take nothing."""
        self._lost += lost
        lane = self.layout.lane(readout)
        self._cleaner.check(readout.head)
        if self._angles:
            self._angles.next(lane, readout.head.idx.kspace_encode_step_1, self._lost)

    def reading(self) -> Reading:
        """From the first window on."""
        trajectory = f"{self._angles.scheme} angles, as declared" if self._angles else f"stored, in {self._unit.name}"
        return Reading(trajectory, self._spacing_mm[2] / self._step, self.layout.lanes)

    def _readout_step(self, settings: AccumulatorSettings, centre: int, stored: np.ndarray | None) -> float:
        if settings.readout_fov_mm:
            return self._spacing_mm[2] / settings.readout_fov_mm
        return units.readout_step(self._header, self._cleaner.samples, centre, stored)

    def _declare_angles(self, settings: AccumulatorSettings, first: Sequence[Acquisition]) -> None:
        called_cartesian = self._header.trajectory == "cartesian"
        if called_cartesian and not settings.angles:
            raise shapes.NotRadial("Cartesian", f"{shapes.CARTESIAN_ADVICE}. {shapes.MISLABELLED_ADVICE}")
        if self.layout.kind is Kind.KOOSH:
            raise ScanError("a 3D scan needs a stored trajectory, or partitions counted by kspace_encode_step_2")
        data = self._strongest_lane(first)
        if called_cartesian and not shapes.share_a_centre(data):
            raise shapes.NotRadial("Cartesian", shapes.CARTESIAN_ADVICE)
        centre = shapes.echo_sample(data, self._cleaner.centre)
        self._step = self._readout_step(settings, centre, None)
        radii = (np.arange(self._cleaner.samples) - centre) * self._step
        self._angles = DeclaredAngles(settings, radii, self._spacing_mm, self.layout.lanes)

    def _strongest_lane(self, first: Sequence[Acquisition]) -> np.ndarray:
        """Its clean samples, (spoke, coil, sample)."""
        lanes = [self.layout.lane(spoke) for spoke in first]
        latest = dict(zip(lanes, first, strict=True))
        strongest = max(latest, key=lambda lane: abs(latest[lane].data).max(initial=0))
        own = [spoke for spoke, lane in zip(first, lanes, strict=True) if lane == strongest]
        return np.array([self._cleaner.clean(spoke)[0] for spoke in own[:LOOKED_AT]])

    def _check_lead_in(self, spokes: int) -> None:
        if spokes < self._fewest:
            raise ScanError(
                f"a lead-in of {spokes} spokes is too short for the prior of this {self.layout.kind}, which needs "
                f"{self._fewest} or more{' per volume' if self.layout.kind is Kind.KOOSH else ''}: "
                "raise prior_spokes or prior_seconds"
            )

    def _learn(self, first: Window) -> None:
        """What only a whole window can tell: where the slices lie, and the trajectory's units."""
        self._clock.check_running()
        self._geometry, self._order = self.layout.place()
        self.setup = self._setup_at(self._geometry)
        stored = first.buffer.trajectory[0, : first.depth]
        if first.frame is None:
            self._check_lead_in(self.windows.prior_spokes)
        else:
            stored = units.along_axes(stored, self._spacing_mm)
        if not self._angles:
            self._unit = units.find_unit(stored, self._step, self._header)
        self._samples = units.within_grid(stored * self._unit.factors)

    def _spokes(self, window: Window) -> Spokes:
        arrived_s, buffer = time.monotonic(), window.buffer
        if not self.setup:
            self._learn(window)
        if window.frame is None:
            buffer.reorder(self._order)
        else:
            buffer = buffer.copy(self._order)
        data, times_s = buffer.data[:, : window.depth, :, self._samples], buffer.times_s[:, : window.depth]
        stored = buffer.trajectory[:, : window.depth, self._samples]
        with np.errstate(invalid="ignore", over="ignore"):  # what is not finite makes an untrusted frame, later
            trajectory = (stored if self.layout.volumetric else _shared(stored)) * self._unit.factors
        timing = Timing(
            window.frame, float(times_s.mean()), float(times_s.max()), arrived_s, window.lost, readouts=times_s.size
        )
        if self.layout.volumetric:
            kspace, trajectory, times_s = self._volume(data, trajectory, times_s)
        else:
            kspace = data.swapaxes(1, 2)
        return Spokes(kspace, trajectory, times_s, timing, self._geometry, self.layout.encoded_shape(self._step))

    def _volume(
        self, data: np.ndarray, trajectory: np.ndarray, times_s: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """From (lane, spoke, ...) to one list of spokes, in which the partition changes fastest."""
        *_, coils, samples = data.shape
        if self.layout.kind is Kind.STARS:
            kz = np.broadcast_to(self.layout.kz()[:, None, None, None], (*trajectory.shape[:-1], 1))
            trajectory = np.concatenate([trajectory, kz], -1, dtype=np.float32)
        kspace = data.transpose(2, 1, 0, 3).reshape(coils, -1, samples)
        return kspace, trajectory.swapaxes(0, 1).reshape(-1, samples, 3), times_s.T.ravel()


def clock_of(settings: AccumulatorSettings, header: ScanHeader, first: Sequence[ismrmrd.AcquisitionHeader]) -> Clock:
    """For a scan whose spokes begin with these."""
    if settings.tick_ms:
        return Clock(settings.tr_ms or header.tr_ms, settings.tick_ms / 1000)
    return Clock.of(header, [head.acquisition_time_stamp for head in first[:EVIDENCE]], settings.tr_ms)


def _shared(trajectory: np.ndarray) -> np.ndarray:
    """Slices that share their angles share one trajectory, and with it one NUFFT plan."""
    return trajectory[0] if all(np.array_equal(own, trajectory[0]) for own in trajectory[1:]) else trajectory
