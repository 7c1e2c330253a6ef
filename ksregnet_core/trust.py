"""Whether to believe a frame."""

from collections import deque
from statistics import median

from ksregnet_core.methods.interface import Fit
from ksregnet_core.motion.fields import jacobian

WORST_MISFIT = 0.35  # whatever the scan
USUAL_FACTOR, ALWAYS_ALLOWED = 2.5, 0.12  # the limit follows the scan's usual misfit, down to this
REMEMBERED, ENOUGH = 100, 5  # trusted frames


class Trust:
    """A frame is trusted when the deformed prior explains its spokes about as well as usual, and does not fold."""

    def __init__(self) -> None:
        self._misfits: deque[float] = deque(maxlen=REMEMBERED)

    def judge(self, fit: Fit) -> tuple[float, str]:
        """The confidence, which is 0.5 at the limit, and the reason for doubt, which is empty within it."""
        limit = WORST_MISFIT
        if len(self._misfits) >= ENOUGH:
            limit = min(limit, max(ALWAYS_ALLOWED, USUAL_FACTOR * median(self._misfits)))
        confidence = 1 / (1 + (fit.misfit / limit) ** 4)
        if fit.misfit > limit:
            return confidence, "the prior does not explain the spokes"
        if jacobian(fit.deformation.field).min() <= 0:
            return 0.0, "the field folds"
        self._misfits.append(fit.misfit)
        return confidence, ""
