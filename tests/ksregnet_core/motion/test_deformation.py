"""Displacements that have no velocity behind them."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ksregnet_core.motion.deformation import Deformation
from ksregnet_core.motion.fields import identity
from ksregnet_core.motion.warping import Box, warp


@given(st.floats(0.5, 5), st.sampled_from([(1, 20, 24), (6, 12, 10)]))
def test_points_move_by_the_true_inverse_however_the_field_stretches(stretch, shape):
    """frame(r) = prior(stretch × r) about the middle, so a point ends up that many times nearer to it."""
    box = Box.around(shape, (4, 1.5, 3))
    deformation = Deformation.displacing((stretch - 1) * identity(shape, torch.device("cpu")), box)
    middle, offset = box.corner_mm + box.size_mm / 2, np.array([2.0 * (shape[0] > 1), -4, 5])
    assert deformation.move_points([middle + offset])[0] == pytest.approx(middle + offset / stretch, abs=0.01)


def test_the_inverse_undoes_the_field():
    shape = (1, 32, 32)
    field = 0.2 * (3 * identity(shape, torch.device("cpu"))).sin()
    inverse = Deformation.displacing(field, Box.around(shape, (1, 1, 1))).inverse.field
    assert (inverse + warp(field, inverse, shape)).abs().max() < 1e-4
