import nibabel
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from ksregnet_core.errors import InputError
from ksregnet_core.formats.cine import read_cine
from ksregnet_core.formats.nifti import read_nifti, write_nifti
from ksregnet_core.geometry import Geometry

GRID = Geometry((2, 3, 4), (5.0, 2.0, 1.0))
AFFINE = np.array([[-1.5, 0, 0, 10], [0, 0, 8, 20], [0, 2, 0, 30], [0, 0, 0, 1]])
VALUES = np.arange(120, dtype="i2").reshape(6, 4, 1, 5)  # x, y, z, t


@given(st.tuples(*[st.integers(1, 6)] * 3), st.integers(0, 999))
def test_written_voxels_lie_where_the_geometry_says(tmp_path_factory, shape, seed):
    rng, path = np.random.default_rng(seed), tmp_path_factory.mktemp("nifti") / "cine.nii.gz"
    axes = Rotation.random(None, rng).as_matrix() * rng.choice([-1, 1])
    geometry = Geometry(shape, tuple(rng.uniform(1, 5, 3)), tuple(rng.normal(0, 50, 3)), *map(tuple, axes))
    images, index = rng.random((3, *shape), np.float32), rng.integers(shape)
    write_nifti(path, images, geometry, 0.04)
    theirs = nibabel.load(path)
    assert theirs.get_fdata()[(*index[::-1], 2)] == images[(2, *index)]
    ras = nibabel.affines.apply_affine(theirs.affine, index[::-1])
    np.testing.assert_allclose(ras * [-1, -1, 1], geometry.to_lps(index * geometry.spacing_mm), atol=1e-3)
    cine = read_cine(path)
    assert np.array_equal(cine.images, images) and cine.frame_s == pytest.approx(0.04)
    np.testing.assert_allclose(cine.geometry.affine, geometry.affine, atol=1e-3)


@pytest.mark.parametrize("shape", [(6, 4, 5), (6, 4, 1, 5), (6, 4, 1, 5, 1), (6, 4, 1, 1, 5)])
@pytest.mark.parametrize(
    ("step", "unit", "frame_s"),
    [(0.04, "sec", 0.04), (40, "msec", 0.04), (40, None, 0.04), (0.04, None, 0.04), (1, None, None)],
)
def test_one_slice_over_time_however_it_is_stored(tmp_path, shape, step, unit, frame_s):
    image = nibabel.Nifti1Image(VALUES.reshape(shape), AFFINE)
    image.header["pixdim"][4] = step
    image.header.set_xyzt_units("mm", unit)
    nibabel.save(image, tmp_path / "cine.nii")
    cine = read_cine(tmp_path / "cine.nii")
    assert np.array_equal(cine.images, VALUES.T) and cine.frame_s == pytest.approx(frame_s)
    assert cine.geometry == Geometry((1, 4, 6), (8, 2, 1.5), (-5.5, -20, 34), (1, 0, 0), (0, 0, 1), (0, -1, 0))


def test_a_mask_is_written_once_as_bytes(tmp_path):
    write_nifti(tmp_path / "mask.nii", np.ones(GRID.shape, bool), GRID)
    with pytest.raises(InputError, match="already exists"):
        write_nifti(tmp_path / "mask.nii", np.zeros(GRID.shape, bool), GRID)
    values = read_nifti(tmp_path / "mask.nii").values
    assert values.dtype == np.uint8 and values.all()


def test_bad_files_are_refused_by_name(tmp_path):
    grid = GRID.resized((9, 30, 30))
    for name in "cut.nii", "cut.nii.gz":
        write_nifti(tmp_path / name, np.random.default_rng(0).random(grid.shape), grid)
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-9000])
    (tmp_path / "text.nii").write_text("hello")
    nibabel.save(nibabel.Nifti1Image(VALUES, AFFINE + np.eye(4, k=1) * [0, 1, 0, 0]), tmp_path / "sheared.nii")
    nibabel.save(nibabel.Nifti1Image(VALUES.reshape(3, 2, 2, 2, 5), AFFINE), tmp_path / "five.nii")
    for name, words in {
        "cut.nii": "cut off",
        "cut.nii.gz": "cut off",
        "text.nii": "not a NIfTI",
        "typo.nii": "no such file",
        "sheared.nii": "sheared or flat",
        "five.nii": "four axes",
    }.items():
        with pytest.raises(InputError, match=f"{name}.*{words}"):
            read_cine(tmp_path / name)
