"""Planes through a volume, turned as radiologists expect, and the outlines of what they cut."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from skimage.measure import find_contours

from ksregnet_core.geometry import Geometry, Shape, central

NAMES = ("sagittal", "coronal", "axial")  # by the LPS axis that is nearest to the plane's normal
LETTERS = ("RL", "AP", "IS")  # the low and the high end of each LPS axis
DOWN, RIGHT = np.array([0, 0.5, -1]), np.array([1, 0.5, 0])  # feet, or else back; the patient's left, or else back
SMOOTHING = 1.2  # along an outline, in points, which are about a pixel apart; less for a small one


@dataclass(frozen=True)
class Plane:
    """Its pairs are (rightwards, downwards) on the screen, and its millimetres run from the top left corner."""

    name: str
    sides: tuple[str, str]  # the patient's directions at the right edge and at the top
    size_mm: tuple[float, float]
    point_mm: tuple[float, float]  # the point that it was cut through
    shape: Shape  # of the grid
    order: tuple[int, int, int]  # the axes of (z, y, x) that are the normal, down and right
    index: int  # along the normal
    flips: tuple[int, int]

    def cut(self, volume: np.ndarray) -> np.ndarray:
        """(row, column), from a (z, y, x) volume on the grid, or on the grid grown about voxel n // 2."""
        turned = volume[central(self.shape, volume.shape)].transpose(self.order)
        return turned[self.index, :: self.flips[1], :: self.flips[0]]

    def outlines(self, volume: np.ndarray) -> list[np.ndarray]:
        """The closed (n, 2) lines, in millimetres, where a mask or a share of each voxel crosses one half."""
        cut = self.cut(volume)
        pixel_mm = np.divide(self.size_mm, cut.shape[::-1])
        lines = find_contours(np.pad(cut.astype(np.float32), 1), 0.5)
        return [_rounded((line[:, ::-1] - 0.5) * pixel_mm) for line in lines]


def planes_through(point: np.ndarray, geometry: Geometry) -> list[Plane]:
    """The slice of a 2D scan, or the three planes of a volume's grid that pass through an LPS `point`."""
    shape, spacing = np.array(geometry.shape), np.array(geometry.spacing_mm)
    voxel = np.clip(geometry.from_lps(point) / spacing, 0, shape - 1)
    axes, planes = geometry.axes.T, []
    for normal in range(3 if shape[0] > 1 else 1):
        right, down = sorted({0, 1, 2} - {normal}, key=lambda axis: abs(axes[axis] @ DOWN))
        flips = 1 if axes[right] @ RIGHT > 0 else -1, 1 if axes[down] @ DOWN > 0 else -1
        size_mm, from_first_mm = (shape * spacing)[[right, down]], ((voxel + 0.5) * spacing)[[right, down]]
        point_mm = np.where(np.array(flips) > 0, from_first_mm, size_mm - from_first_mm)
        planes.append(
            Plane(
                name=NAMES[abs(axes[normal]).argmax()],
                sides=(_letter(axes[right] * flips[0]), _letter(-axes[down] * flips[1])),
                size_mm=(float(size_mm[0]), float(size_mm[1])),
                point_mm=(float(point_mm[0]), float(point_mm[1])),
                shape=geometry.shape,
                order=(normal, down, right),
                index=round(voxel[normal]),
                flips=flips,
            )
        )
    return planes


def _letter(direction: np.ndarray) -> str:
    axis = abs(direction).argmax()
    return LETTERS[axis][int(direction[axis] > 0)]


def _rounded(line: np.ndarray) -> np.ndarray:
    """A closed line without the steps of the pixels. Blurring the mask instead would lose a thin structure."""
    start = ndimage.gaussian_filter1d(line[:-1], min(SMOOTHING, len(line) / 20), axis=0, mode="wrap")
    step = np.roll(start, -1, 0) - start
    points = np.stack([start + step / 4, start + step * 3 / 4], 1).reshape(-1, 2)
    return np.vstack([points, points[:1]])
