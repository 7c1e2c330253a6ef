"""Where the structures will be: a causal linear predictor, which learns each one's motion as the scan goes on.

The next step's velocity is a weighted sum of the last few. The weights come from ridge regression on the steps seen
so far, so they smooth where positions are noisy, and follow the curve of a breath where they are not.
"""

import math

import numpy as np

LAGS = 12
FIRST_WEIGHTS = np.r_[0.8, np.zeros(LAGS - 1)]  # before anything is learnt: go on nearly as fast
RIDGE_MM_S = 5.0  # the first weights count as much as one step at this speed
USUAL_ERRORS = 1.0  # a step that was missed by more than so many RMS errors, in a cough say, teaches less
WEIGHTS_MEMORY_S, ERRORS_MEMORY_S = 30.0, 4.0
LONGEST_GAP_STEPS, LONGEST_GAP_S = 2.5, 0.2  # after a gap longer than both, earlier velocities say nothing
TINY_MM2 = 1e-6
CUBIC = np.linalg.inv(np.vander([-1, 0, 1, 2]))  # from the powers of a fraction to the weights of four knots


class Predictor:
    """Positions are (structure, 3) millimetres. Times must increase."""

    def __init__(self, structures: int) -> None:
        self.step_s = 0.0  # between the last two positions
        self.followed_s = 0.0  # in all, gaps apart
        self._time_s, self._position = -math.inf, np.zeros((structures, 3))
        self._velocities = np.zeros((structures, LAGS, 3))  # the newest first
        self._known = 0  # how many of them were measured since the last gap
        self._weights = np.tile(FIRST_WEIGHTS, (structures, 1, 1))
        self._moments = np.zeros((structures, LAGS + 1, LAGS + 1))  # of a velocity and those before it
        self._errors, self._error_count = np.zeros((structures, 3, 3)), 0.0

    @property
    def ready(self) -> bool:
        """Whether a velocity is known, and how good predictions are."""
        return self._known > 0 and self._error_count > 0

    def add(self, time_s: float, position: np.ndarray, period_s: float) -> None:
        """`period_s` is the usual time from one position to the next."""
        step_s = time_s - self._time_s
        if not 0 < step_s <= max(LONGEST_GAP_STEPS * period_s, LONGEST_GAP_S):
            self._known = 0
        else:
            self.step_s, velocity = step_s, (position - self._position)[:, None] / step_s
            if not self._known:
                self._velocities[:] = velocity
            series = np.concatenate([velocity, self._velocities], 1)
            error = (velocity - self._weights @ self._velocities) * step_s
            if self._known >= LAGS:
                self._learn(series, error)
            if self._known:
                self._remember_error(error)
            self.followed_s += step_s
            self._velocities, self._known = series[:, :LAGS], self._known + 1
        self._time_s, self._position = time_s, position

    def predict(self, ahead_s: np.ndarray) -> np.ndarray:
        """(structure, time, 3), at these increasing times after the last position's. With no velocity, it stays."""
        if not self._known:
            return np.repeat(self._position[:, None], len(ahead_s), 1)
        whole, fraction = np.divmod(ahead_s / self.step_s, 1)
        count = int(whole[-1]) + 2
        velocities = np.concatenate([np.empty((len(self._position), count, 3)), self._velocities], 1)
        for at in range(count, 0, -1):
            velocities[:, at - 1 : at] = self._weights @ velocities[:, at : at + LAGS]
        steps = velocities[:, count + 1 :: -1].cumsum(1) * self.step_s  # knots, from one step before the last position
        knots = steps + (self._position - steps[:, 1])[:, None]
        weights = (fraction[:, None] ** np.arange(3, -1, -1) @ CUBIC)[:, None]
        return (weights @ knots[:, whole.astype(int)[:, None] + np.arange(4)])[:, :, 0]

    def errors(self, structure: int) -> tuple[np.ndarray, np.ndarray]:
        """The recent RMS errors (3,) of predicting one step, in mm, and their principal directions, as rows."""
        variances, directions = np.linalg.eigh(self._errors[structure])
        return np.sqrt(np.maximum(variances, 0) / max(self._error_count, 1)), directions.T

    def _remember_error(self, error: np.ndarray) -> None:
        kept = math.exp(-self.step_s / ERRORS_MEMORY_S)
        self._errors = kept * self._errors + error.mT * error
        self._error_count = kept * self._error_count + 1

    def _learn(self, series: np.ndarray, error: np.ndarray) -> None:
        usual = USUAL_ERRORS**2 * self._errors.trace(0, 1, 2)[:, None, None] / self._error_count + TINY_MM2
        weight = np.minimum(usual / (error @ error.mT + TINY_MM2), 1)
        self._moments = math.exp(-self.step_s / WEIGHTS_MEMORY_S) * self._moments + weight * series @ series.mT
        normal = self._moments[:, 1:, 1:] + RIDGE_MM_S**2 * np.eye(LAGS)
        wanted = self._moments[:, 1:, :1] + RIDGE_MM_S**2 * FIRST_WEIGHTS[:, None]
        self._weights = np.linalg.solve(normal, wanted).mT
