"""Radial scans of a known body, with a switch for each way in which scanners and converters really write them.

The samples come from a formula, and the bytes from the `ismrmrd` library. Nothing here is shared with what it tests.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import product

import ismrmrd
import numpy as np
from scipy import special
from scipy.spatial.transform import Rotation

AXES = Rotation.from_euler("xyz", [60, 10, -25], degrees=True).as_matrix()  # columns: read, phase, slice
POSITION = np.array([-30.0, 12.0, 45.0])
SLICE_MM, TR_MS, FIRST_STAMP = 5.0, 7.5, 15_000_000
DEGREES = {"golden": 111.24611797, "tiny-golden": 23.62814346}
TARGET_MM = np.array([14.0, -9.0, 0.0])  # along read_dir, phase_dir and slice_dir
DISCS = [(1.0, 52, (0, 0, 0)), (1.5, 12, TARGET_MM), (-0.7, 9, (-22, 14, 3)), (0.8, 6, (-8, -30, -4))]
HEADER = """<?xml version="1.0" encoding="{text}"?>
<ismrmrdHeader xmlns="http://www.ismrm.org/ISMRMRD">
<subjectInformation><patientName>{patient}</patientName></subjectInformation>
<experimentalConditions><H1resonanceFrequency_Hz>63600000</H1resonanceFrequency_Hz></experimentalConditions>
<encoding><encodedSpace>{encoded}</encodedSpace><reconSpace>{recon}</reconSpace>
<encodingLimits>{limits}</encodingLimits><trajectory>{trajectory}</trajectory>{description}</encoding>
<sequenceParameters><TR>{tr_ms}</TR></sequenceParameters>
</ismrmrdHeader>"""
SPACE = (
    "<matrixSize><x>{}</x><y>{}</y><z>{}</z></matrixSize><fieldOfView_mm><x>{}</x><y>{}</y><z>{}</z></fieldOfView_mm>"
)
LIMIT = "<{0}><minimum>{1}</minimum><maximum>{2}</maximum><center>{3}</center></{0}>"
COUNTERS = {"slices": "slice", "stars": "kspace_encoding_step_2"}


def spectrum(k, discs=DISCS):
    """The signal at `k` (..., 3), in cycles per millimetre. Each disc is (value, radius, centre), in millimetres."""
    ring = 2 * np.pi * np.maximum(np.hypot(k[..., 0], k[..., 1]), 1e-9)
    discs = (
        2 * np.pi * value * r * special.j1(ring * r) / ring * np.exp(-2j * np.pi * k @ at) for value, r, at in discs
    )
    return sum(discs) * np.exp(-((20 * k[..., 2]) ** 2))


@dataclass
class Scan:
    # What is measured
    kind: str = "slice"  # or slices, stars, ball
    matrix: tuple = (48, 48)  # x, y
    pixel_mm: tuple = (3.0, 3.0)
    planes: int = 1
    prior_spokes: int = 36
    spokes: int = 5
    after: int = 17  # spokes after the lead-in
    step: float = DEGREES["golden"]
    oversampling: float = 1
    missing: int = 0  # early samples that an asymmetric echo leaves out
    first_partition: int = 0  # partial Fourier
    descending: bool = False  # partitions are numbered against kz
    delays: tuple = (0, 0)  # samples, along x and y
    shift_mm: tuple = (0, 0, 0)  # of the body, after the lead-in
    discs: list = field(default_factory=lambda: DISCS)
    # How the readouts are written
    unit: object = "voxel"  # factors on cycles per mm, "voxel", or None for no trajectory
    measured: bool = False  # the trajectory holds the delays, and noise
    kz_column: bool = False
    tick_ms: float = 2.5
    each: tuple[Callable, ...] = ()  # each takes (readout, n), and changes it or returns what is written in its place
    # How the header is written
    encoded: tuple | None = None  # matrix and field of view, x y z each
    limits: dict | None = None  # name: (minimum, maximum, center)
    trajectory: str = "radial"
    identifier: str = ""
    text: str = "UTF-8"
    patient: str = "Doe^Jane"
    edits: dict = field(default_factory=dict)  # pieces of the XML, and what stands in their place
    # What the user says
    settings: dict = field(default_factory=dict)

    @property
    def voxel_mm(self):
        return np.array([*self.pixel_mm, SLICE_MM])

    @property
    def samples(self):
        return round(self.matrix[0] * self.oversampling)

    @property
    def lanes(self):
        return range(self.first_partition, 1 if self.kind == "ball" else self.planes)

    def options(self):
        return {"spokes": self.spokes, "prior_spokes": self.prior_spokes} | self.settings

    def xml(self):
        (nx, ny), (dx, dy), nz = self.matrix, self.pixel_mm, 1 if self.kind == "slices" else self.planes
        recon = (nx, ny, nz, nx * dx, ny * dy, nz * SLICE_MM)
        encoded = self.encoded or (self.samples, ny, nz, self.samples * dx, *recon[4:])
        limits = self.limits
        if limits is None:
            limits = {COUNTERS.get(self.kind, "slice"): (self.lanes[0], self.lanes[-1], self.planes // 2)}
        description = f"<trajectoryDescription><identifier>{self.identifier}</identifier></trajectoryDescription>"
        xml = HEADER.format(
            **{name: getattr(self, name) for name in ("text", "patient", "trajectory")},
            encoded=SPACE.format(*encoded),
            recon=SPACE.format(*recon),
            limits="".join(LIMIT.format(name, *limit) for name, limit in limits.items()),
            description=description * bool(self.identifier),
            tr_ms=TR_MS,
        )
        for old, new in self.edits.items():
            assert old in xml
            xml = xml.replace(old, new)
        return xml.encode(self.text)

    def k(self, spoke, lane):
        """The nominal spoke, (sample, 3) in cycles per millimetre, and the step between its samples."""
        turn, rise = np.radians(self.step) * spoke, (0.4656 * spoke % 1) * (self.kind == "ball")
        along = np.r_[np.sqrt(1 - rise**2) * np.array([np.cos(turn), np.sin(turn)]), rise]
        step = along / (self.samples * self.pixel_mm[0])
        k = np.outer(np.arange(self.missing, self.samples) - self.samples // 2, step)
        if self.kind == "stars":
            k[:, 2] = (lane - self.planes // 2) / (self.planes * SLICE_MM) * (-1 if self.descending else 1)
        return k, step

    def records(self):
        """`ismrmrd.Acquisition`s and any `ismrmrd.Waveform`s, in the order in which they are sent."""
        records = []
        for n, (spoke, lane) in enumerate(product(range(self.prior_spokes + self.after), self.lanes)):
            written = [self._readout(n, spoke, lane)]
            for change in self.each:
                changed = change(written[-1], n)
                written[-1:] = written[-1:] if changed is None else changed
            records += written
        for count, record in enumerate(records, 1):
            if record.scan_counter == UNNUMBERED:
                record.scan_counter = count
        return records

    def _readout(self, n, spoke, lane):
        nominal, step = self.k(spoke, lane)
        true = nominal + step * [*self.delays, 0]
        data = spectrum(true, self.discs) * np.exp(-2j * np.pi * true @ self.shift_mm * (spoke >= self.prior_spokes))
        if self.measured:
            nominal = true + np.random.default_rng(n).normal(0, 0.02 * np.linalg.norm(step), true.shape)
        stored = None
        if self.unit is not None:
            stored = nominal * (self.voxel_mm if isinstance(self.unit, str) else self.unit)
            stored = stored[:, : 3 if self.kz_column or self.kind == "ball" else 2].astype(np.float32)
        readout = ismrmrd.Acquisition.from_array(data[None].astype(np.complex64), stored, scan_counter=UNNUMBERED)
        readout.acquisition_time_stamp = FIRST_STAMP + int(n * TR_MS / self.tick_ms)
        readout.center_sample, readout.sample_time_us = self.samples // 2 - self.missing, 2.5
        readout.read_dir[:], readout.phase_dir[:], readout.slice_dir[:] = AXES.T
        readout.position[:] = POSITION + (lane - self.planes // 2) * SLICE_MM * AXES[:, 2] * (self.kind == "slices")
        readout.idx.kspace_encode_step_1 = spoke
        setattr(readout.idx, "slice" if self.kind == "slices" else "kspace_encode_step_2", lane)
        return readout

    def write(self, path, group="dataset"):
        records = self.records()
        with ismrmrd.File(str(path), "a") as file:
            file[group].acquisitions = [record for record in records if isinstance(record, ismrmrd.Acquisition)]
            if waveforms := [record for record in records if isinstance(record, ismrmrd.Waveform)]:
                file[group].waveforms = waveforms
        dataset = ismrmrd.Dataset(str(path), group)
        dataset.write_xml_header(self.xml())
        dataset.close()
        return path

    def stream(self):
        """Each message's bytes, from the header to the closing one."""
        xml, ids = self.xml(), {ismrmrd.Acquisition: 1008, ismrmrd.Waveform: 1026}
        records = [ids[type(record)].to_bytes(2, "little") + record.to_bytes() for record in self.records()]
        return [b"\3\0" + len(xml).to_bytes(4, "little") + xml, *records, b"\4\0"]


