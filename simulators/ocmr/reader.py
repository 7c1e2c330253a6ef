"""Reconstruct the coil images of a fully sampled Cartesian cine, as OCMR stores it."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import ismrmrd
import numpy as np
from scipy import fft

from ksregnet_core import limits
from ksregnet_core.errors import InputError
from ksregnet_core.formats.header import Limit, ScanHeader
from ksregnet_core.formats.messages import Acquisition
from ksregnet_core.formats.mrd_file import parsed_header, read_heads, read_scan
from ksregnet_core.geometry import Geometry, central
from ksregnet_core.stream.poses import pose_of, slice_spacing
from ksregnet_core.stream.readouts import REVERSED, is_imaging, is_noise, kept_samples
from simulators.ocmr.download import refuse_undersampled

PILOT_TONE_SAMPLES = [0, 1, 2, -1]
OTHER_COUNTERS = ("kspace_encode_step_2", "contrast", "set", "repetition")
LEAST_LINES = 0.5  # of those that the header's limits name: partial Fourier leaves more
SQUARE = 0.02  # pixels whose sides differ by less are square


@dataclass(frozen=True, eq=False)
class CoilCine:
    images: np.ndarray  # complex64 (phase, coil, z, y, x)
    geometry: Geometry
    thickness_mm: float
    frame_s: float | None
    noise_covariance: np.ndarray | None  # (coil, coil), at any scale


def read_ocmr(path: Path, only_slice: int | None = None, group: str | None = None) -> CoilCine:
    """All slices as a volume in order of position, or the one whose slice counter is `only_slice`."""
    header = parsed_header(path, group)
    check_cine(path.name, header, (head for head in read_heads(path, group) if only_slice in (None, head.idx.slice)))
    slices: dict[int, _Slice] = {}
    noise, numbers = [], set()
    for readout in read_scan(path, group):
        if not isinstance(readout, Acquisition):
            continue
        if is_noise(readout.head):
            noise.append(readout.data)
        elif is_imaging(readout.head):
            numbers.add(number := readout.head.idx.slice)
            if only_slice in (None, number):
                if number not in slices:
                    slices[number] = _Slice(header, readout)
                slices[number].add(readout)
    if not slices:
        raise InputError(f"{path} has no slice {only_slice}, only {sorted(numbers)}" if numbers else f"{path} is empty")
    normal = next(iter(slices.values())).pose[3]
    stack = sorted(slices.values(), key=lambda one: float(one.pose[0] @ normal))
    geometry, images = _geometry(stack, header), _volume(stack)
    frame_s = header.tr_ms / 1000 if header.tr_ms else None  # OCMR's TR is the time per phase
    return CoilCine(images, geometry, header.encoded.fov_mm[0], frame_s, _covariance(noise, images.shape[1]))


def check_cine(name: str, header: ScanHeader, heads: Iterable[ismrmrd.AcquisitionHeader]) -> None:
    """Refuse a Cartesian scan that is not a fully sampled 2D cine, by its file's name and its readouts' headers."""
    refuse_undersampled(name)
    measured: dict[int, set[tuple[int, int]]] = defaultdict(set)  # by slice: its (phase, ky)
    others: dict[int, list[int]] = {}
    for head in filter(is_imaging, heads):
        idx = head.idx
        measured[idx.slice].add((idx.phase, idx.kspace_encode_step_1))
        fixed = [head.active_channels, *(getattr(idx, counter) for counter in OTHER_COUNTERS)]
        if others.setdefault(idx.slice, fixed) != fixed:
            raise InputError(
                "this Cartesian scan is no plain 2D cine: its partition, echo, set, repetition or coils vary"
            )
    limit = header.limits.get("kspace_encoding_step_1", Limit())
    for lines in measured.values():
        phases, steps = zip(*lines, strict=True)
        count = max(steps) - min(steps) + 1
        wanted = (1 + max(phases)) * (count if count > LEAST_LINES * limit.count else limit.count)
        if len(lines) < wanted:
            raise InputError(
                f"this Cartesian scan has {len(lines)} of a slice's {wanted} lines, and would replay aliased: "
                "it must be fully sampled"
            )


def has_pilot_tone(header: ScanHeader) -> bool:
    """Whichever of the user parameters says so, and whatever its type."""
    values = (value for name, value in header.user_parameters.items() if name.lower().replace("_", "") == "pilottone")
    return any(str(value).strip().lower() in ("1", "1.0", "true") for value in values)


class _Slice:
    """One slice's lines, placed by their counters. Each is transformed along x and cropped as it comes."""

    def __init__(self, header: ScanHeader, first: Acquisition) -> None:
        (_, ny, nx), (_, dy, dx) = header.encoded.shape, header.encoded.spacing_mm
        if abs(dx / dy - 1) > SQUARE:  # the header counts rows that the scanner interpolates, or leaves them out
            ny = max(round(header.encoded.fov_mm[1] / dx), 1)
            dy = header.encoded.fov_mm[1] / ny
        limits.SIDE.check(ny, "the header's encodedSpace")
        self.pixel_mm, self._grid, self.coils = (dy, dx), (ny, nx), len(first.data)
        # By field of view, since the header's image matrix may be interpolated too.
        self.shape = (min(ny, round(header.recon.fov_mm[1] / dy)), min(nx, round(header.recon.fov_mm[2] / dx)))
        self.pose, self._pilot_tone = pose_of(first.head), has_pilot_tone(header)
        self._centre_line = header.limits.get("kspace_encoding_step_1", Limit()).center
        self._lines: dict[tuple[int, int], list[np.ndarray]] = defaultdict(list)  # by (phase, ky): its averages

    @property
    def phases(self) -> int:
        return 1 + max(phase for phase, _ in self._lines)

    def add(self, readout: Acquisition) -> None:
        head, nx = readout.head, self._grid[1]
        samples = np.array(readout.data[:, ::-1] if head.flags & REVERSED else readout.data)
        if self._pilot_tone:
            samples[:, PILOT_TONE_SAMPLES] = 0
        samples = samples[:, kept_samples(head)]
        start = nx // 2 - (head.center_sample or head.number_of_samples // 2) + head.discard_pre  # asymmetric echo
        if start < 0 or start + samples.shape[1] > nx or not np.isfinite(samples).all():
            raise InputError(f"a readout is not finite, or does not fit the header's encoded matrix of {nx}")
        line = np.zeros((self.coils, nx), np.complex64)
        line[:, start : start + samples.shape[1]] = samples
        self._lines[head.idx.phase, head.idx.kspace_encode_step_1].append(_to_image(line, 1, self.shape[1]))

    def images(self) -> np.ndarray:
        """(phase, coil, y, x). The lines are given up as they are used, to spare memory."""
        phases, ny, steps = self.phases, self._grid[0], [ky for _, ky in self._lines]
        first, count = min(steps), max(steps) - min(steps) + 1
        centre = self._centre_line if first < self._centre_line < first + count else first + count // 2
        lines = np.zeros((phases, self.coils, ny, self.shape[1]), np.complex64)
        while self._lines:
            (phase, ky), averages = self._lines.popitem()
            if 0 <= (row := ny // 2 + ky - centre) < ny:  # any others are finer than a pixel
                lines[phase, :, row] = np.mean(averages, axis=0)
        return _to_image(lines, 2, self.shape[0])


def _to_image(kspace: np.ndarray, axis: int, size: int) -> np.ndarray:
    """The centred inverse FFT along `axis`, cropped to `size` to remove oversampling."""
    image = fft.fftshift(fft.ifft(fft.ifftshift(kspace, axis), axis=axis), axis)
    return image[(slice(None),) * axis + central((size,), (kspace.shape[axis],))].copy()


def _volume(stack: list[_Slice]) -> np.ndarray:
    """Each slice is a heartbeat of its own, and a shorter one is stretched to the phases of the longest."""
    phases = max(one.phases for one in stack)
    volume = np.empty((phases, stack[0].coils, len(stack), *stack[0].shape), np.complex64)
    for z, one in enumerate(stack):
        images = one.images()
        volume[:, :, z] = images[np.arange(phases) * len(images) // phases]
    return volume


def _geometry(stack: list[_Slice], header: ScanHeader) -> Geometry:
    """The slices' spacing comes from their positions: it is their thickness and any gap."""
    poses = np.array([one.pose for one in stack])
    pitch = slice_spacing(poses, poses[0, 3]) if len(stack) > 1 else header.encoded.fov_mm[0]
    if not pitch or len({one.coils for one in stack}) > 1:
        raise InputError(f"the file's {len(stack)} slices are not an even, parallel stack: choose one with --slice")
    pose = (tuple(vector.tolist()) for vector in poses[len(stack) // 2])
    return Geometry((len(stack), *stack[0].shape), (pitch, *stack[0].pixel_mm), *pose)


def _covariance(scans: list[np.ndarray], coils: int) -> np.ndarray | None:
    """Only its shape is used, so the noise scans' own length and dwell time do not matter."""
    noise = np.concatenate([np.zeros((coils, 0), complex), *(scan for scan in scans if len(scan) == coils)], 1)
    return noise @ noise.conj().T if noise.any() and np.isfinite(noise).all() else None
