import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from ksregnet.view.planes import planes_through
from ksregnet.view.scene import Scene
from ksregnet_core.geometry import Geometry


def coordinates(grid):
    return grid.to_lps(np.moveaxis(np.indices(grid.shape), 0, -1) * grid.spacing_mm)


def test_planes_are_turned_as_radiologists_expect():
    grid = Geometry((10, 20, 40), (4, 2, 1), read_dir=(0, 0, 1), phase_dir=(-1, 0, 0), slice_dir=(0, -1, 0))
    left, back, head = np.moveaxis(coordinates(grid), -1, 0)
    expected = {"coronal": (left, -head, "LS"), "sagittal": (back, -head, "PS"), "axial": (left, back, "LA")}
    for plane in planes_through(np.zeros(3), grid):
        rightwards, downwards, sides = expected.pop(plane.name)
        assert (plane.size_mm, plane.sides) == ((40, 40), tuple(sides))
        assert plane.cut(rightwards)[0, -1] - plane.cut(rightwards)[0, 0] > 30
        assert plane.cut(downwards)[-1, 0] - plane.cut(downwards)[0, 0] > 30
    assert not expected


@given(st.integers(0, 1000), st.tuples(*[st.floats(-6, 6)] * 3))
def test_a_ball_is_outlined_where_its_image_is_on_any_grid(seed, centre):
    read, phase, normal = Rotation.random(random_state=seed).as_matrix().T
    grid = Geometry((21, 40, 51), (2, 1.5, 1), (0, 0, 0), tuple(read), tuple(phase), tuple(normal))
    grown = grid.resized((24, 47, 52))
    share = np.clip(0.5 + (12 - np.linalg.norm(coordinates(grown) - centre, axis=-1)) / 4, 0, 1)
    for plane in planes_through(np.array(centre), grid):
        (line,), image = plane.outlines(share), plane.cut(share)
        assert np.linalg.norm(line - plane.point_mm, axis=1) == pytest.approx(12, abs=0.4)
        middle = [((index + 0.5) * image).sum() / image.sum() for index in np.indices(image.shape)[::-1]]
        assert np.array(middle) / image.shape[::-1] * plane.size_mm == pytest.approx(plane.point_mm, abs=0.1)


def test_holes_and_lone_voxels_keep_their_outlines():
    mask = np.zeros((1, 16, 16), bool)
    mask[0, :9, :9], mask[0, 3:6, 3:6], mask[0, 13, 13] = True, False, True
    (plane,) = planes_through(np.zeros(3), Geometry(mask.shape, (5, 2, 2)))
    widths_mm = sorted(np.ptp(line[:, 0]) for line in plane.outlines(mask))
    assert widths_mm == pytest.approx([2, 6, 18], abs=0.8)


@pytest.mark.parametrize("shape", [(1, 30, 40), (2, 40, 40), (40, 40, 40), (60, 20, 30)])
def test_tiles_fill_their_panels_without_overlap_or_distortion(shape):
    scene = Scene(Geometry(shape, (3, 2, 2)), np.ones(shape, bool), None)
    for panel in scene.panels:
        places = np.array([tile.place for tile in panel.tiles])
        starts, ends = places[:, :2], places[:, :2] + places[:, 2:]
        assert len(places) == (3 if shape[0] > 1 else 1)
        assert ends.max(0) == pytest.approx([panel.width, 1])
        for one, other in itertools.combinations(range(len(places)), 2):
            assert (ends[one] <= starts[other]).any() or (ends[other] <= starts[one]).any()
        for tile in panel.tiles:
            assert tile.place[2] / tile.place[3] == pytest.approx(tile.window_mm[2] / tile.window_mm[3])
