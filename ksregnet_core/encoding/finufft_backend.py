"""Encoding by FINUFFT: the fast one on a CPU."""

from typing import Self

import finufft
import numpy as np

from ksregnet_core.encoding.trajectories import is_volumetric
from ksregnet_core.geometry import Shape

COARSEST_FINE_TOLERANCE = 1e-4  # below it, single precision needs the twofold oversampled grid


class Finufft:
    """An `Encoding` on NumPy arrays. Plans are kept, so re-aim one object instead of making another."""

    def __init__(self, shape: Shape, tolerance: float = 1e-3, threads: int = 1) -> None:
        self.shape, self._tolerance, self._threads = shape, tolerance, threads
        self._plans: dict[tuple[int, int], finufft.Plan] = {}

    def aim(self, trajectory: np.ndarray) -> Self:
        self._volumetric, self._readouts = is_volumetric(trajectory), trajectory.shape[-3:-1]
        points = trajectory.reshape(-1, self._readouts[0] * self._readouts[1], trajectory.shape[-1])
        self._points = np.multiply(points[..., ::-1].swapaxes(1, 2), 2 * np.pi, dtype=np.float32, order="C")
        return self

    def forward(self, images: np.ndarray) -> np.ndarray:
        if self._volumetric:
            images = images.swapaxes(0, 1)
        lead = images.shape[: -len(self._modes)]
        return self._run("execute", images, self._modes, (self._points.shape[-1],)).reshape(*lead, *self._readouts)

    def adjoint(self, kspace: np.ndarray) -> np.ndarray:
        images = self._run("execute_adjoint", kspace, (self._points.shape[-1],), self._modes)
        images = images.reshape(*kspace.shape[:-2], *self._modes)
        return images.swapaxes(0, 1) if self._volumetric else images

    @property
    def _modes(self) -> tuple[int, ...]:
        return self.shape if self._volumetric else self.shape[1:]

    def _run(self, direction: str, data: np.ndarray, given: tuple[int, ...], wanted: tuple[int, ...]) -> np.ndarray:
        """One batch of transforms for each set of points."""
        batches = np.ascontiguousarray(data, np.complex64).reshape(len(self._points), -1, *given)
        result = np.empty((*batches.shape[:2], *wanted), np.complex64)
        plan = self._plan(batches.shape[1])
        for points, batch, out in zip(self._points, batches, result, strict=True):
            plan.setpts(*points)
            getattr(plan, direction)(batch, out)
        return result

    def _plan(self, count: int) -> finufft.Plan:
        key = (len(self._modes), count)
        if key not in self._plans:
            oversampling = 1.25 if self._tolerance > COARSEST_FINE_TOLERANCE else 2.0
            self._plans[key] = finufft.Plan(
                2, self._modes, count, self._tolerance, -1, "complex64", upsampfac=oversampling, nthreads=self._threads
            )
        return self._plans[key]
