"""A frame's spokes, made ready for the passes. The host does it for every device, so that few coils need sending."""

import math

import numpy as np
import torch
from torch import Tensor

from ksregnet_core.compiled import loop
from ksregnet_core.encoding.coils import compression
from ksregnet_core.encoding.density import radial_weights
from ksregnet_core.encoding.trajectories import is_volumetric, partitions
from ksregnet_core.methods.iterated import formulas
from ksregnet_core.methods.iterated.model import Measurement
from ksregnet_core.methods.iterated.working_grid import WorkingGrid
from ksregnet_core.motion.fields import components

VIRTUAL_COILS = {2: (3, 6), 3: (2, 6)}  # the fewest and the most, by the number of axes
SEEN_TISSUE, SEEN_POWER = 0.95, 0.5  # that share of the tissue keeps this share of its signal power
# The most overshoot, past which the passes swing ever further: of a star's sample, which takes fewer spokes than
# training has; of a koosh ball's; and of a whole cell of its k-space, since its spokes can bunch.
MOST_IN_A_STAR, MOST_IN_A_BALL, MOST_IN_A_CELL = 20.0, 4.0, 2.5
FAR_END = 1 / 32  # of a spoke, which holds little but noise

POINTS, VALUES, SAMPLES = "f4[:, :, :, ::1]", "f4[:, :, ::1]", "c8[:, :, :, ::1]"


def virtual_coils(maps: Tensor, magnitude: Tensor) -> np.ndarray:
    """The fewest mixtures of coils that see nearly all the tissue, dim tissue too, as a (virtual, coil) matrix."""
    fewest, most = VIRTUAL_COILS[components(magnitude.shape)]
    signals = (maps * magnitude.sqrt()[:, None])[..., ::2, ::2].transpose(0, 1).flatten(1).cpu().numpy()
    mixing = compression(signals, most)
    power = (abs(signals) ** 2).sum(0)
    kept = (abs(mixing @ signals) ** 2).cumsum(0) >= SEEN_POWER * power
    too_few = np.count_nonzero(kept @ power < SEEN_TISSUE * power.sum())
    return np.ascontiguousarray(mixing[: max(fewest, too_few + 1)], np.complex64)


class Spokes:
    def __init__(self, grid: WorkingGrid, mixing: np.ndarray) -> None:
        self._mixing = mixing
        self._zoom, self._counts = (np.array(x[::-1], np.float32) for x in (grid.zoom, grid.shape))  # x, y, z

    def measure(self, kspace: np.ndarray, trajectory: np.ndarray) -> tuple[Measurement, float]:
        """On the working grid and the virtual coils; and the size of the noise in those weighted samples."""
        samples = np.require(kspace, np.complex64, ["C", "W"]).reshape(-1, *kspace.shape[-3:])
        points = np.require(trajectory, np.float32, ["C", "W"]).reshape(-1, *trajectory.shape[-3:])
        if samples.shape[1:] != (self._mixing.shape[1], *points.shape[1:3]):  # the loops check nothing
            raise ValueError(f"samples of shape {kspace.shape} do not suit the coils or the trajectory")
        first, stop = _within_reach(points[0], self._zoom)
        kept = np.ascontiguousarray(points[:, :, first:stop])
        density = radial_weights(kept if trajectory.ndim == 4 else kept[0]).reshape(kept.shape[:3])
        ball = is_volumetric(trajectory) and not partitions(trajectory)
        most = MOST_IN_A_BALL if ball else MOST_IN_A_STAR
        zoomed, roots, gains, overshoot = _weighed(kept, density, self._zoom, self._counts, most)
        if ball:
            relief = self._uncrowded(zoomed, roots)
            roots, gains = roots * relief, gains * relief
        weighted, noise, streaks = _mixed(samples, self._mixing, first, gains, overshoot)
        parts = (
            zoomed if trajectory.ndim == 4 else zoomed[0],
            weighted if kspace.ndim == 4 else weighted[0],
            roots[:, None] if trajectory.ndim == 4 else roots,
            streaks,
        )
        return Measurement(*map(torch.from_numpy, parts)), noise

    def _uncrowded(self, points: np.ndarray, roots: np.ndarray) -> np.ndarray:
        """The factors on `roots` that leave no cell of k-space with more than `MOST_IN_A_CELL` times its due weight."""
        counts = self._counts.astype(int)
        cells = np.ravel_multi_index(tuple(np.rint(points * self._counts).astype(int).reshape(-1, 3).T), counts, "wrap")
        crowding = np.bincount(cells, (roots * roots).ravel())[cells] * counts.prod()
        return np.sqrt(MOST_IN_A_CELL / np.maximum(crowding, MOST_IN_A_CELL), dtype=np.float32).reshape(roots.shape)


