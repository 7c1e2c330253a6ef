import ismrmrd
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from ksregnet_core.errors import InputError
from ksregnet_core.formats import wire
from ksregnet_core.formats.images import image_geometry, to_image, with_meta
from ksregnet_core.formats.streamed import contour_entries, contours_image
from ksregnet_core.geometry import Geometry

GRID = Geometry((2, 3, 4), (5.0, 2.0, 1.0))


def as_ismrmrd(image):
    return ismrmrd.Image.from_bytes(wire.encode(image)[2:])


@given(st.tuples(*[st.integers(1, 7)] * 3), st.integers(0, 999))
def test_another_program_finds_each_voxel_in_its_place(shape, seed):
    rng = np.random.default_rng(seed)
    axes = Rotation.random(None, rng).as_matrix()
    geometry = Geometry(shape, tuple(rng.uniform(1, 5, 3)), tuple(rng.normal(0, 50, 3)), *map(tuple, axes))
    index, array = rng.integers(shape), np.zeros((2, *shape))
    array[(1, *index)] = 1
    image = to_image(array, geometry)
    theirs = as_ismrmrd(image)
    channel, *found = np.argwhere(theirs.data)[0]
    size = np.array(theirs.getHead().matrix_size)
    along = (found[::-1] - size // 2) * theirs.field_of_view[:] / size
    lps = theirs.position[:] + along @ [theirs.read_dir[:], theirs.phase_dir[:], theirs.slice_dir[:]]
    assert channel == 1
    np.testing.assert_allclose(lps, geometry.to_lps(index * geometry.spacing_mm), atol=1e-3)
    np.testing.assert_allclose(image_geometry(image).affine, geometry.affine, atol=1e-3)


@pytest.mark.parametrize(("given", "stored"), [("?", "u2"), ("u1", "u2"), ("i2", "f4"), ("i8", "f4"), ("c16", "c8")])
def test_pixels_take_types_that_gadgetron_passes(given, stored):
    array = np.arange(24).reshape(GRID.shape).astype(given)
    data = as_ismrmrd(to_image(array, GRID)).data
    assert data.dtype == stored and np.array_equal(data[0], array)


def test_meta_and_header_fields():
    meta = {"name": "=1+1 <b> Läsion, links", "centre": np.array([1.5, 2]), "names": ("a", "b"), "frame": 3}
    theirs = as_ismrmrd(to_image(np.ones(GRID.shape), GRID, 2, meta, image_index=65537))
    assert theirs.meta == {"name": meta["name"], "centre": ["1.5", "2.0"], "names": ["a", "b"], "frame": "3"}
    assert (theirs.image_series_index, theirs.image_index) == (2, 1)


def test_what_does_not_fit_is_refused():
    with pytest.raises(InputError, match="does not fit"):
        to_image(np.ones((4, 3, 2)), GRID)
    with pytest.raises(InputError, match="directions"):
        image_geometry(to_image(np.ones(GRID.shape), GRID, read_dir=(0, 0, 0)))
    with pytest.raises(InputError, match="field of view"):
        image_geometry(to_image(np.ones(GRID.shape), GRID, field_of_view=(0, 0, 0)))


def test_contours_that_were_turned_for_display_lie_where_their_attributes_say():
    grid, mask = Geometry((1, 9, 9), (5, 2, 2), (10, 20, 30)), np.zeros((1, 9, 9), bool)
    mask[0, 1, 6] = True  # 4 mm to the left, and 6 mm to the front
    axes = {"ImageRowDir": (0, 1, 0), "ImageColumnDir": (-1, 0, 0)}
    (entry,) = contour_entries(with_meta(contours_image({"a": np.rot90(mask, 1, (1, 2))}, grid), axes))
    np.testing.assert_allclose(entry.draw("a").affine[:3, 3], [14, 14, 30])
