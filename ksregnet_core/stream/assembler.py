"""From clean readouts to `Spokes`, once the first spoke has shown what they look like."""

import math
import time
from collections.abc import Iterator
from functools import partial

import numpy as np

from ksregnet_core.errors import InputError
from ksregnet_core.formats.header import Limit, ScanHeader
from ksregnet_core.formats.messages import Acquisition
from ksregnet_core.formats.prior_file import Setup
from ksregnet_core.settings import AccumulatorSettings
from ksregnet_core.stream import units
from ksregnet_core.stream.buffer import SpokeBuffer
from ksregnet_core.stream.clock import Clock
from ksregnet_core.stream.counts import spoke_counts
from ksregnet_core.stream.layout import Kind, Layout
from ksregnet_core.stream.readouts import Cleaner, NoiseScans
from ksregnet_core.stream.spokes import Spokes, Timing
from ksregnet_core.stream.windows import Window, Windows

SHORT_TR_S = 1.5e-3


class Assembler:
    """`lost` readouts came just before `first`. They may not have been spokes, so they take no place in a window.

    A scan whose prior was saved has no lead-in.
    """

    def __init__(
        self,
        settings: AccumulatorSettings,
        header: ScanHeader,
        layout: Layout,
        first: Acquisition,
        noise: NoiseScans,
        lost: int,
        has_lead_in: bool,
    ) -> None:
        self._layout, self._spacing_mm = layout, header.recon.spacing_mm
        self._cleaner = cleaner = Cleaner(first, layout.stored_axes, noise, settings.conjugate)
        self._clock = Clock(settings.tr_ms or header.tr_ms)
        self._step = layout.sample_step(cleaner.samples, cleaner.centre)
        self._angles = self._declared_angles(units.with_header_angles(settings, header), first)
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
        self._lost = lost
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
        lane = self._layout.lane(head)
        data, trajectory = self._cleaner.clean(readout)
        if self._angles:
            trajectory = self._angles.next(lane, head.idx.kspace_encode_step_1, self._lost)
        time_s = self._clock.read(head.acquisition_time_stamp, self.windows.place)
        return map(self._spokes, self.windows.add(lane, data, trajectory, time_s))

    def _declared_angles(self, settings: AccumulatorSettings, first: Acquisition) -> units.DeclaredAngles | None:
        if self._cleaner.stores_trajectory:
            units.check_radial(self._cleaner.clean(first)[1])
            return None
        if self._layout.kind is Kind.KOOSH:
            raise InputError("a 3D scan needs a stored trajectory, or kspace_encoding_step_2 in its encodingLimits")
        radii = (np.arange(self._cleaner.samples) - self._cleaner.centre) * self._step
        return units.DeclaredAngles(settings, radii, self._spacing_mm, self._layout.lanes)

    def _check_lead_in(self, spokes: int) -> None:
        if spokes < self._fewest:
            raise InputError(
                f"a lead-in of {spokes} spokes is too short for the prior of this {self._layout.kind}, which needs "
                f"{self._fewest} or more{' per volume' if self._layout.kind is Kind.KOOSH else ''}: "
                "raise prior_spokes or prior_seconds"
            )

    def _learn(self, first: Window) -> None:
        """What only a whole window can tell: where the slices lie, and the trajectory's units."""
        self._clock.check_running()
        self._geometry, self._order = self._layout.place()
        self.setup = self._setup_at(self._geometry)
        stored = first.buffer.trajectory[0, : first.depth]
        if first.frame is None:
            self._check_lead_in(self.windows.prior_spokes)
        else:
            stored = units.along_axes(stored, self._spacing_mm)
        self._scale = np.float32(1) if self._angles else units.unit_scale(stored, self._step, self._spacing_mm)
        self._samples = units.within_grid(stored * self._scale)

    def _spokes(self, window: Window) -> Spokes:
        arrived_s, buffer = time.monotonic(), window.buffer
        if not self.setup:
            self._learn(window)
        if window.frame is None:
            buffer.reorder(self._order)
        else:
            buffer = buffer.copy(self._order)
        data, times_s = buffer.data[:, : window.depth, :, self._samples], buffer.times_s[:, : window.depth]
        trajectory = buffer.trajectory[:, : window.depth, self._samples] * self._scale
        timing = Timing(
            window.frame, float(times_s.mean()), float(times_s.max()), arrived_s, window.lost, readouts=times_s.size
        )
        arrays = (
            self._volume(data, trajectory, times_s) if self._layout.volumetric else _slices(data, trajectory, times_s)
        )
        return Spokes(*arrays, timing, self._geometry, self._layout.encoded_shape(self._step))

    def _volume(
        self, data: np.ndarray, trajectory: np.ndarray, times_s: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """From (lane, spoke, ...) to one list of spokes, in which the partition changes fastest."""
        *_, coils, samples = data.shape
        if self._layout.kind is Kind.STARS:
            kz = np.broadcast_to(self._layout.kz()[:, None, None, None], (*trajectory.shape[:-1], 1))
            trajectory = np.concatenate([trajectory, kz], -1, dtype=np.float32)
        kspace = data.transpose(2, 1, 0, 3).reshape(coils, -1, samples)
        return kspace, trajectory.swapaxes(0, 1).reshape(-1, samples, 3), times_s.T.ravel()


def _slices(data: np.ndarray, trajectory: np.ndarray, times_s: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Slices that share their angles share one trajectory, and with it one NUFFT plan."""
    shared = all(np.array_equal(own, trajectory[0]) for own in trajectory[1:])
    return data.swapaxes(1, 2), trajectory[0].copy() if shared else trajectory, times_s
