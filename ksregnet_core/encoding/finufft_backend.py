"""Encoding by FINUFFT: the fast one on a CPU."""

import math
from typing import Self

import finufft
import numpy as np

from ksregnet_core.encoding.trajectories import is_volumetric
from ksregnet_core.geometry import Shape
from ksregnet_core.parallel import VOXELS_A_THREAD, in_parts

COARSEST_FINE_TOLERANCE = 1e-4  # below it, single precision needs the twofold oversampled grid


class Finufft:
    """An `Encoding` on NumPy arrays. Plans are kept, so re-aim one object instead of making another."""

    def __init__(self, shape: Shape, tolerance: float = 1e-3, threads: int = 1) -> None:
        self.shape, self._tolerance, self._threads = shape, tolerance, threads
        self._plans: dict[tuple[int, ...], finufft.Plan] = {}

    def aim(self, trajectory: np.ndarray) -> Self:
        self._volumetric, self._readouts = is_volumetric(trajectory), trajectory.shape[-3:-1]
        self._modes = self.shape if self._volumetric else self.shape[1:]
        points = trajectory.reshape(-1, math.prod(self._readouts), trajectory.shape[-1])
        self._points = np.multiply(points[..., ::-1].swapaxes(1, 2), 2 * np.pi, dtype=np.float32, order="C")
        self._aimed: dict[tuple[int, ...], int] = {}  # which set of points each plan holds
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

    def _run(self, direction: str, data: np.ndarray, given: tuple[int, ...], wanted: tuple[int, ...]) -> np.ndarray:
        """One transform for each leading index of `data`. Each set of points serves an equal run of them."""
        inputs = np.ascontiguousarray(data, np.complex64).reshape(-1, *given)
        outputs = np.empty((len(inputs), *wanted), np.complex64)
        run = len(inputs) // len(self._points)

        def transform(first: int, stop: int) -> None:
            for which in range(first // run, -(-stop // run)):
                rows = slice(max(first, which * run), min(stop, (which + 1) * run))
                getattr(self._plan(first, rows.stop - rows.start, which), direction)(inputs[rows], outputs[rows])

        in_parts(transform, len(inputs), min(self._threads, len(inputs) * math.prod(self._modes) // VOXELS_A_THREAD))
        return outputs

    def _plan(self, owner: int, count: int, which: int) -> finufft.Plan:
        key = (len(self._modes), owner, count)
        if key not in self._plans:
            oversampling = 1.25 if self._tolerance > COARSEST_FINE_TOLERANCE else 2.0
            # A slice's grid fits in the cache, so sorting its points gains nothing.
            options = {"upsampfac": oversampling, "nthreads": 1, "spread_sort": int(self._volumetric)}
            self._plans[key] = finufft.Plan(2, self._modes, count, self._tolerance, -1, "complex64", **options)
        if self._aimed.get(key) != which:
            self._plans[key].setpts(*self._points[which])
            self._aimed[key] = which
        return self._plans[key]
