"""Whether to believe a frame: as a whole, and around each structure. docs/trust.md lists the limits."""

import math
from collections import deque
from statistics import median
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from ksregnet_core.methods.interface import Fit
from ksregnet_core.motion.fields import determinant

WORST_MISFIT, WORST_NOISE = 0.4, 0.7  # whatever the scan; the misfit is what noise does not account for
USUAL_FACTOR, ALWAYS_ALLOWED = 3.5, 0.25  # the whole misfit's limit follows the scan's usual one, down to this
REMEMBERED, ENOUGH = 200, 5  # trusted frames
WORST_LOCAL_MISFIT, WORST_DOUBT_MM = 0.7, 2.5
SUDDEN_FACTOR, SUDDEN_LEAST, LATEST = 4.0, 0.15, 10  # the local misfit against that of so many frames
ERRORS_ALIKE_MM = 15.0
DARKEST = 0.05  # of the prior's bright level
NEW_PRIOR_AFTER, RECENT = 15, 20  # so many untrusted among so many frames
LEAST_SPREAD = 0.3  # of the spokes' directions, as of two that are 33° apart; 1 is even
# A new prior would not mend these.
INCAPABLE, BLIND = "the weights cannot find a known shift", "the spokes do not show motion in every direction"


class Verdict(NamedTuple):
    confidence: float  # 0.5 at a limit
    reason: str = ""  # for doubt; empty within the limits


def _nearest_limit(shares: dict[str, float]) -> Verdict:
    """From each measure as a share of its limit, under the reason to give if it is past that."""
    shares = {reason: math.inf if math.isnan(share) else share for reason, share in shares.items()}
    reason = max(shares, key=shares.__getitem__)
    return Verdict(1 / (1 + min(shares[reason], 100) ** 4), reason if shares[reason] > 1 else "")


class Trust:
    """Judges whole frames, against the scan's own noise and its usual misfit."""

    def __init__(self) -> None:
        self._misfits: deque[float] = deque(maxlen=REMEMBERED)

    def judge(self, fit: Fit) -> Verdict:
        shares = {
            "the spokes are mostly noise": fit.noise / WORST_NOISE,
            "the prior does not explain the spokes": math.sqrt(max(fit.misfit**2 - fit.noise**2, 0)) / WORST_MISFIT,
        }
        if len(self._misfits) >= ENOUGH:
            usual = max(ALWAYS_ALLOWED, USUAL_FACTOR * median(self._misfits))
            shares["the spokes fit far worse than usual"] = fit.misfit / usual
        verdict = _nearest_limit(shares)
        if verdict.reason:
            return verdict
        if fit.deformation.folds:
            return Verdict(0.0, "the field folds")
        self._misfits.append(fit.misfit)
        return verdict


class Surroundings:
    """Judges each frame around one structure, which is `width_mm` wide."""

    def __init__(self, name: str, width_mm: float) -> None:
        self._name, self._misfits = name, deque[float](maxlen=LATEST)
        self._cancelling = math.sqrt(max(1, width_mm / ERRORS_ALIKE_MM))  # over a large structure, errors partly cancel

    def judge(self, evidence: np.ndarray) -> Verdict:
        """`evidence` holds three means over the surroundings.

        They are the energy of the detail that motion does not explain, the energy of the prior's detail, and the error
        that the network expects at a point, in millimetres.
        """
        unexplained, detail, doubt_mm = evidence.tolist()
        misfit, limit = math.sqrt(unexplained / (detail + 1e-5)), WORST_LOCAL_MISFIT
        if len(self._misfits) >= ENOUGH:  # a slip that is not followed is put down to a sudden change of the tissue
            limit = min(limit, max(SUDDEN_LEAST, SUDDEN_FACTOR * median(self._misfits)))
        verdict = _nearest_limit(
            {
                f"{self._name} no longer looks as in the prior": misfit / limit,
                f"the position of {self._name} is uncertain": doubt_mm / self._cancelling / WORST_DOUBT_MM,
            }
        )
        if not verdict.reason:
            self._misfits.append(misfit)
        return verdict


def sees_every_direction(trajectory: np.ndarray, slices: int) -> bool:
    """Motion across a spoke leaves it as it was. Thick slices reach less far in kz, so that axis is scaled."""
    ends = trajectory[..., :: trajectory.shape[-2] - 1, : 2 + (slices > 1)]
    ends = ends.reshape(-1, ends.shape[-1])
    moments = (ends.T @ ends).tolist()
    even = (moments[0][0] + moments[1][1]) ** 2 / 4
    if len(moments) == 2:
        return moments[0][0] * moments[1][1] - moments[0][1] ** 2 > LEAST_SPREAD * even
    return determinant(*moments) > LEAST_SPREAD * even * moments[2][2]


def judge_visibility(name: str, around: np.ndarray, bright: float) -> Verdict:
    """Whether there is anything to follow in the part `around` a structure of the complex prior, and not just air."""
    if np.percentile(np.abs(ndimage.uniform_filter(around.astype(complex), (1, 3, 3))), 95) > DARKEST * bright:
        return Verdict(1.0)
    return Verdict(0.0, f"there is no signal around {name}")


class PriorWatch:
    """Notices when doubt has lasted too long to be a passing fault."""

    def __init__(self) -> None:
        self._doubted: deque[bool] = deque(maxlen=RECENT)

    def advise(self, verdict: Verdict) -> Verdict:
        self._doubted.append(bool(verdict.reason))
        if verdict.reason not in ("", INCAPABLE, BLIND) and sum(self._doubted) >= NEW_PRIOR_AFTER:
            return verdict._replace(reason=f"a new prior is needed: {verdict.reason}")
        return verdict
