"""Warping on a CPU, compiled. It reads the coarse field and the volume in one sweep, with no array in between."""

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ksregnet_core.compiled import formula, loop

_ZERO = np.float32(0)
_VOLUME, _GRID = "f4[:, :, :, ::1]", "Tuple((UniTuple(i8, 3), f8[::1], f8[::1]))"
PlainGrid = tuple[tuple[int, ...], np.ndarray, np.ndarray]  # the shape, and the box's corner and size


@loop(f"f8[:, ::1]({_GRID}, {_GRID}, {_GRID})")
def place(volume: PlainGrid, field: PlainGrid, onto: PlainGrid) -> np.ndarray:
    """The `placing` of `pull`, with a column for each of z, y and x.

    Output voxel i lies at index placing[0] + i × placing[1] of the field and at placing[2] + i × placing[3] of the
    volume, where one unit of the field is placing[4] voxels.
    """
    out = np.empty((5, 3))
    for axis in range(3):
        step = onto[2][axis] / onto[0][axis]
        for row, (shape, corner, size) in ((0, field), (2, volume)):
            per_mm = shape[axis] / size[axis]
            out[row, axis] = (onto[1][axis] + step / 2 - corner[axis]) * per_mm - 0.5
            out[row + 1, axis] = step * per_mm
        out[4, axis] = field[2][axis] / volume[2][axis] * volume[0][axis] / 2
    return out


@formula
def _cell(at: np.float32, count: int) -> tuple[np.uint32, np.float32]:
    """The lower of the two voxels around a position, and the upper one's weight. The ends are held; NaN reads as 0."""
    at = min(at if at > _ZERO else _ZERO, np.float32(count - 1))
    low = max(min(np.int32(at), np.int32(count - 2)), np.int32(0))
    return np.uint32(low), at - np.float32(low)


@formula
def _pairs(volume: np.ndarray) -> np.ndarray:
    """Every value with the next, as one word: fetching those is half the work of fetching each by itself."""
    flat = volume.ravel()
    return as_strided(flat[:2].view(np.uint64), (len(flat) - 1,), (flat.itemsize,))


@formula
def _linear(pairs: np.ndarray, cells: np.ndarray, shares: np.ndarray, scratch: np.ndarray, out: np.ndarray) -> None:
    """Interpolate along x."""
    for x in range(len(out)):
        scratch[x] = pairs[cells[x]]
    sides = scratch.view(np.float32)
    for x in range(len(out)):
        out[x] = sides[2 * x] + shares[x] * (sides[2 * x + 1] - sides[2 * x])


@formula
def _blend(out: np.ndarray, other: np.ndarray, shares: np.ndarray) -> None:
    for x in range(len(out)):
        out[x] += shares[x] * (other[x] - out[x])


@loop(f"void({_VOLUME}, {_VOLUME}, f4[:, ::1], {_VOLUME}, i8, i8)")
def pull(volume: np.ndarray, field: np.ndarray, placing: np.ndarray, out: np.ndarray, first: int, stop: int) -> None:
    """Fill slices `first` to `stop` of `out`. All three are (channel, z, y, x), at least 2 voxels tall and wide."""
    _, depth, rows, columns = volume.shape
    axes, width = len(field), out.shape[3]
    row, plane = np.uint32(columns), np.uint32(rows * columns)
    left, right_share = np.empty(width, np.uint32), np.empty(width, np.float32)
    for x in range(width):
        left[x], right_share[x] = _cell(placing[0, 2] + np.float32(x) * placing[1, 2], field.shape[3])
    line, shift = np.empty(field.shape[3], np.float32), np.zeros((3, width), np.float32)
    cells, shares = np.empty(width, np.uint32), np.empty((3, width), np.float32)
    scratch, below, behind = np.empty(width, np.uint64), np.empty(width, np.float32), np.empty(width, np.float32)
    pairs, line_pairs = _pairs(volume), _pairs(line)

    for z in range(first, stop):
        z0, tz = _cell(placing[0, 0] + np.float32(z) * placing[1, 0], field.shape[1])
        z1, base_z = min(z0 + 1, field.shape[1] - 1), placing[2, 0] + np.float32(z) * placing[3, 0]
        for y in range(out.shape[2]):
            y0, ty = _cell(placing[0, 1] + np.float32(y) * placing[1, 1], field.shape[2])
            for axis in range(3 - axes, 3):
                part, gain = field[axis - 3 + axes], placing[4, axis]
                a, b, c, d = part[z0, y0], part[z0, y0 + 1], part[z1, y0], part[z1, y0 + 1]
                for x in range(len(line)):
                    near, far = a[x] + ty * (b[x] - a[x]), c[x] + ty * (d[x] - c[x])
                    line[x] = gain * (near + tz * (far - near))
                _linear(line_pairs, left, right_share, scratch, shift[axis])
            base_y, base_x, step_x = placing[2, 1] + np.float32(y) * placing[3, 1], placing[2, 2], placing[3, 2]
            for x in range(width):
                k, shares[0, x] = _cell(base_z + shift[0, x], depth)
                j, shares[1, x] = _cell(base_y + shift[1, x], rows)
                i, shares[2, x] = _cell(base_x + np.float32(x) * step_x + shift[2, x], columns)
                cells[x] = k * plane + j * row + i
            for channel in range(len(volume)):
                for layer in range(min(depth, 2)):
                    start, result = (channel * depth + layer) * rows * columns, behind if layer else out[channel, z, y]
                    _linear(pairs[start:], cells, shares[2], scratch, result)
                    _linear(pairs[start + columns :], cells, shares[2], scratch, below)
                    _blend(result, below, shares[1])
                if depth > 1:
                    _blend(out[channel, z, y], behind, shares[0])


@loop(f"void({_VOLUME}, f4[:, ::1], i8)")
def square(field: np.ndarray, placing: np.ndarray, times: int) -> None:
    """Compose a field with itself so many times, in place."""
    further = np.empty_like(field)
    total, more = field.ravel(), further.ravel()
    for _ in range(times):
        pull(field, field, placing, further, 0, field.shape[1])
        for i in range(len(total)):
            total[i] += more[i]
