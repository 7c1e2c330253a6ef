"""The few numbers that each frame needs of a field or a map. They are worked out on the host, in compiled loops."""

import math

import numpy as np

from ksregnet_core.compiled import loop
from ksregnet_core.motion import fields

VOLUMES, VECTOR = "f4[:, :, :, ::1]", "f8[::1]"


@loop(f"f8[:, ::1]({VOLUMES})")
def extremes(field: np.ndarray) -> np.ndarray:
    """The least and the greatest of a (component, z, y, x) field, as (2, [z, y, x]); NaN if a value is not finite."""
    out, columns = np.zeros((2, 3)), field.shape[3]
    for axis in range(3 - len(field), 3):
        lines = field[axis - 3 + len(field)].reshape(-1, columns)
        low, high, total = lines[0].copy(), lines[0].copy(), np.float32(0)
        for line in lines:
            for x in range(columns):
                low[x], high[x], total = min(low[x], line[x]), max(high[x], line[x]), total + line[x]
        out[:, axis] = (low.min(), high.max()) if math.isfinite(total) else (np.nan, np.nan)
    return out


@loop(f"b1({VOLUMES})", fields)
def folds(field: np.ndarray) -> bool:
    """Whether `fields.jacobian` is anywhere not positive."""
    axes, depth, rows, columns = field.shape
    steps, one, count = np.zeros((3, 3, columns - 1), np.float32), np.float32(1), 0
    for z, y in np.ndindex(max(depth - 1, 1), rows - 1):
        for axis in range(3 - axes, 3):
            part, voxels = field[axis - 3 + axes], np.float32(field.shape[1 + axis] / 2)
            here = part[z, y]
            for along, there in enumerate((part[min(z + 1, depth - 1), y], part[z, y + 1], here[1:])):
                for x in range(columns - 1):
                    steps[along, axis, x] = (there[x] - here[x]) * voxels
        for x in range(columns - 1):
            first = steps[0, 0, x] + one, steps[0, 1, x], steps[0, 2, x]
            second = steps[1, 0, x], steps[1, 1, x] + one, steps[1, 2, x]
            count += not fields.determinant(first, second, (steps[2, 0, x], steps[2, 1, x], steps[2, 2, x] + one)) > 0
    return count > 0


@loop(f"{VECTOR}(f4[:, :, ::1])")
def centre(weights: np.ndarray) -> np.ndarray:
    """The centre of mass, as a (z, y, x) index; NaN if there is no mass. Scoring has its own, in `metrics`."""
    moments, total = np.zeros(3), 0.0
    for z, y in np.ndindex(weights.shape[:2]):
        mass, moment = 0.0, 0.0
        for x in range(weights.shape[2]):
            mass, moment = mass + weights[z, y, x], moment + x * np.float64(weights[z, y, x])
        moments[0], moments[1], moments[2] = moments[0] + z * mass, moments[1] + y * mass, moments[2] + moment
        total += mass
    return moments / total


@loop(f"{VECTOR}({VOLUMES}, {VECTOR}, {VECTOR})")
def windowed_means(maps: np.ndarray, middle: np.ndarray, sigmas: np.ndarray) -> np.ndarray:
    """Of (channel, z, y, x) maps, under a Gaussian. Its middle and widths are shares of the maps' extent."""
    windows = []
    for axis, count in enumerate(maps.shape[1:]):
        exponents = (((np.arange(count) + 0.5) / count - middle[axis]) / sigmas[axis]) ** 2 / 2
        window = np.exp(-np.minimum(exponents - exponents.min(), 30))
        windows.append((window / window.sum()).astype(np.float32))
    (deep, tall, wide), means = windows, np.zeros(len(maps))
    for channel, z, y in np.ndindex(maps.shape[:3]):
        total = np.float32(0)
        for x in range(len(wide)):
            total += maps[channel, z, y, x] * wide[x]
        means[channel] += np.float64(total) * deep[z] * tall[y]
    return means
