"""What a scan's first readouts are, by their trajectory and their samples. A header's word for it is often wrong.

Stored trajectories are (spoke, sample, axis) here, in any unit.
"""

from collections.abc import Sequence

import numpy as np

from ksregnet_core.errors import ScanError
from ksregnet_core.formats.messages import Acquisition
from ksregnet_core.stream.readouts import kept_samples

BEND = 0.05  # how far a spoke may stray from a line through k = 0, as a share of its length
SAME = 1e-4  # differences below this share are rounding
ALIKE = 0.4  # the least share of the power at k = 0 that all spokes have in common; Cartesian lines have far less
ECHO_HEIGHT = 4  # an echo stands so many times above its readout's median
ECHO_WANDER = 2  # samples: gradient delays move it so far
CARTESIAN_ADVICE = "`ksregnet simulate` replays a fully sampled Cartesian cine as spokes"
MISLABELLED_ADVICE = "If it is radial and its converter says otherwise, declare its spokes with the setting angles"


class NotRadial(ScanError):
    """The scan is of another `kind`."""

    def __init__(self, kind: str, advice: str = "Measure with a radial sequence, best with golden angles") -> None:
        super().__init__(f"this scan is {kind}, and tracking needs radial spokes. {advice}")
        self.kind = kind


def stored_trajectories(spokes: Sequence[Acquisition]) -> np.ndarray | None:
    """Those that are finite and shaped like the first. None if the scan stores none, or only room for one."""
    stored = [spoke.trajectory[kept_samples(spoke.head), :3] for spoke in spokes]
    with np.errstate(invalid="ignore"):  # a signalling NaN
        alike = np.array([one for one in stored if one.shape == stored[0].shape], float)
    if alike.shape[1] < 2 or alike.shape[2] < 2 or not alike[..., :2].any():
        return None
    finite = np.isfinite(alike[..., :2]).all((1, 2))
    if not finite.any():
        raise ScanError("the stored trajectory is not finite")
    return np.nan_to_num(alike[finite], posinf=0, neginf=0)


def sample_steps(stored: np.ndarray) -> np.ndarray:
    """(spoke, axis): from one sample to the next, untouched by a measured trajectory's noise, spikes and ramps."""
    lag = max(stored.shape[1] // 4, 1)
    return np.median(stored[:, lag:] - stored[:, :-lag], 1) / lag


def centre_sample(stored: np.ndarray) -> int:
    """Where the spokes come nearest to k = 0."""
    return round(np.median(np.linalg.norm(stored, axis=-1).argmin(1)))


def check_radial(stored: np.ndarray) -> None:
    """Refuse readouts that are not straight lines through k = 0."""
    if _stray(stored - stored[:, :1]) > BEND:
        raise NotRadial("spiral (or otherwise curved)")
    steps = sample_steps(stored)
    step = np.median(np.linalg.norm(steps, axis=1))
    side_by_side = np.ptp(steps, axis=0).max() <= SAME * step and np.ptp(stored[:, 0], axis=0).max() > step / 2
    if side_by_side or _stray(stored) > BEND:
        raise NotRadial("Cartesian (its lines miss k = 0)", CARTESIAN_ADVICE)


def is_ball(stored: np.ndarray | None) -> bool:
    """Whether the third column is kz, and the spokes run along it too. It may as well hold weights or times."""
    if stored is None or stored.shape[2] < 3:
        return False
    steps = sample_steps(stored)
    return bool(np.ptp(steps[:, 2]) > SAME * abs(steps).max() and _stray(stored) <= BEND)


def stored_kz(spoke: Acquisition) -> float | None:
    """The third column, if it holds one value all along the spoke."""
    column = spoke.trajectory[kept_samples(spoke.head), 2:3]
    return float(column[0, 0]) if column.size and (column == column[0]).all() and np.isfinite(column[0, 0]) else None


def echo_sample(data: np.ndarray, declared: int) -> int:
    """Where k = 0 is in `data` (spoke, coil, sample): as declared, unless every echo plainly lies elsewhere.

    Some converters give the middle of every readout, or 0, for an asymmetric echo too.
    """
    height = abs(data).max(1)
    peaks = height.argmax(1)
    found = round(np.median(peaks))
    plain = (height.max(1) / ECHO_HEIGHT > np.median(height, 1)).all() and abs(peaks - found).max() <= ECHO_WANDER
    return found if plain and abs(found - declared) > ECHO_WANDER + 1 else declared


def share_a_centre(data: np.ndarray) -> bool:
    """Whether the readouts (spoke, coil, sample) all measure the same at their strongest sample, as spokes do."""
    data = data[np.isfinite(data).all((1, 2))]
    centre = data[..., abs(data).max(1).sum(0, float).argmax()].astype(complex)
    return bool(np.sum(abs(centre.sum(0)) ** 2) > ALIKE * len(centre) * np.sum(abs(centre) ** 2))


def _stray(stored: np.ndarray) -> float:
    """How far the typical readout strays from the line through k = 0 that is parallel to it, against its length."""
    spans = stored[:, -1] - stored[:, 0]
    lengths = np.linalg.norm(spans, axis=1)
    if not np.median(lengths):
        return np.inf
    stored, directions = stored[lengths > 0], (spans / np.where(lengths, lengths, 1)[:, None])[lengths > 0, None]
    across = stored - np.sum(stored * directions, -1, keepdims=True) * directions
    return float(np.median(np.quantile(np.linalg.norm(across, axis=-1), 0.9, axis=1) / lengths[lengths > 0]))
