"""The breathing trace of a lead-in, from the centre of k-space, where every spoke measures the same thing."""

from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np
from scipy import ndimage

from ksregnet_core.prior.lead_in import LeadIn, Star

TICK_S = 0.05
SMOOTHING_S = 0.3  # a Gaussian that passes 89% of a breath at 15 a minute, and 17% of a heartbeat at 60
SHORTEST_S = 3.0
LONGEST_ABSENCE_S = 1.6  # a slice or partition that is seen less often cannot follow a breath
FASTEST_HZ = 0.65
LONGEST_BREATH_S = 10.0
DRIFTING_S = 12.0  # in a longer lead-in, a trend is drift and not part of a breath
ANGLE_DEGREE = {2: 8, 3: 4}  # of the polynomial in a spoke's direction that stands for angle effects, by axes
SETTLING_MARGIN = 2.5  # decay times after the transient has shrunk to the size of a breath, which it could hide
FAINTEST = 5e-4  # of the signal at the centre
ABOVE_NOISE = 4.0
DWELL_BAND = 0.12  # of the breath's depth


@dataclass(frozen=True, eq=False)
class Trace:
    """Breathing, scaled to run from about 0 to 1. Either end may be exhale."""

    times_s: np.ndarray
    values: np.ndarray

    def at(self, times_s: np.ndarray) -> np.ndarray:
        """NaN before the magnetisation had settled."""
        return np.interp(times_s, self.times_s, self.values, left=np.nan)


@dataclass(frozen=True, eq=False)
class _Series:
    """What changes with time at the centre of one star."""

    ticks: np.ndarray  # (spoke,)
    changes: np.ndarray  # (spoke, feature), real
    floor: float  # changes of this size may be angle effects, however smooth they look


def breathing_trace(lead_in: LeadIn) -> Trace | None:
    """None unless the lead-in shows a whole breath, clear of noise, angle effects and the heartbeat."""
    start, end = (pick(pick(star.times_s) for star in lead_in.stars) for pick in (min, max))
    if not _can_follow(lead_in, start, end):
        return None
    centres = lead_in.each(_centre_sample)
    series = _all_series(centres, start, end)
    if settling_s := _settling_s(_smoothed(series)):
        start += settling_s
        if end - start < SHORTEST_S:
            return None
        series = _all_series(centres.spokes(star.times_s >= start for star in centres.stars), start, end)
    values, error = _common_trace(series)
    if error * ABOVE_NOISE >= 1 or _fast_share(values) > 0.2:
        return None
    low, high = np.quantile(values, [0.05, 0.95])
    values = (values - low) / (high - low)
    return Trace(start + TICK_S * np.arange(len(values)), values) if _has_whole_breath(values) else None


def _can_follow(lead_in: LeadIn, start: float, end: float) -> bool:
    """Whether every star is revisited all through the lead-in, and not measured once and left."""
    absences = (np.diff(np.sort(star.times_s), prepend=start, append=end).max() for star in lead_in.stars)
    return end - start >= SHORTEST_S and max(absences) <= LONGEST_ABSENCE_S


def _centre_sample(star: Star) -> Star:
    """The three samples around k = 0, which keep the spokes' directions."""
    middle = np.clip(round(np.median(star.centres)), 1, star.trajectory.shape[1] - 2)
    return star.samples(slice(middle - 1, middle + 2)).mixed()


def _all_series(centres: LeadIn, start: float, end: float) -> list[_Series]:
    faintest = FAINTEST * np.mean([np.linalg.norm(star.kspace[..., 1], axis=0).mean() for star in centres.stars])
    return [_series(star, start, end - start > DRIFTING_S, float(faintest)) for star in centres.stars]


def _series(star: Star, start: float, detrend: bool, faintest: float) -> _Series:
    """Take away angle effects, the phase that all coils share, and drift."""
    signal = star.kspace[..., 1].T.astype(complex)
    elapsed = star.times_s - start
    trend = [elapsed] if detrend else []
    degree = ANGLE_DEGREE[star.trajectory.shape[-1]]
    terms = [*_polynomials(star.directions, degree), *trend]
    signal *= np.exp(-1j * np.angle(np.sum(signal * _fitted(terms, signal).conj(), 1, keepdims=True)))
    expected = _fitted(terms, signal)
    highest = expected - _fitted([*_polynomials(star.directions, degree - 2), *trend], signal)
    changes = signal - expected
    leaked = _power(changes) * (len(terms) - len(trend)) / len(signal)  # what any such terms would take by chance
    floor = faintest + 0.1 * np.sqrt(max(_power(highest) - leaked, 0))
    return _Series(np.rint(elapsed / TICK_S).astype(int), np.hstack([changes.real, changes.imag]), floor)


