"""Which readouts count, and what must be done to each before it is a spoke."""

import ismrmrd
import numpy as np

from ksregnet_core.encoding.coils import whitening
from ksregnet_core.errors import InputError
from ksregnet_core.formats.messages import Acquisition, flag_mask

NOISE = flag_mask(ismrmrd.ACQ_IS_NOISE_MEASUREMENT)
REVERSED = flag_mask(ismrmrd.ACQ_IS_REVERSE)
CALIBRATION = flag_mask(ismrmrd.ACQ_IS_PARALLEL_CALIBRATION)
ALSO_IMAGING = flag_mask(ismrmrd.ACQ_IS_PARALLEL_CALIBRATION_AND_IMAGING)
NOT_IMAGING = NOISE | flag_mask(
    ismrmrd.ACQ_IS_NAVIGATION_DATA,
    ismrmrd.ACQ_IS_PHASECORR_DATA,
    ismrmrd.ACQ_IS_HPFEEDBACK_DATA,
    ismrmrd.ACQ_IS_DUMMYSCAN_DATA,
    ismrmrd.ACQ_IS_RTFEEDBACK_DATA,
    ismrmrd.ACQ_IS_SURFACECOILCORRECTIONSCAN_DATA,
    ismrmrd.ACQ_IS_PHASE_STABILIZATION_REFERENCE,
    ismrmrd.ACQ_IS_PHASE_STABILIZATION,
)
ENOUGH_NOISE = 2**17  # samples a coil
FEWEST_SAMPLES = 8


def is_noise(head: ismrmrd.AcquisitionHeader) -> bool:
    return bool(head.flags & NOISE)


def is_imaging(head: ismrmrd.AcquisitionHeader) -> bool:
    """Whether a readout is a spoke of the image: of the header's first encoding, and flagged as nothing else."""
    calibration_only = head.flags & (CALIBRATION | ALSO_IMAGING) == CALIBRATION
    return not (head.flags & NOT_IMAGING or calibration_only or head.encoding_space_ref) and head.number_of_samples > 0


def kept_samples(head: ismrmrd.AcquisitionHeader) -> slice:
    return slice(head.discard_pre, max(head.number_of_samples - head.discard_post, 0))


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
        scaled = [
            noise * (np.sqrt(own_us / dwell_us) if own_us > 0 and dwell_us > 0 else 1)
            for noise, own_us in self._scans
            if len(noise) == coils
        ]
        return whitening(np.concatenate(scaled, 1)) if scaled else None


class Cleaner:
    """Trims, turns and whitens the spokes of a scan, which must all be shaped like the first."""

    def __init__(self, first: Acquisition, axes: int, noise: NoiseScans, conjugate: bool) -> None:
        head = first.head
        self.coils, self.samples = first.data[:, kept_samples(head)].shape
        self.stores_trajectory = first.trajectory.shape[1] > 0
        self.centre = (head.center_sample or head.number_of_samples // 2) - head.discard_pre
        if not self.coils or self.samples < FEWEST_SAMPLES:
            raise InputError(f"a spoke of {self.coils} coils and {self.samples} samples is too small to track")
        self._axes, self._conjugate = axes, conjugate
        self.whitening = noise.whitening(self.coils, head.sample_time_us)

    def clean(self, readout: Acquisition) -> tuple[np.ndarray, np.ndarray]:
        """Samples (coil, sample), and the stored trajectory (sample, axis) without any extra columns."""
        kept = kept_samples(readout.head)
        data, trajectory = readout.data[:, kept], readout.trajectory[kept, : self._axes]
        if data.shape != (self.coils, self.samples):
            raise InputError(
                f"the spokes change from {self.coils} coils of {self.samples} samples "
                f"to {data.shape[0]} of {data.shape[1]} during the scan"
            )
        if self.stores_trajectory and trajectory.shape[1] != self._axes:
            raise InputError(f"a spoke has {trajectory.shape[1]} trajectory columns where {self._axes} are needed")
        if readout.head.flags & REVERSED:
            data, trajectory = np.ascontiguousarray(data[:, ::-1]), trajectory[::-1]
        if self.whitening is not None:
            with np.errstate(invalid="ignore", over="ignore"):  # bad samples make an untrusted frame, later
                data = self.whitening @ data
        return (data.conj() if self._conjugate else data), trajectory
