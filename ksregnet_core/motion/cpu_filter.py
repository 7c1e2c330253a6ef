"""Banded filters on a CPU, compiled. On one slice, torch's matrix products cost more to call than to compute."""

import numpy as np

from ksregnet_core.compiled import loop

PLANE = "f4[:, ::1]"
FILTER = f"UniTuple({PLANE}, 2)"
Filter = tuple[np.ndarray, np.ndarray]  # (new, old) matrices, for y and x


@loop(f"{PLANE}({PLANE}, {PLANE})")
def _down_columns(matrix: np.ndarray, plane: np.ndarray) -> np.ndarray:
    """`matrix @ plane`, for a matrix whose rows are 0 but for one stretch, which never moves back."""
    out = np.zeros((len(matrix), plane.shape[1]), np.float32)
    first = 0
    for new in range(len(matrix)):
        while matrix[new, first] == 0:
            first += 1
        for old in range(first, len(plane)):
            weight = matrix[new, old]
            if weight == 0:
                break
            for x in range(plane.shape[1]):
                out[new, x] += weight * plane[old, x]
    return out


@loop(f"{PLANE}({PLANE})")
def _turned(plane: np.ndarray) -> np.ndarray:
    out = np.empty(plane.shape[::-1], np.float32)
    for y in range(len(out)):
        for x in range(len(plane)):
            out[y, x] = plane[x, y]
    return out


@loop(f"{PLANE}({PLANE}, {FILTER})")
def filtered(plane: np.ndarray, matrices: Filter) -> np.ndarray:
    """The plane is turned while it is small."""
    along_y, along_x = matrices
    if len(along_y) > len(plane):
        return _down_columns(along_y, _turned(_down_columns(along_x, _turned(plane))))
    return _turned(_down_columns(along_x, _turned(_down_columns(along_y, plane))))


@loop(f"f4[:, :, ::1](f4[:, :, ::1], {FILTER})")
def each_filtered(planes: np.ndarray, matrices: Filter) -> np.ndarray:
    out = np.empty((len(planes), len(matrices[0]), len(matrices[1])), np.float32)
    for index in range(len(planes)):
        result, place = filtered(planes[index], matrices).ravel(), out[index].ravel()
        for i in range(len(result)):
            place[i] = result[i]
    return out