def _polynomials(directions: np.ndarray, degree: int) -> list[np.ndarray]:
    """Monomials that span all polynomials up to `degree` on the circle or sphere."""
    return [np.prod(axes, 0) for n in (degree - 1, degree) for axes in combinations_with_replacement(directions.T, n)]


def _fitted(terms: list[np.ndarray], signal: np.ndarray) -> np.ndarray:
    basis = np.transpose(terms)
    return basis @ np.linalg.lstsq(basis, signal, 1e-6)[0]


def _power(changes: np.ndarray) -> float:
    return float(np.sum(abs(changes) ** 2) / len(changes))


def _local_sums(ticks: np.ndarray, values: np.ndarray, length: int) -> np.ndarray:
    """(length, ...): at each tick, the sum of `values` (spoke, ...) under a Gaussian window of height 1."""
    sums = np.zeros((length, *values.shape[1:]))
    np.add.at(sums, ticks, values)
    width = SMOOTHING_S / TICK_S
    return ndimage.gaussian_filter1d(sums, width, 0, mode="constant", truncate=6) * width * np.sqrt(2 * np.pi)


def _smoothed(series: list[_Series]) -> np.ndarray:
    """(tick, feature): all stars side by side, each with an equal say."""
    length = max(one.ticks.max() for one in series) + 1
    return np.hstack(
        [
            _local_sums(one.ticks, one.changes, length)
            / _local_sums(one.ticks, np.ones((len(one.ticks), 1)), length)
            / (np.sqrt(_power(one.changes)) + one.floor)
            for one in series
        ]
    )


def _settling_s(smoothed: np.ndarray) -> float:
    """How long to wait for the steady state. Not at all, unless the start stands out from all that follows."""
    half = len(smoothed) // 2
    distance = np.linalg.norm(smoothed - smoothed[half:].mean(0), axis=1)
    usual = distance[half:].max() + 1e-30
    if distance[0] < 2 * usual or distance[0] < distance.max() * 0.9:
        return 0.0
    decay_s = TICK_S * np.argmax(distance <= max(usual, distance[0] / np.e))
    return float(decay_s * (np.log(distance[0] / usual) + SETTLING_MARGIN))


def _common_trace(series: list[_Series]) -> tuple[np.ndarray, float]:
    """The trace, of unit variance, that all stars follow best, and its standard error where it is least sure.

    It starts as the first principal component. Alternating least squares then lets each star speak for the moments at
    which it was measured, which matters when slices take turns with a block of spokes each.
    """
    smoothed = _smoothed(series)
    values = np.linalg.svd(smoothed - smoothed.mean(0), full_matrices=False)[0][:, 0]
    ticks = np.concatenate([one.ticks for one in series])
    for _ in range(4):
        values = (values - values.mean()) / (values.std() + 1e-30)
        votes = np.concatenate([_votes(one, values[one.ticks]) for one in series])
        total, weight, information = _local_sums(ticks, votes, len(values)).T
        values = total / (weight + 1e-30)
    return values, float(np.quantile(information + 1e-30, 0.1) ** -0.5)


def _votes(series: _Series, trace: np.ndarray) -> np.ndarray:
    """(spoke, 3): the spoke's estimate of `trace` times its weight, that weight, and its inverse variance."""
    centred = trace - trace.mean()
    response = centred @ series.changes / (centred @ centred + 1e-30)
    strength = response @ response
    along = series.changes @ response / (strength + 1e-60)
    weight = strength / (_power(series.changes) + series.floor**2)
    information = 1 / (np.var(along - centred) + 1e-3) if strength > series.floor**2 else 0
    return np.stack(np.broadcast_arrays((along + trace.mean()) * weight, weight, information), 1)


def _fast_share(values: np.ndarray) -> float:
    """The share of the power that is too fast for breathing."""
    power = abs(np.fft.rfft((values - values.mean()) * np.hanning(len(values)))) ** 2
    return float(power[np.fft.rfftfreq(len(values), TICK_S) > FASTEST_HZ].sum() / power.sum())


def _has_whole_breath(values: np.ndarray) -> bool:
    """There and back again. A single return counts only if the trace comes to rest at both ends."""
    ends = np.sign(values - 0.5)[abs(values - 0.5) > 0.25]
    crossings = np.count_nonzero(np.diff(ends))
    rests = min(np.mean(values < DWELL_BAND), np.mean(values > 1 - DWELL_BAND)) > 0.13
    often_enough = crossings + 1 >= 2 * len(values) * TICK_S / LONGEST_BREATH_S
    return bool(often_enough and (crossings > 2 or (crossings == 2 and rests)))
