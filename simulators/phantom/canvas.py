"""Painting in patient coordinates on a grid whose axes run along L, P and S in some order."""

from copy import copy
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ksregnet_core.geometry import Geometry

TEXTURE_REACH_MM = 210
EDGE_PIXELS = 1.4  # the width of an edge: a little over a pixel, so that it can move by less than one


class Canvas:
    """A float32 (z, y, x) picture. Edges are as soft as a voxel of `voxel_mm` (z, y, x) sees them."""

    def __init__(self, geometry: Geometry, voxel_mm: ArrayLike) -> None:
        self.pixels = np.zeros(geometry.shape, np.float32)
        self.edge_mm = (abs(geometry.axes) @ np.multiply(voxel_mm, [1, EDGE_PIXELS, EDGE_PIXELS])).astype(np.float32)
        self._axes = abs(geometry.axes).argmax(1)  # the grid's axis along each of L, P and S
        affine, indices = geometry.affine, np.indices(geometry.shape, sparse=True)
        self.lps = [(affine[i, a] * indices[a] + affine[i, 3]).astype(np.float32) for i, a in enumerate(self._axes)]

    def blank(self) -> Self:
        """An empty canvas on the same grid."""
        other = copy(self)
        other.pixels = np.zeros_like(self.pixels)
        return other

    def paint(self, cover: np.ndarray, value: Any, box: Any = ...) -> None:
        """Lay `value`, a number or a whole picture, over the share `cover` of each voxel in `box`."""
        self.pixels[box] += cover * ((value[box] if np.ndim(value) else value) - self.pixels[box])

    def ellipsoid(self, centre: ArrayLike, radii: ArrayLike, value: Any, tilt_degrees: float = 0) -> None:
        """`centre` and `radii` are LPS millimetres; the tilt turns the L axis towards S."""
        radii = np.asarray(radii, np.float32)
        box, (left, back, up) = self._around(centre, radii.max() + self.edge_mm)
        cos, sin = float(np.cos(np.radians(tilt_degrees))), float(np.sin(np.radians(tilt_degrees)))
        scaled = [(cos * left + sin * up) / radii[0], back / radii[1], (cos * up - sin * left) / radii[2]]
        radius = np.sqrt(sum(part**2 for part in scaled))
        slope = np.sqrt(sum((part * step) ** 2 for part, step in zip(scaled, self.edge_mm / radii, strict=True)))
        self.paint(ramp((1 - radius) * (radius + 1e-3), slope + 1e-6), value, box)

    def spot(self, centre: ArrayLike, radius: float) -> None:
        """Raise the picture to a blob of height 1, or lower where a voxel is too large for it to fill."""
        widths = np.hypot(radius, self.edge_mm / 2.5)
        box, offsets = self._around(centre, 2 * widths)
        blob = np.exp(-(sum((offset / width) ** 2 for offset, width in zip(offsets, widths, strict=True)) ** 1.5))
        np.maximum(self.pixels[box], blob * radius / widths.max(), out=self.pixels[box])

    def texture(self, rng: np.random.Generator, grain_mm: float) -> np.ndarray:
        """Smooth noise of about unit variance, which belongs to the body: every grid sees the same."""
        knots = np.arange(-TEXTURE_REACH_MM, TEXTURE_REACH_MM, grain_mm, dtype=np.float32)
        noise = rng.standard_normal((len(knots),) * 3, np.float32)
        for along in self.lps:
            weights = np.exp(-(np.minimum(abs(along.reshape(-1, 1) - knots) / grain_mm, 4) ** 2))
            noise = np.tensordot(noise, weights / 1.12, (0, 1))
        return np.ascontiguousarray(noise.transpose(np.argsort(self._axes)))

    def _around(self, centre: ArrayLike, reach: np.ndarray) -> tuple[tuple[slice, ...], list[np.ndarray]]:
        """The box within `reach` of `centre`, and the L, P and S offsets from it there, ready to broadcast."""
        box, offsets = [slice(0)] * 3, []
        for along, axis, middle, most in zip(self.lps, self._axes, np.asarray(centre, np.float32), reach, strict=True):
            near = np.flatnonzero(abs(along - middle) <= most)
            box[axis] = slice(near[0], near[-1] + 1) if len(near) else slice(0)
            offsets.append(along.take(near, axis) - middle)
        return tuple(box), offsets


def ramp(inside: Any, width: Any) -> np.ndarray:
    """From 0 to 1, smoothly, as `inside` passes zero over `width`."""
    share = np.clip(inside / width * 0.7 + 0.5, 0, 1)
    return share * share * (3 - 2 * share)
