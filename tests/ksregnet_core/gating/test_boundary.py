"""Against boxes, whose overlaps are known in closed form, and against brute force."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ksregnet_core.gating.boundary import Boundary

SPACING = (6.0, 1.5, 2.5)


def box(shape=(9, 40, 30), where=np.s_[3:6, 10:22, 12:18]):
    """18 by 18 by 15 mm."""
    mask = np.zeros(shape, bool)
    mask[where] = True
    return mask


BOX = Boundary(box(), box(), SPACING, 3)


@given(st.integers(0, 2), st.floats(-12, 12))
def test_the_margin_is_millimetres_along_every_axis_and_below_a_voxel(axis, shift_mm):
    expected = max(abs(shift_mm) - 3, 0) / (18, 18, 15)[axis]
    assert BOX.outside(np.eye(3)[[axis]] * shift_mm)[0] == pytest.approx(expected, abs=0.002)


@given(st.tuples(*[st.floats(-9, 9)] * 3))
def test_corners_are_round(shift_mm):
    half = np.array([9, 9, 7.5])
    points = np.random.default_rng(0).uniform(-half, half, (40_000, 3)) + shift_mm
    expected = (np.linalg.norm(np.maximum(abs(points) - half, 0), axis=1) > 3).mean()
    assert BOX.outside(np.array([shift_mm]))[0] == pytest.approx(expected, abs=0.012)


def test_what_left_the_volume_is_outside():
    mask = box(where=np.s_[:3, 10:22, 12:18])
    boundary = Boundary(mask, mask, SPACING, 3)
    assert boundary.outside(np.array([[-3.0, 0, 0], [3, 0, 0], [-500, 0, 0]])) == pytest.approx([1 / 6, 0, 1], abs=1e-3)


def test_one_slice_has_no_z_and_no_margin_leaves_nothing_outside():
    mask = box()[4:5]
    boundary = Boundary(mask, mask, SPACING, 0)
    assert boundary.in_plane
    assert boundary.outside(np.array([[50.0, 0, 0], [0, 0.9, 0]])).tolist() == [0, 0.05]
    np.testing.assert_array_equal(boundary.inside(), mask)


def test_a_target_that_grows_where_it_is_reaches_out():
    along, grown = np.array([0, 1, 0]), box(where=np.s_[3:6, 6:26, 12:18])  # 30 mm long in a gate of 24
    assert BOX.outside_as(grown, BOX.centre_mm, np.zeros(3)) == pytest.approx(0.2, abs=0.002)
    assert BOX.outside_as(box(), BOX.centre_mm + along * 0.6, along * 4.2) == pytest.approx(0.1, abs=0.002)


def test_the_drawn_gate_has_the_true_area():
    mask = box()[4:5]
    area = Boundary(mask, mask, SPACING, 3).inside().sum() * 1.5 * 2.5
    assert area == pytest.approx(18 * 15 + 2 * 3 * (18 + 15) + np.pi * 9, rel=0.005)