UNNUMBERED = 2**32 - 1


def setting(**fields):
    """Sets header fields or counters: each to a value, or to a function of the readout's number."""

    def change(readout, n):
        for name, value in fields.items():
            owner, value = readout if hasattr(readout, name) else readout.idx, value(n) if callable(value) else value
            if isinstance(value, tuple):
                getattr(owner, name)[:] = value
            else:
                setattr(owner, name, value)

    return change


def rebuilt(readout, data=None, trajectory=None, **fields):
    """A readout with other arrays, and the same header."""
    data, trajectory = readout.data if data is None else data, readout.traj if trajectory is None else trajectory
    head = readout.getHead()
    head.active_channels, head.number_of_samples, head.trajectory_dimensions = *data.shape, trajectory.shape[1]
    copy = ismrmrd.Acquisition(head)
    copy.data[:], copy.traj[:] = data, trajectory
    setting(**fields)(copy, 0)
    return copy


def with_column(values):
    return lambda readout, n: [rebuilt(readout, trajectory=np.c_[readout.traj, values(readout.traj)])]


def with_discards(readout, n):
    data, trajectory = np.pad(readout.data, [(0, 0), (5, 3)], constant_values=1e7), readout.traj
    trajectory = np.pad(trajectory, [(5, 3), (0, 0)], constant_values=99)
    return [rebuilt(readout, data, trajectory, discard_pre=5, discard_post=3, center_sample=readout.center_sample + 5)]


