"""Which readouts count, and what must be done to each before it is a spoke."""

import ismrmrd
import numpy as np

from ksregnet_core.encoding.coils import whitening
from ksregnet_core.errors import ScanError
from ksregnet_core.formats.messages import Acquisition, flag_mask

NOISE = flag_mask(ismrmrd.ACQ_IS_NOISE_MEASUREMENT)
REVERSED = flag_mask(ismrmrd.ACQ_IS_REVERSE)
LAST = flag_mask(ismrmrd.ACQ_LAST_IN_MEASUREMENT)
CALIBRATION = flag_mask(ismrmrd.ACQ_IS_PARALLEL_CALIBRATION)
ALSO_IMAGING = flag_mask(ismrmrd.ACQ_IS_PARALLEL_CALIBRATION_AND_IMAGING)
PURPOSES = {
    "noise": NOISE,
    "navigator": flag_mask(ismrmrd.ACQ_IS_NAVIGATION_DATA),
    "phase correction": flag_mask(ismrmrd.ACQ_IS_PHASECORR_DATA),
    "feedback": flag_mask(ismrmrd.ACQ_IS_HPFEEDBACK_DATA, ismrmrd.ACQ_IS_RTFEEDBACK_DATA),
    "dummy": flag_mask(ismrmrd.ACQ_IS_DUMMYSCAN_DATA),
    "coil correction": flag_mask(ismrmrd.ACQ_IS_SURFACECOILCORRECTIONSCAN_DATA),
    "phase stabilisation": flag_mask(ismrmrd.ACQ_IS_PHASE_STABILIZATION_REFERENCE, ismrmrd.ACQ_IS_PHASE_STABILIZATION),
}
NOT_IMAGING = sum(PURPOSES.values())
ENOUGH_NOISE = 2**17  # samples a coil
FEWEST_SAMPLES = 8


def is_noise(head: ismrmrd.AcquisitionHeader) -> bool:
    return bool(head.flags & NOISE)


def is_imaging(head: ismrmrd.AcquisitionHeader, encoding: int = 0) -> bool:
    """Whether a readout is a spoke of the image: of the header's `encoding`, and flagged as nothing else."""
    flags = head.flags
    other = flags & NOT_IMAGING or flags & (CALIBRATION | ALSO_IMAGING) == CALIBRATION
    return not other and head.encoding_space_ref == encoding and head.number_of_samples > 0


def purpose(head: ismrmrd.AcquisitionHeader, encoding: int = 0) -> str:
    """What a readout is for, in a word or two."""
    if is_imaging(head, encoding):
        return "imaging"
    named = (name for name, mask in (PURPOSES | {"calibration": CALIBRATION}).items() if head.flags & mask)
    return next(named, "other encoding" if head.number_of_samples else "empty")


def kept_samples(head: ismrmrd.AcquisitionHeader) -> slice:
    return slice(head.discard_pre, max(head.number_of_samples - head.discard_post, 0))


def _is_dwell(microseconds: float) -> bool:
    """Whether a header's `sample_time_us` was filled in."""
    return 1e-9 < microseconds < 1e6


class NoiseScans:
    """The noise readouts that come before the first spoke."""

    def __init__(self) -> None:
        self._scans: list[tuple[np.ndarray, float]] = []
        self._samples = 0

    def add(self, readout: Acquisition) -> None:
        if self._samples < ENOUGH_NOISE:
            self._scans.append((readout.data[:, kept_samples(readout.head)].copy(), readout.head.sample_time_us))
            self._samples += max(readout.data.shape[1], 1)

    def whitening(self, coils: int, dwell_us: float) -> np.ndarray | None:
        """(coil, coil), which gives unit noise at `dwell_us`: noise power goes with the bandwidth. None if unknown."""
        with np.errstate(invalid="ignore", over="ignore"):  # samples that are not finite are left out
            scaled = [
                noise * (np.sqrt(own_us / dwell_us) if _is_dwell(own_us) and _is_dwell(dwell_us) else 1)
                for noise, own_us in self._scans
                if len(noise) == coils
            ]
        return whitening(np.concatenate(scaled, 1)) if scaled else None


class Cleaner:
    """Trims, turns and whitens the spokes of a scan, which must all be shaped like the first.

    `axes` is the number of trajectory columns that count: 0 if none is stored.
    """

    def __init__(self, first: Acquisition, axes: int, noise: NoiseScans, conjugate: bool) -> None:
        head = first.head
        self.coils, self.samples = first.data[:, kept_samples(head)].shape
        self.centre = (head.center_sample or head.number_of_samples // 2) - head.discard_pre
        if not self.coils or self.samples < FEWEST_SAMPLES:
            raise ScanError(f"a spoke of {self.coils} coils and {self.samples} samples is too small to track")
        self._axes, self._conjugate = axes, conjugate
        self.whitening = noise.whitening(self.coils, head.sample_time_us)

    def check(self, head: ismrmrd.AcquisitionHeader) -> None:
        """Refuse, by its header alone, a spoke that `clean` would."""
        samples = max(head.number_of_samples - head.discard_pre - head.discard_post, 0)
        self._check(head.active_channels, samples, head.trajectory_dimensions)

    def _check(self, coils: int, samples: int, columns: int) -> None:
        if (coils, samples) != (self.coils, self.samples):
            raise ScanError(
                f"the spokes change from {self.coils} coils of {self.samples} samples "
                f"to {coils} of {samples} during the scan"
            )
        if columns < self._axes:
            raise ScanError(f"a spoke has {columns} trajectory columns, and needs {self._axes}")

    def clean(self, readout: Acquisition) -> tuple[np.ndarray, np.ndarray]:
        """Samples (coil, sample), and the stored trajectory (sample, axis) without any extra columns."""
        kept = kept_samples(readout.head)
        data, trajectory = readout.data[:, kept], readout.trajectory[kept, : self._axes]
        self._check(len(data), data.shape[1], trajectory.shape[1])
        if readout.head.flags & REVERSED:
            data, trajectory = np.ascontiguousarray(data[:, ::-1]), trajectory[::-1]
        if self.whitening is not None:
            with np.errstate(invalid="ignore", over="ignore"):  # bad samples make an untrusted frame, later
                data = self.whitening @ data
        return (data.conj() if self._conjugate else data), trajectory
