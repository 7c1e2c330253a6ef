"""The body at end-exhale, in LPS millimetres, with the contrast of a balanced steady-state sequence."""

from collections.abc import Iterator

import numpy as np

from simulators.phantom.canvas import Canvas, ramp

LUNG, BONE, MUSCLE, LIVER, MARROW, BED, TUMOUR, BLOOD, FAT = 0.03, 0.08, 0.24, 0.36, 0.45, 0.62, 0.8, 0.92, 0.85
TUMOUR_CENTRE, TUMOUR_RADII = (-72.0, 0.0, 4.0), (15.0, 14.0, 13.0)
HEART_CENTRE, HEART_TILT = np.array([26.0, -14.0, 82.0]), -28
BODY_END_MM = 166  # the excitation has faded by here, above and below

ORGANS = (  # centre, radii, brightness, texture and tilt; later ones cover earlier ones
    ((104, 14, -8), (27, 48, 50), 0.52, 0.03, 18),  # spleen
    ((52, -18, -4), (33, 36, 27), MUSCLE, 0.02, 35),  # stomach wall
    ((52, -18, -4), (27, 30, 21), 0.74, 0.08, 35),  # its contents
    ((38, -4, -48), (40, 14, 10), 0.42, 0.07, 15),  # pancreas
    ((-74, 0, -6), (66, 88, 60), LIVER, 0.03, 10),  # liver: right lobe
    ((-104, 4, -42), (33, 62, 52), LIVER, 0.03, -12),  # its tip
    ((-22, -18, 16), (58, 52, 27), LIVER, 0.03, 12),  # left lobe
    ((-48, -10, -56), (10, 15, 17), 0.98, 0.0, 30),  # gallbladder
)
KIDNEYS = (((-70, 14, -112), -14), ((72, 14, -92), 14))  # centre and tilt
LIVER_VESSELS = (  # root, heading, first length and radius
    ((-22, 0, -22), (-1, 0, -0.25), 36, 4.6),
    ((-22, 0, 40), (-1, 0, -0.15), 32, 3.6),
    ((-24, 0, 36), (-0.35, 0, -1), 24, 3.0),
    ((-22, -6, 6), (1, -0.5, 0.4), 18, 3.0),
    ((-34, 0, -16), (-0.8, 1, 0.2), 32, 3.8),
    ((-34, 0, -16), (-0.8, -1, 0.2), 32, 3.8),
)
LUNG_VESSELS = tuple(
    ((side * 30, 2, 118), (side, back, up), 28, 3.0)
    for side in (-1, 1)
    for back, up in ((0, 0.7), (0, -0.1), (0, -0.7), (1, -0.2), (-1, 0))
)


def paint_wall(canvas: Canvas, rng: np.random.Generator) -> np.ndarray:
    """Paint what stays still: fat, muscle, ribs and spine. Returns the cavity in which the organs slide, 0 to 1."""
    left, back, up = canvas.lps
    edge = float(canvas.edge_mm.min())
    half_width = 166 - 13 * np.exp(-(((up + 120) / 75) ** 2)) + 8 * ramp(up - 140, 80)
    depth = 150 * (1 - (abs(left / half_width) ** 2.6 + abs(back / 118) ** 2.6) ** (1 / 2.6))
    under_ribs = depth - 42 * (np.maximum(up - 50, 0) / 110) ** 2
    grain = canvas.texture(rng, 4)
    muscle = MUSCLE + 0.03 * grain
    canvas.paint(ramp(depth, edge), FAT + 0.04 * grain)
    canvas.paint(ramp(depth - 10 - 1.2 * canvas.texture(rng, 22), edge), muscle)
    canvas.paint(ramp(1 - abs(under_ribs - 9), edge) * ramp(depth - 12, edge), BED)
    rib = np.hypot((under_ribs - 19) / 4.2, ((up - 0.3 * back) % 29 - 14.5) / 7)
    canvas.paint(ramp(1.2 - rib, edge / 5) * (up > -85), BONE)
    canvas.paint(ramp(0.7 - rib, edge / 5) * (up > -85), BED)
    cavity = ramp(under_ribs - 26, edge) * (1 - _paint_spine(canvas, muscle, grain))
    excited = ramp(BODY_END_MM - 10 - abs(up), 14)
    canvas.pixels *= (1 - cavity) * excited
    return cavity * excited


def _paint_spine(canvas: Canvas, muscle: np.ndarray, grain: np.ndarray) -> np.ndarray:
    """The spine curves forward below the ribs, between the psoas muscles. Returns the room that they take."""
    left, back, up = canvas.lps
    edge = float(canvas.edge_mm.min())
    behind = back - 4 - 58 * ramp(up + 5, 110)
    from_disc = abs(up % 31 - 15.5)
    radius = np.hypot(left, behind) + 2.5 * np.sin(np.pi * from_disc / 31)
    room = ramp(23 + 0.27 * np.maximum(-55 - up, 0) - np.hypot(left, np.minimum(behind, 0)), edge)
    canvas.paint(room, muscle)
    canvas.paint(ramp(21 - radius, edge), BONE)
    canvas.paint(ramp(19 - radius, edge) * ramp(from_disc - 5, edge), MARROW + 0.04 * grain)
    canvas.paint(ramp(16 - radius, edge) * ramp(2.6 - from_disc, edge), 0.7)
    canvas.paint(ramp(7 - np.hypot(left, behind - 29), edge), BLOOD)
    return room


