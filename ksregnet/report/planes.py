"""Planes through a volume, turned the way that radiologists look at them."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from ksregnet_core.geometry import Geometry

NAMES = ("sagittal", "coronal", "axial")  # by the LPS axis that is nearest to the plane's normal
DOWN, RIGHT = np.array([0, 0.5, -1]), np.array([1, 0.5, 0])  # feet, or else back; the patient's left, or else back


@dataclass(frozen=True)
class Plane:
    name: str
    normal: int  # an axis of (z, y, x), as are the next two
    down: int
    right: int
    index: int  # along the normal
    flips: tuple[int, int]
    size: tuple[int, int]  # width and height on the screen, in pixels

    def of(self, volume: np.ndarray) -> np.ndarray:
        """The plane of a (z, y, x) volume, with square pixels."""
        cut = volume.transpose(self.normal, self.down, self.right)[self.index, :: self.flips[0], :: self.flips[1]]
        return np.asarray(Image.fromarray(cut.astype(np.float32)).resize(self.size, Image.Resampling.BILINEAR))


def planes_through(point: np.ndarray, geometry: Geometry, side: int) -> list[Plane]:
    """The slice of a 2D scan, or three planes through an LPS `point`, all to one scale that fits `side` pixels."""
    extent_mm = np.multiply(geometry.shape, geometry.spacing_mm)
    pixels = np.maximum(np.round(extent_mm * side / extent_mm.max()), 1).astype(int).tolist()
    voxel = np.clip(np.round(geometry.from_lps(point) / geometry.spacing_mm), 0, np.array(geometry.shape) - 1)
    axes, planes = geometry.axes.T, []
    for normal in range(3 if geometry.shape[0] > 1 else 1):
        right, down = sorted({0, 1, 2} - {normal}, key=lambda axis: abs(axes[axis] @ DOWN))
        flips = 1 if axes[down] @ DOWN > 0 else -1, 1 if axes[right] @ RIGHT > 0 else -1
        name = NAMES[abs(axes[normal]).argmax()]
        planes.append(Plane(name, normal, down, right, int(voxel[normal]), flips, (pixels[right], pixels[down])))
    return planes
