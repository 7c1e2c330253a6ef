import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from ksregnet_core.geometry import Geometry, central

shapes = st.tuples(*[st.integers(1, 40)] * 3)


@st.composite
def geometries(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**31)))
    axes = Rotation.from_rotvec(rng.normal(size=3)).as_matrix() * [[1], [1], [rng.choice([-1, 1])]]
    return Geometry(draw(shapes), tuple(rng.uniform(0.5, 9, 3)), tuple(rng.normal(0, 99, 3)), *map(tuple, axes))


@given(geometries())
def test_the_middle_voxel_lies_at_the_position_and_x_runs_along_the_readout(grid):
    middle = np.array(grid.shape) // 2 * grid.spacing_mm
    np.testing.assert_allclose(grid.to_lps(middle), grid.position, atol=1e-9)
    steps = grid.to_lps(middle + np.eye(3)) - grid.position
    np.testing.assert_allclose(steps, [grid.slice_dir, grid.phase_dir, grid.read_dir], atol=1e-9)
    np.testing.assert_allclose(grid.from_lps(grid.position), middle, atol=1e-9)


@given(geometries(), shapes)
def test_growing_a_grid_moves_no_voxel(grid, extra):
    grown = grid.resized(tuple(np.add(grid.shape, extra)))
    first = [span.start for span in central(grid.shape, grown.shape)]
    np.testing.assert_allclose(grown.affine @ [*first, 1], grid.affine[:, 3], atol=1e-9)
