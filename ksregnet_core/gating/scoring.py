"""What the beam did, from a run's decisions: in continuous time, as a linac that obeyed them would have had it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from ksregnet_core.gating.boundary import Boundary
from ksregnet_core.gating.decision import Decision
from ksregnet_core.geometry import Geometry

TICK_S = 0.001
Course = Callable[[np.ndarray], np.ndarray]  # from (n,) times on the scan's clock to a value at each


@dataclass(frozen=True)
class Spell:
    """A stretch of the scan's clock with the beam on, or held for one reason."""

    start_s: float
    stop_s: float
    reason: str  # empty while the beam is on


@dataclass(frozen=True)
class Score:
    """Each share is None if there was no such time."""

    on_while_outside: float | None  # of the time that the true target was outside the gate
    on_while_inside: float | None  # of the fault-free time that it was inside


def spells(decisions: Iterable[Decision]) -> list[Spell]:
    """From the first decision to the last. An "on" counts for no longer than it was valid."""
    found: list[Spell] = []
    stop_s = -np.inf
    for decision, following in pairwise(decisions):
        start_s = max(stop_s, decision.time_s)
        stop_s = max(start_s, following.time_s)
        lapse_s = min(max(decision.until_s, start_s), stop_s) if decision.beam else stop_s
        for spell in (Spell(start_s, lapse_s, decision.reason), Spell(lapse_s, stop_s, decision.lapse)):
            if spell.stop_s > spell.start_s:
                earlier = found.pop() if found and found[-1].reason == spell.reason else spell
                found.append(Spell(earlier.start_s, spell.stop_s, spell.reason))
    return found


def duty_cycle(decisions: Iterable[Decision]) -> float:
    """The share of the time with the beam on."""
    found = spells(decisions)
    on_s = sum(spell.stop_s - spell.start_s for spell in found if not spell.reason)
    return on_s / (found[-1].stop_s - found[0].start_s) if found else 0.0


def truly_outside(truth: Course, target: np.ndarray, geometry: Geometry, margin_mm: float, limit: float) -> Course:
    """Whether the target is outside the gate, if it keeps its planned shape and its centre follows `truth` (LPS)."""
    boundary = Boundary(target, target, geometry.spacing_mm, margin_mm)
    return lambda times_s: boundary.outside(geometry.from_lps(truth(times_s)) - boundary.centre_mm) > limit


def score(decisions: Sequence[Decision], is_outside: Course, faults: Iterable[tuple[float, float]] = ()) -> Score:
    """`faults` are (start, stop) in seconds. They excuse a hold, and never a beam."""
    found = spells(decisions)
    if not found:
        return Score(None, None)
    times_s = np.arange(found[0].start_s + TICK_S / 2, found[-1].stop_s, TICK_S)
    at = np.searchsorted([spell.start_s for spell in found], times_s) - 1
    on, outside = np.array([not spell.reason for spell in found])[at], is_outside(times_s)
    wanted = ~outside
    for start_s, stop_s in faults:
        wanted &= (times_s < start_s) | (times_s > stop_s)
    return Score(*(float(on[when].mean()) if when.any() else None for when in (outside, wanted)))