@loop(f"UniTuple(i8, 2)({VALUES}, f4[::1])")
def _within_reach(spokes: np.ndarray, zoom: np.ndarray) -> tuple[int, int]:
    """The stretch of the readout that the working grid can hold; in steps, so that shapes stay the same."""
    count = spokes.shape[1]
    first, last = count, 0
    for spoke in spokes[:16]:
        for i in range(count):
            if (spoke[i, 0] * zoom[0]) ** 2 + (spoke[i, 1] * zoom[1]) ** 2 < 0.25:
                first, last = min(first, i), max(last, i)
    return (first // 4 * 4, min(last // 4 * 4 + 4, count)) if first < last else (0, count)


@loop(f"Tuple(({POINTS}, {VALUES}, {VALUES}, f8))({POINTS}, {VALUES}, f4[::1], f4[::1], f8)", formulas)
def _weighed(
    points: np.ndarray, density: np.ndarray, zoom: np.ndarray, counts: np.ndarray, most_overshoot: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    """The points on the working grid; the roots of their weights; those times the taper; and the mean overshoot."""
    zoomed, roots, gains = np.empty_like(points), np.empty_like(density), np.empty_like(density)
    axes, voxel, squares, total = points.shape[3], zoom.prod(), 0.0, np.float64(0)
    for z, spoke in np.ndindex(points.shape[:2]):
        k, cells = points[z, spoke], 0.0
        for axis in range(axes):
            cells += ((k[1, axis] - k[0, axis]) * zoom[axis] * counts[axis]) ** 2
            for i in range(len(k)):
                zoomed[z, spoke, i, axis] = min(max(k[i, axis] * zoom[axis], -0.5), 0.5)
        overshoot = counts[:axes].prod() / math.sqrt(cells)  # for a weight of 1
        most = np.float32(most_overshoot / overshoot)
        for i in range(len(k)):
            kx, ky = k[i, 0] * zoom[0], k[i, 1] * zoom[1]
            weight = min(formulas.sample_weight(kx, ky, density[z, spoke, i] * voxel), most)
            squares, total = squares + weight * weight * overshoot, total + weight
            roots[z, spoke, i] = math.sqrt(weight)
            gains[z, spoke, i] = roots[z, spoke, i] * formulas.taper(kx) * formulas.taper(ky)
    return zoomed, roots, gains, squares / total


@loop(f"Tuple(({SAMPLES}, f8, f4[::1]))({SAMPLES}, c8[:, ::1], i8, {VALUES}, f8)", formulas)
def _mixed(
    samples: np.ndarray, mixing: np.ndarray, first: int, gains: np.ndarray, overshoot: float
) -> tuple[np.ndarray, float, np.ndarray]:
    """The virtual coils' samples from `first` on, times `gains`; the size of their noise; and the streaks to expect."""
    slices, coils, spokes, count = samples.shape
    kept, far = gains.shape[2], math.ceil(count * FAR_END)
    out, line = np.empty((slices, len(mixing), spokes, kept), np.complex64), np.empty(kept + far, np.complex64)
    largest, at_far_end = np.float32(0), 0.0
    for z, virtual, spoke in np.ndindex(out.shape[:3]):
        line[:] = 0
        for coil in range(coils):
            share, readout = mixing[virtual, coil], samples[z, coil, spoke]
            for part, source in ((line[:kept], readout[first:]), (line[kept:], readout[-far:])):
                for i in range(len(part)):
                    part[i] += share * source[i]
        for i in range(kept):
            out[z, virtual, spoke, i] = line[i] * gains[z % len(gains), spoke, i]
            largest = max(largest, abs(line[i].real) + abs(line[i].imag))
        for value in line[kept:]:
            at_far_end += abs(value)
    numbers = out.ravel().view(np.float32)
    for i in range(len(numbers)):
        numbers[i] /= largest  # the gain is fitted, so any scale will do
    sigma = at_far_end / (out.size / kept * far) * 2 / math.sqrt(math.pi) / largest
    noise = sigma * math.sqrt((gains * gains).sum() * out.size / gains.size)
    return out, noise, np.full(1, formulas.streaks(overshoot, len(mixing)), np.float32)