def every_other_reversed(readout, n):
    if n % 2:
        return [rebuilt(readout, readout.data[:, ::-1], readout.traj[::-1], flags=1 << ismrmrd.ACQ_IS_REVERSE - 1)]
    return None


def with_others(every, *flags, **fields):
    """Before every so many spokes come loud readouts of another size, one for each flag."""

    def change(readout, n):
        loud, none = np.random.default_rng(n).normal(0, 1e3, (1, 70)), np.zeros((70, 0))
        others = [rebuilt(readout, loud, none, flags=flag and 1 << flag - 1, **fields) for flag in flags]
        return [*others, readout] if n % every == 0 else None

    return change


def with_end_mark(after):
    def change(readout, n):
        last = 1 << ismrmrd.ACQ_LAST_IN_MEASUREMENT - 1
        return [readout, rebuilt(readout, np.zeros((1, 16)), np.zeros((16, 0)), flags=last)] if n == after else None

    return change


def with_second_echo(readout, n):
    return [readout, rebuilt(readout, 0.3j * readout.data, contrast=1)]


def with_waveforms(readout, n):
    """They are numbered in with the readouts."""
    ecg = ismrmrd.Waveform.from_array(np.full((5, 8), 2048, np.uint32))
    ecg.scan_counter, ecg.time_stamp = UNNUMBERED, readout.acquisition_time_stamp
    return [ecg, readout] if n % 11 == 10 else None
