"""The partitions of a stack-of-stars, and where in kz they lie."""

from collections.abc import Sequence

import numpy as np

from ksregnet_core.formats.header import Limit, ScanHeader
from ksregnet_core.formats.messages import Acquisition
from ksregnet_core.stream import shapes

PARTITIONS = "kspace_encoding_step_2"
SIEMENS_CENTRE_PARTITION = 6  # in `idx.user`; the header's `center` is then 0


def has_depth(header: ScanHeader) -> bool:
    partitioned = header.encoded.shape[0] > 1 and header.limits.get(PARTITIONS, Limit()).count > 1
    return header.recon.shape[0] > 1 or partitioned


class Partitions:
    """Those among a scan's first spokes: by `kspace_encode_step_2` or, where that stands still, by a stored kz."""

    def __init__(self, header: ScanHeader, spokes: Sequence[Acquisition]) -> None:
        counters = np.array([spoke.head.idx.kspace_encode_step_2 for spoke in spokes])
        kz = np.array([shapes.stored_kz(spoke) if has_depth(header) else None for spoke in spokes], float)
        stored = not np.isnan(kz).any() and bool(np.ptp(kz))
        self._by_kz = stored and not np.ptp(counters)
        self.labels: list[float] = np.unique(kz if self._by_kz else counters).tolist()
        self.steps = np.array(self.labels, float)  # from k = 0, in units of one over the encoded field of view
        if self._by_kz:
            self.steps /= np.diff(self.steps).min()
        elif stored and (line := _line(counters, kz)):
            self.steps = line[0] * (self.steps - line[1])
        else:
            centres = header.limits.get(PARTITIONS, Limit()).center, spokes[0].head.idx.user[SIEMENS_CENTRE_PARTITION]
            inside = (centre for centre in centres if self.labels[0] < centre <= self.labels[-1])
            self.steps -= next(inside, self.labels[len(self.labels) // 2])

    def label(self, spoke: Acquisition) -> float | None:
        return shapes.stored_kz(spoke) if self._by_kz else spoke.head.idx.kspace_encode_step_2


def _line(counters: np.ndarray, kz: np.ndarray) -> tuple[float, float] | None:
    """Which way kz runs with the counter, and the count at which it is 0; None if the column is no such kz."""
    slope, offset = np.polyfit(counters - counters.min(), kz, 1)
    if not abs(offset + slope * (counters - counters.min()) - kz).max() < 0.01 * abs(slope) or kz.min() * kz.max() >= 0:
        return None
    return np.sign(slope), round(2 * (counters.min() - offset / slope)) / 2
