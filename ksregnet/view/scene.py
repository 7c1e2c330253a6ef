"""What is drawn of a frame, and where. The live page and the report's animation only paint it."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ksregnet.view.planes import Plane, planes_through
from ksregnet_core.geometry import Geometry
from ksregnet_core.metrics import centre_mm

STRUCTURE_COLOURS = ("#ffb000", "#ff7ab6", "#b6e354", "#d6a2ff", "#fff3a0", "#8ab4ff")
GATE_COLOUR, UNTRUSTED_COLOUR = "#3fd8ff", "#ff4d4d"
GAMMA = 0.85
WHITE_PERCENTILE, STREAKY_PERCENTILE = 99.7, 97  # streaks are brighter than tissue
GAP = 0.012  # between the planes of a panel, as a share of its height
CLOSE_UP_MARGIN_MM = 24  # around the target: about a deep breath

Box = tuple[float, float, float, float]  # left, top, width and height
Lines = list[np.ndarray]


@dataclass(frozen=True)
class Tile:
    plane: int
    window_mm: Box  # the part of the plane that is shown
    place: Box  # in a panel of height 1


@dataclass(frozen=True)
class Panel:
    title: str
    image: str  # the field of `Cut` that it shows
    tiles: list[Tile]
    width: float  # in heights


@dataclass(frozen=True)
class Cut:
    """One plane of one frame. The images are uint8 (row, column)."""

    deformed: np.ndarray
    undersampled: np.ndarray
    structures: list[Lines]
    gate: Lines


class Scene:
    """Fixed planes through the `focus`, a (z, y, x) mask of the target as planned, if there is one.

    `gate` is the share of each voxel that is within the gate. Any volume may be on `geometry` grown about voxel n // 2.
    """

    def __init__(self, geometry: Geometry, focus: np.ndarray | None, gate: np.ndarray | None) -> None:
        focus = gate if gate is not None else focus
        point = np.array(geometry.position)
        if focus is not None and focus.any():
            point = geometry.resized(focus.shape).to_lps(centre_mm(focus, geometry.spacing_mm))
        self.planes = planes_through(point, geometry)
        self._gates = [[] if gate is None else plane.outlines(gate) for plane in self.planes]
        whole = _overview(self.planes)
        self.panels = [_panel("Undersampled", "undersampled", whole), _panel("Deformed prior", "deformed", whole)]
        if focus is not None and focus.any():
            side_mm = float(max(np.ptp(np.argwhere(focus), axis=0) * geometry.spacing_mm)) + 2 * CLOSE_UP_MARGIN_MM
            self.panels.append(_panel("Close-up", "deformed", _close_up(self.planes, side_mm)))

    def cuts(self, deformed: np.ndarray, undersampled: np.ndarray, masks: Iterable[np.ndarray]) -> list[Cut]:
        masks = list(masks)
        greys = self._greys(deformed, WHITE_PERCENTILE), self._greys(undersampled, STREAKY_PERCENTILE)
        return [
            Cut(sharp, streaky, [plane.outlines(mask) for mask in masks], gate)
            for plane, sharp, streaky, gate in zip(self.planes, *greys, self._gates, strict=True)
        ]

    def _greys(self, volume: np.ndarray, percentile: float) -> list[np.ndarray]:
        with np.errstate(invalid="ignore", over="ignore"):  # an untrusted frame may hold unusable samples
            cuts = [np.nan_to_num(abs(plane.cut(volume)), posinf=0) for plane in self.planes]
        white = np.percentile(cuts[0][::2, ::2], percentile) or 1
        return [np.round((np.minimum(cut, white) / white) ** GAMMA * 255).astype(np.uint8) for cut in cuts]


def _panel(title: str, image: str, tiles: list[Tile]) -> Panel:
    return Panel(title, image, tiles, max(tile.place[0] + tile.place[2] for tile in tiles))


def _overview(planes: list[Plane]) -> list[Tile]:
    """All to one scale: the first plane, with an upright one beside it and the rest below."""
    sizes = [plane.size_mm for plane in planes]
    gap, corners, bottom = GAP * sizes[0][1], {0: (0.0, 0.0)}, sizes[0][1]
    for upright in [number for number, (width, height) in enumerate(sizes) if number and width <= height][:1]:
        corners[upright], bottom = (sizes[0][0] + gap, 0.0), max(bottom, sizes[upright][1])
    for number in sorted(set(range(len(planes))) - set(corners)):
        corners[number], bottom = (0.0, bottom + gap), bottom + gap + sizes[number][1]
    boxes = [(*corners[number], *size) for number, size in enumerate(sizes)]
    return [
        Tile(number, (0, 0, width, height), (x / bottom, y / bottom, width / bottom, height / bottom))
        for number, (x, y, width, height) in enumerate(boxes)
    ]


def _close_up(planes: list[Plane], side_mm: float) -> list[Tile]:
    """Squares around the point: the first plane, with any others at half its size below it."""
    small = (1 - 2 * GAP) / 3
    large = 2 * small + GAP
    three = [(0, 0, large, large), (0, large + GAP, small, small), (small + GAP, large + GAP, small, small)]
    return [
        Tile(number, (plane.point_mm[0] - side_mm / 2, plane.point_mm[1] - side_mm / 2, side_mm, side_mm), place)
        for number, (plane, place) in enumerate(zip(planes, three if planes[1:] else [(0, 0, 1, 1)], strict=True))
    ]
