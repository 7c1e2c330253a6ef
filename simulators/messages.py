"""Scans as the MRD messages that a scanner would send, each with the time at which it is due."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from ksregnet_core.formats.header import Limit, ScanHeader, Space, header_xml
from ksregnet_core.formats.messages import TICK_S, Acquisition, Close, Header, Message
from ksregnet_core.formats.mrd_file import parsed_header, read_scan
from ksregnet_core.stream.census import EVIDENCE
from ksregnet_core.stream.clock import Clock
from ksregnet_core.stream.readouts import LAST, NOISE, is_imaging
from simulators.scan import NOISE_READOUTS, Scan

Timed = tuple[float, Message]  # seconds from the first spoke

FIRST_STAMP = 14_400_000  # ten in the morning
FIELD_STRENGTH_T = 1.5
READOUT_SHARE = 0.5  # of the TR


def scan_messages(scan: Scan) -> Iterator[Timed]:
    """The header, the noise readouts, every spoke, and `Close`."""
    sampler = scan.sampler
    yield 0.0, Header(header_xml(scan_header(scan)))
    for number, noise in enumerate(scan.noise_readouts(), -NOISE_READOUTS):
        yield 0.0, Acquisition.of(noise, flags=NOISE, **_timing(scan, number))
    planes, last = _plane_fields(scan), len(sampler) - 1
    columns = 3 if sampler.settings.acquisition == "koosh-ball" else 2
    for block, data in scan.blocks():
        counters = zip(block.numbers.tolist(), block.spokes.tolist(), block.planes.tolist(), strict=True)
        for (number, spoke, plane), samples, trajectory in zip(counters, data, block.trajectory, strict=True):
            fields = planes[plane] | _timing(scan, number) | {"flags": LAST if number == last else 0}
            readout = Acquisition.of(samples, trajectory[:, :columns], kspace_encode_step_1=spoke, **fields)
            yield number * sampler.tr_s, readout
    yield last * sampler.tr_s, Close()


def file_messages(path: Path, group: str | None = None) -> Iterator[Timed]:
    """An MRD file's messages, unchanged, at its own time stamps: or at its TR, if the stamps stand still."""
    header = parsed_header(path, group)
    stamps = [spoke.head.acquisition_time_stamp for spoke in first_spokes(path, group, header)]
    clock, spokes, due_s = Clock.of(header, stamps), 0, 0.0
    for message in read_scan(path, group):
        if isinstance(message, Acquisition) and is_imaging(message.head, header.encoding):  # noise can be hours older
            due_s, spokes = clock.read(message.head.acquisition_time_stamp, spokes), spokes + 1
        yield due_s, message


def first_spokes(path: Path, group: str | None, header: ScanHeader) -> list[Acquisition]:
    """Enough of a file's imaging readouts to show its trajectory and its clock."""
    readouts = (message for message in read_scan(path, group) if isinstance(message, Acquisition))
    return list(islice((readout for readout in readouts if is_imaging(readout.head, header.encoding)), EVIDENCE))


def scan_header(scan: Scan) -> ScanHeader:
    sampler, (slices, ny, nx), (pitch, dy, dx) = scan.sampler, scan.geometry.shape, scan.geometry.spacing_mm
    nz, partitions, dz = (
        (slices, sampler.partitions, pitch) if sampler.volumetric else (1, 1, scan.subject.thickness_mm)
    )
    limits = {
        "slices": {"slice": Limit(0, slices - 1, 0)},
        "stack-of-stars": {"kspace_encoding_step_2": Limit(int(sampler.order.min()), partitions - 1, partitions // 2)},
        "koosh-ball": {},
    }
    side = max(ny, nx)
    return ScanHeader(
        encoded=Space((partitions, side, sampler.samples), (partitions * dz, side * dy, sampler.samples * dx)),
        recon=Space((nz, ny, nx), (nz * dz, ny * dy, nx * dx)),
        trajectory="radial" if sampler.settings.acquisition == "koosh-ball" else "goldenangle",
        limits=limits[sampler.settings.acquisition],
        tr_ms=sampler.settings.tr_ms,
        coils=scan.coils,
        field_strength_t=FIELD_STRENGTH_T,
    )


def _timing(scan: Scan, number: int) -> dict[str, Any]:
    """The header fields of readout `number`. The first spoke is 0, so noise readouts are negative."""
    return {
        "scan_counter": NOISE_READOUTS + number + 1,
        "acquisition_time_stamp": FIRST_STAMP + round(number * scan.sampler.tr_s / TICK_S),
        "sample_time_us": 1e6 * READOUT_SHARE * scan.sampler.tr_s / scan.sampler.samples,
    }


def _plane_fields(scan: Scan) -> dict[int, dict[str, Any]]:
    """The header fields of each slice or partition. Slices are numbered as they are measured, not as they lie."""
    geometry, planes = scan.geometry, {}
    for turn, plane in enumerate(scan.sampler.order.tolist()):
        fields: dict[str, Any] = geometry.pose
        if scan.sampler.volumetric:
            fields["kspace_encode_step_2"] = plane
        else:
            offset_mm = (plane - geometry.shape[0] // 2) * geometry.spacing_mm[0]
            fields |= {
                "slice": turn,
                "position": (geometry.position + offset_mm * np.array(geometry.slice_dir)).tolist(),
            }
        planes[plane] = fields | {"center_sample": scan.sampler.samples // 2}
    return planes
