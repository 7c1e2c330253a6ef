"""How the body moves: the course of breathing and heartbeat, and where a breath takes each point."""

from collections.abc import Sequence

import numpy as np

from simulators.phantom.anatomy import TUMOUR_CENTRE

CYCLES = 8192  # drawn at the start, then repeated: hours of breathing
BREATH_S, BREATH_MM = (3.2, 5.2), (10.0, 20.0)
BEAT_S = (0.8, 1.0)


class Rhythm:
    """Cycles of random length and height, each shaped as sin⁴, which lingers at rest. It is still until `start_s`."""

    def __init__(
        self, rng: np.random.Generator, lengths_s: tuple[float, float], heights: tuple[float, float], start_s: float
    ) -> None:
        self._starts = np.r_[0, rng.uniform(*lengths_s, CYCLES).cumsum()]
        self._heights, self._start_s = rng.uniform(*heights, CYCLES), start_s

    def __call__(self, times_s: np.ndarray) -> np.ndarray:
        elapsed = np.maximum(times_s - self._start_s, 0) % self._starts[-1]
        cycle = np.searchsorted(self._starts, elapsed, side="right") - 1
        phase = (elapsed - self._starts[cycle]) / (self._starts[cycle + 1] - self._starts[cycle])
        return self._heights[cycle] * np.sin(np.pi * phase) ** 4


def deformation(lps: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The L, P and S movement at `lps` for each millimetre of breath, on top of the organs' common slide to the feet.

    The lungs stretch and the lower abdomen is squeezed, while the liver shears, bends and comes forward.
    """
    left, back, up = (along - centre for along, centre in zip(lps, TUMOUR_CENTRE, strict=True))
    near = np.exp(-(left**2 + back**2 + up**2) / 65**2)
    lag = 0.55 * (1 - np.exp(-((np.maximum(up - 50, 0) / 85) ** 2))) + 0.4 * (
        1 - np.exp(-((np.minimum(up, 0) / 120) ** 2))
    )
    sideways = 0.14 * np.cos(np.pi * lps[0] / 290) + near * (0.04 + up / 330)
    forward = 0.25 * np.cos(np.pi * lps[1] / 210) * np.exp(-((up / 170) ** 2)) + near * left / 500
    return [sideways, -forward, lag + 0.1 * np.tanh(left / 90) + near * (left / 300 - up / 260 + back / 350)]
