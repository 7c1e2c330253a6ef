"""What a patient does besides breathing: a cough, a bulk shift, and a spell without signal."""

import numpy as np
from numpy.typing import ArrayLike

from simulators.phantom.motion import BREATH_MM
from simulators.settings import PhantomSettings

COUGH_S, COUGH_JERKS, COUGH_ONSET = 1.2, 3, 0.15  # the onset is a share of the cough
JOLT_MM = (3.0, 6.0)  # of the whole body, with each jerk
SHIFT_S = 0.5


class Events:
    """Their courses over time, in seconds from the first spoke. The settings count from `lead_in_s`."""

    def __init__(self, settings: PhantomSettings, lead_in_s: float) -> None:
        rng = np.random.default_rng([settings.seed, 0, 1])
        wanted = {
            "cough": (settings.cough_at, COUGH_S),
            "shift": (settings.shift_at, SHIFT_S),
            "no_signal": (settings.no_signal_at, settings.no_signal_seconds),
        }
        self.spells = {  # from and to, of those that happen
            name: (lead_in_s + at_s, lead_in_s + at_s + length_s)
            for name, (at_s, length_s) in wanted.items()
            if at_s is not None
        }
        jolt, shift = ([np.sin(angle), np.cos(angle)] for angle in rng.uniform(0, 2 * np.pi, 2))
        self._jolt_mm, self._shift_mm = rng.uniform(*JOLT_MM) * np.array(jolt), settings.shift_mm * np.array(shift)

    def under_way(self, times_s: ArrayLike) -> np.ndarray:
        """Whether anything is happening at each time. A shift counts while the body moves, not after."""
        times_s = np.asarray(times_s, float)
        during = [(start <= times_s) & (times_s < end) for start, end in self.spells.values()]
        return np.any([np.zeros(times_s.shape, bool), *during], axis=0)

    def breath_mm(self, times_s: np.ndarray, quiet_mm: np.ndarray) -> np.ndarray:
        """A cough takes over from quiet breathing, and throws the diaphragm through its whole range."""
        progress = self._progress("cough", times_s)
        share = _smooth(np.minimum(np.minimum(progress, 1 - progress) / COUGH_ONSET, 1))
        return quiet_mm + share * (BREATH_MM[1] * _jerks(progress) - quiet_mm)

    def shift_mm(self, times_s: np.ndarray) -> np.ndarray:
        """(..., [y, x]): how far the whole body has moved, under coils that stay where they are."""
        jolt, shift = _jerks(self._progress("cough", times_s)), _smooth(self._progress("shift", times_s))
        return jolt[..., None] * self._jolt_mm + shift[..., None] * self._shift_mm

    def gain(self, times_s: np.ndarray) -> np.ndarray:
        """1, or 0 while the coils receive only noise."""
        return (self._progress("no_signal", times_s) % 1 == 0).astype(np.float32)

    def _progress(self, name: str, times_s: np.ndarray) -> np.ndarray:
        """From 0 before the spell to 1 after it."""
        return np.interp(times_s, self.spells[name], (0, 1)) if name in self.spells else np.zeros(np.shape(times_s))


def _jerks(progress: np.ndarray) -> np.ndarray:
    return np.sin(np.pi * COUGH_JERKS * (progress % 1)) ** 2


def _smooth(share: np.ndarray) -> np.ndarray:
    return share * share * (3 - 2 * share)
