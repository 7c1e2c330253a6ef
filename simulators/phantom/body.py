"""The phantom as three layers: a still wall, organs that deform and slide along it, and the heart."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from ksregnet_core.geometry import Geometry
from simulators.phantom import anatomy
from simulators.phantom.canvas import Canvas
from simulators.phantom.events import Events
from simulators.phantom.motion import BEAT_S, BREATH_MM, BREATH_S, Rhythm, deformation
from simulators.subject import Layer, slid

DEPTHS_MM = np.linspace(0, BREATH_MM[1], 7)  # the breaths at which the organs are drawn
CONTRACTIONS = np.linspace(0, 1, 5)
MARGIN_MM = 8  # of organs beyond the outer slices, which a breath can bring in
FINEST_MM = 1.0
INVERSION_STEPS = 20


class Body:
    """The phantom on a coronal or sagittal grid whose y axis points to the feet. It is still until `start_s`.

    `profile` (z,) is how strongly each slice is excited. In a single slice, nothing moves through the plane.
    """

    def __init__(
        self, geometry: Geometry, thickness_mm: float, profile: np.ndarray, start_s: float, seed: int, events: Events
    ) -> None:
        wall_rng, organ_rng, breath_rng, beat_rng = np.random.default_rng(seed).spawn(4)
        self.geometry, self._voxel_mm = geometry, (thickness_mm, *geometry.spacing_mm[1:])
        self._quiet_mm, self._events = Rhythm(breath_rng, BREATH_S, BREATH_MM, start_s), events
        beat = Rhythm(beat_rng, BEAT_S, (0.9, 1.0), start_s)
        self._grid = wall = Canvas(geometry, self._voxel_mm)
        cavity = anatomy.paint_wall(wall, wall_rng)

        organs, tumour = self._organs(organ_rng)
        organs *= [slid(cavity, -depth / geometry.spacing_mm[1]) for depth in DEPTHS_MM]
        heart_share = 1 - float(deformation(list(anatomy.HEART_CENTRE))[2])
        excited = profile.astype(np.float32)[:, None, None]
        self._tumour = Layer(tumour[:, None], self._level, self._slide_px)
        self.layers = [
            Layer(excited * wall.pixels[None, None]),
            Layer(excited * organs[:, None], self._level, self._slide_px),
            Layer(
                excited * self._hearts()[:, None],
                lambda times: beat(times) * (len(CONTRACTIONS) - 1),
                lambda times: heart_share * self._slide_px(times),
            ),
        ]

    def breath_mm(self, times_s: np.ndarray) -> np.ndarray:
        """How far the organs have slid towards the feet."""
        return self._events.breath_mm(times_s, self._quiet_mm(times_s))

    def tumour(self, time_s: float) -> np.ndarray:
        """The share of each (z, y, x) voxel that the tumour fills, before any shift of the whole body."""
        return self._tumour.image(time_s)[0]

    def centre(self, voxels: np.ndarray, times_s: ArrayLike) -> np.ndarray:
        """(..., LPS): the centre of mass of the tissue that lay in `voxels` (n, [z, y, x]) at end-exhale."""
        rest = self.geometry.to_lps(voxels * self.geometry.spacing_mm).T
        centres = []
        for depth in DEPTHS_MM:
            points = rest
            for _ in range(INVERSION_STEPS):
                points = rest + self.geometry.axes @ (depth * self._deformation_mm(list(points)))
            centres.append(points.mean(1) + depth * np.array(self.geometry.phase_dir))
        times_s = np.asarray(times_s, float)
        breath, shift = self.breath_mm(times_s), self._events.shift_mm(times_s) @ self.geometry.axes.T[1:]
        return np.stack([np.interp(breath, DEPTHS_MM, along) for along in np.transpose(centres)], -1) + shift

    def field_mm(self, voxels: np.ndarray, time_s: float) -> np.ndarray:
        """(n, [z, y, x]): from the organs now in `voxels` (n, [z, y, x]) back to where they lay at end-exhale."""
        depth = float(self.breath_mm(np.array([time_s]))[0])
        slide = np.array([0, depth, 0])
        before_slide = self.geometry.to_lps(voxels * self.geometry.spacing_mm - slide)
        return -slide - depth * self._deformation_mm(list(before_slide.T)).T

    def _level(self, times_s: np.ndarray) -> np.ndarray:
        return self.breath_mm(times_s) / DEPTHS_MM[1]

    def _slide_px(self, times_s: np.ndarray) -> np.ndarray:
        return self.breath_mm(times_s) / self.geometry.spacing_mm[1]

    def _deformation_mm(self, lps: list[np.ndarray]) -> np.ndarray:
        """([z, y, x], ...) for each millimetre of breath."""
        allowed = self.geometry.axes * [self.geometry.shape[0] > 1, 1, 1]
        return np.tensordot(allowed.T.astype(np.float32), np.broadcast_arrays(*deformation(lps)), 1)

    def _organs(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """The organs and the tumour's share, each (depth, z, y, x): painted once on a finer grid, then deformed."""
        fine = self._finer()
        organs = Canvas(fine, self._voxel_mm)
        anatomy.paint_organs(organs, rng)
        tumour = organs.blank()
        tumour.ellipsoid(anatomy.TUMOUR_CENTRE, anatomy.TUMOUR_RADII, 1)

        shape, spacing, fine_shape, fine_spacing = (
            np.array(values, np.float32).reshape(3, 1, 1, 1)
            for values in (self.geometry.shape, self.geometry.spacing_mm, fine.shape, fine.spacing_mm)
        )
        rest = (np.indices(self.geometry.shape, np.float32) - shape // 2) * spacing / fine_spacing + fine_shape // 2
        step = self._deformation_mm(self._grid.lps) / fine_spacing
        near = sum((a - c) ** 2 for a, c in zip(self._grid.lps, anatomy.TUMOUR_CENTRE, strict=True)) < 45**2
        states = np.zeros((2, len(DEPTHS_MM), *self.geometry.shape), np.float32)
        for organ_state, tumour_state, depth in zip(states[0], states[1], DEPTHS_MM, strict=True):
            source = rest - float(depth) * step
            ndimage.map_coordinates(organs.pixels, source, organ_state, order=1, mode="nearest")
            tumour_state[near] = ndimage.map_coordinates(tumour.pixels, source[:, near], order=1, mode="nearest")
        return states[0], states[1].copy()

    def _finer(self) -> Geometry:
        (slices, side, _), (pitch, pixel, _) = self.geometry.shape, self.geometry.spacing_mm
        step = min(pixel, max(pixel / 2, FINEST_MM))
        planes = 1 if slices == 1 else 2 * slices + 2 * round(2 * MARGIN_MM / pitch + 1)
        across = round(side * pixel / step)
        return replace(self.geometry, shape=(planes, across, across), spacing_mm=(pitch / 2, step, step))

    def _hearts(self) -> np.ndarray:
        canvases = [self._grid.blank() for _ in CONTRACTIONS]
        for canvas, contraction in zip(canvases, CONTRACTIONS, strict=True):
            anatomy.paint_heart(canvas, contraction)
        return np.stack([canvas.pixels for canvas in canvases])
