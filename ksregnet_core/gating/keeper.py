"""The gate in time: from each frame's positions to a decision, and how long that is valid."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ksregnet_core.gating import decision as reasons
from ksregnet_core.gating.boundary import Boundary
from ksregnet_core.gating.decision import Decision
from ksregnet_core.gating.predictor import Predictor
from ksregnet_core.gating.settings import DEFAULT_MARGIN_MM, GateSettings
from ksregnet_core.geometry import Geometry
from ksregnet_core.stream.spokes import Timing

MOST_LOST = 0.1  # of a frame's spokes; older ones stand in for them, and blur the position
LATE_STEPS, LATE_S = 1.25, 0.05  # the next decision is overdue after so many steps and so much longer
LONGEST_VALID_S = 1.0
SLOWER = 1.25  # a step that is longer than the one before by more than this is a gap
MOMENTS = np.linspace(0, 1, 9)  # of a decision's time in force, at which the target's path is checked
SURE_VOXELS = 0.1  # a position may be off by this much, and a prediction by its recent RMS error more for each step
SURPRISE_MM_S2 = 12.0  # a breath can begin with this acceleration, unforeseen: it counts where frames are slow
FIRST_BREATH_S, FIRST_SURPRISE_MM_S2 = 5.0, 24.0  # until then, the predictor's errors may all be from a pause


class Gatekeeper:
    """Decides for one scan. `masks` are the planned structures on `geometry`; `holds` their reasons to hold, or ""."""

    def __init__(
        self, settings: GateSettings, geometry: Geometry, masks: Mapping[str, np.ndarray], holds: Mapping[str, str]
    ) -> None:
        self._settings, self._names = settings, list(masks)
        self._axes, self._origin, self.in_plane = geometry.axes, geometry.affine[:3, 3], geometry.shape[0] == 1
        self._sure_mm = SURE_VOXELS * self._axes * geometry.spacing_mm * [not self.in_plane, 1, 1]
        self.target = settings.structure("target", self._names) or (self._names[0] if len(masks) == 1 else "")
        base = settings.structure("gate_structure", self._names) or self.target
        self.limit, self.margin_mm = settings.gate_percent / 100, settings.gate_margin_mm or 0.0
        if settings.gate_margin_mm is None and base == self.target:
            self.margin_mm = DEFAULT_MARGIN_MM
        self.boundary: Boundary | None = None
        if not self.target:
            self._standing_hold = reasons.WHICH_TARGET if masks else reasons.NO_TARGET
        elif not (masks[self.target].any() and masks[base].any()):
            self._standing_hold = reasons.NOT_IN_SCAN
        else:
            self._standing_hold = holds[self.target] or holds[base]
            self.boundary = Boundary(masks[self.target], masks[base], geometry.spacing_mm, self.margin_mm)
        self._predictor, self._on_until_s = Predictor(len(masks)), -math.inf
        self._last_s, self._step_s = -math.inf, math.inf

    def decide(
        self, timing: Timing, now_s: float, centres: Mapping[str, np.ndarray], doubt: str, mask: np.ndarray | None
    ) -> Decision:
        """At `now_s` on the scan's clock. `centres` are LPS; `doubt` is why the frame is not trusted, or "".

        `mask` is the target in this frame. Without one, the target is taken to keep its planned shape.
        """
        positions = np.array([centres[name] for name in self._names], float).reshape(-1, 3)
        age_s = now_s - timing.time_s + self._settings.beam_delay_ms / 1000
        period_s = self._period_s(timing.time_s)
        blind = doubt or _fault(timing, positions)
        if not blind:
            self._predictor.add(timing.time_s, positions, period_s)
        blind = blind or (reasons.STALE if not 0 <= age_s <= self._settings.stale_ms / 1000 else "")
        valid_s = min(LATE_STEPS * period_s + LATE_S, LONGEST_VALID_S)
        ahead_s = age_s + valid_s * MOMENTS
        paths = positions[:, None] if blind else self._predictor.predict(ahead_s)
        reason = self._standing_hold or blind or _not_now(timing)
        reason = reason or ("" if self._predictor.ready else reasons.NO_COURSE)
        predicted = dict(zip(self._names, paths[:, 0], strict=True))
        decision = Decision(False, reason, now_s, target=self.target, in_plane=self.in_plane, predicted=predicted)
        if self.boundary and np.isfinite(positions).all():
            index = self._names.index(self.target)
            shares = self._shares(self.boundary, index, positions[index], paths[index], ahead_s, mask)
            decision = replace(decision, outside=float(shares[0, 0]))
            if not reason:
                decision = self._judged(decision, shares.max(0), valid_s)
        self._on_until_s = decision.until_s if decision.beam else -math.inf
        return decision

    def _period_s(self, time_s: float) -> float:
        """Note a frame's time, and say how long the next should take: as long as this one, unless that was a gap."""
        step_s = max(time_s - self._last_s, 0)
        period_s, self._last_s, self._step_s = min(step_s, SLOWER * self._step_s), time_s, step_s
        return period_s if math.isfinite(period_s) else 0.0

    def _shares(
        self,
        boundary: Boundary,
        index: int,
        position: np.ndarray,
        path: np.ndarray,
        ahead_s: np.ndarray,
        mask: np.ndarray | None,
    ) -> np.ndarray:
        """(7, moment): the share outside along the predicted path, and with that off by its likely error each way."""
        errors_mm, directions = self._predictor.errors(index)
        steps = np.maximum(ahead_s[: len(path)] / (self._predictor.step_s or math.inf), 1)
        off_mm = np.linalg.norm(directions @ self._sure_mm, axis=1)[:, None] + errors_mm[:, None] * steps
        surprise = FIRST_SURPRISE_MM_S2 if self._predictor.followed_s < FIRST_BREATH_S else SURPRISE_MM_S2
        off_mm = off_mm + surprise / 2 * ahead_s[: len(path)] ** 2
        off = off_mm[..., None] * directions[:, None]
        paths = np.concatenate([path[None], path - off, path + off])
        shifts = (paths.reshape(-1, 3) - self._origin) @ self._axes - boundary.centre_mm
        shares = boundary.outside(shifts).reshape(len(paths), -1)
        if mask is None:
            return shares
        centre_mm, ahead_mm = (position - self._origin) @ self._axes, (path[0] - position) @ self._axes
        return shares + max(boundary.outside_as(mask, centre_mm, ahead_mm) - shares[0, 0], 0)  # a change of shape adds

    def _judged(self, held: Decision, worst: np.ndarray, valid_s: float) -> Decision:
        """On if the share outside is surely within the limit now, and for as long as it surely stays so."""
        if worst[0] > self.limit:
            return replace(held, reason=reasons.OUTSIDE if (held.outside or 0) > self.limit else reasons.UNSURE)
        is_on = held.time_s <= self._on_until_s
        if not is_on and worst[0] > max(self.limit - self._settings.gate_hysteresis / 100, 0):
            return replace(held, reason=reasons.SETTLING)
        over = int(np.argmax(worst > self.limit))
        if not over:
            return replace(held, beam=True, valid_s=valid_s)
        moment = float(np.interp(self.limit, worst[over - 1 : over + 1], MOMENTS[over - 1 : over + 1]))
        if not moment:
            return replace(held, reason=reasons.LEAVING)
        return replace(held, beam=True, valid_s=valid_s * moment, lapse=reasons.LEAVING)


def _not_now(timing: Timing) -> str:
    """Why a sound frame may not speak for the present, or ""."""
    if timing.replayed:
        return reasons.RECORDED
    return reasons.CATCHING_UP if timing.overtaken else ""


def _fault(timing: Timing, positions: np.ndarray) -> str:
    if timing.lost > MOST_LOST * timing.readouts:
        return reasons.LOST_SPOKES
    return "" if np.isfinite(positions).all() else reasons.NO_POSITION