def paint_organs(canvas: Canvas, rng: np.random.Generator) -> None:
    """Paint all that breathing moves, and the bed of fat in which the heart beats."""
    left, back, up = canvas.lps
    edge = float(canvas.edge_mm.min())
    grain, folds = canvas.texture(rng, 4), canvas.texture(rng, 11)
    canvas.pixels[:] = 0.66 + 0.05 * grain
    bowel = ramp(-58 - up - 0.25 * np.minimum(left, 0) * np.sign(up), 20)
    canvas.paint(ramp(folds * bowel - 0.25, 0.25), MUSCLE)
    canvas.paint(ramp(folds * bowel - 0.9, 0.3), 0.55 + 0.15 * grain)
    for centre, tilt in KIDNEYS:
        _paint_kidney(canvas, np.array(centre), tilt, grain)
    dome = (
        56 - 9 * ramp(left, 80) - ((abs(left) - 66) / 10.5) ** 2 * np.where(abs(left) > 66, 1, 0.35) - (back / 15) ** 2
    )
    canvas.paint(ramp(up - dome + 16, edge) * ramp(-left - 10, 20), LIVER + 0.03 * grain)
    for centre, radii, brightness, texture, tilt in ORGANS:
        canvas.ellipsoid(centre, radii, brightness + texture * grain, tilt)
    in_liver = ramp(0.12 - abs(canvas.pixels - LIVER), 0.04) * ramp(up + 85, 10)
    canvas.paint(_vessels(canvas, rng, LIVER_VESSELS) * in_liver, BLOOD)
    canvas.paint(ramp(up - dome + 3, edge), MUSCLE)
    canvas.paint(ramp(up - dome, edge), LUNG + 0.01 * grain + 0.5 * _vessels(canvas, rng, LUNG_VESSELS))
    _paint_mediastinum(canvas)
    canvas.ellipsoid(TUMOUR_CENTRE, TUMOUR_RADII, TUMOUR + 0.05 * grain)


def paint_heart(canvas: Canvas, contraction: float) -> None:
    """Paint how the heart differs from its bed, from end-diastole (0) to end-systole (1)."""
    outer, inner = 1 - 0.07 * contraction, 1 - 0.3 * contraction
    chambers = (
        ((0, 0, 0), np.multiply((58, 46, 40), outer), MUSCLE),
        ((17, 0, -2), np.multiply((32, 26, 21), inner), BLOOD),  # left ventricle
        ((-22, -4, -7), np.multiply((23, 28, 13), inner), 0.82),  # right ventricle
        ((-30, 4, 23), np.multiply((15, 22, 14), 2 - outer), 0.86),  # atrium
        ((20 - 2 * contraction, 0, -10 + 4 * contraction), (7, 8, 3.5), MUSCLE),  # papillary muscle
    )
    for offset, radii, brightness in chambers:
        canvas.ellipsoid(HEART_CENTRE + offset, radii, brightness - BED, HEART_TILT)


def _paint_kidney(canvas: Canvas, centre: np.ndarray, tilt: float, grain: np.ndarray) -> None:
    inward = np.array([-np.sign(centre[0]), 0, 0])
    canvas.ellipsoid(centre, (29, 33, 50), FAT, tilt)
    canvas.ellipsoid(centre, (24, 28, 45), 0.52, tilt)
    canvas.ellipsoid(centre + 2 * inward, (16, 20, 34), 0.38 + 0.1 * grain, tilt)
    canvas.ellipsoid(centre + 13 * inward, (13, 18, 15), FAT, tilt)


def _paint_mediastinum(canvas: Canvas) -> None:
    canvas.ellipsoid((4, 0, 135), (29, 48, 75), 0.45)
    canvas.ellipsoid(HEART_CENTRE, (62, 50, 44), BED, HEART_TILT)
    for centre, radii, tilt in (((-3, -6, 146), (12, 16, 26), -22), ((21, 0, 139), (10, 18, 13), 0)):  # great arteries
        canvas.ellipsoid(centre, np.add(radii, 2.5), MUSCLE, tilt)
        canvas.ellipsoid(centre, radii, BLOOD, tilt)


def _vessels(canvas: Canvas, rng: np.random.Generator, trees: tuple) -> np.ndarray:
    """The share of each voxel that the branching `trees` fill."""
    sheet = canvas.blank()
    for root, heading, length, radius in trees:
        for point, width in _branch(rng, np.array(root, float), np.array(heading, float), length, radius):
            sheet.spot(point, width)
    return sheet.pixels


def _branch(
    rng: np.random.Generator, point: np.ndarray, heading: np.ndarray, length: float, radius: float
) -> Iterator[tuple[np.ndarray, float]]:
    """Points along a winding vessel and all its branches, each with the radius there."""
    steps = round(length / (0.8 * radius))
    for step in range(steps):
        heading = heading / np.linalg.norm(heading) + rng.normal(0, [0.09, 0.03, 0.09])
        point = point + heading * length / steps
        yield point, radius * (1 - 0.28 * step / steps)
    if radius > 1.7:
        aside = np.cross(heading, [0, 1, 0]) * 0.6 + rng.normal(0, 0.12, 3)
        for side in (-1, 1):
            yield from _branch(rng, point, heading + side * aside, 0.75 * length, 0.72 * radius)
