import itertools

import nibabel
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nibabel.affines import apply_affine
from scipy.spatial.transform import Rotation

from ksregnet_core.errors import InputError
from ksregnet_core.formats.contours import Structure, place_contours, read_contours
from ksregnet_core.geometry import Geometry

AXES = Rotation.from_euler("xyz", [70, 15, 25], degrees=True).as_matrix()  # columns: read, phase, slice
POSITION = np.array([-40.0, 25.0, 60.0])
VOLUME = Geometry((12, 33, 40), (4.0, 2.0, 1.5), tuple(POSITION), *map(tuple, AXES.T))
SLICE = VOLUME.resized((1, 33, 40))


def ras_affine(geometry):
    """From (x, y, z) indices, worked out without the code under test."""
    affine = np.eye(4)
    affine[:3, :3] = AXES * geometry.spacing_mm[::-1]
    affine[:3, 3] = POSITION - affine[:3, :3] @ (np.array(geometry.shape[::-1]) // 2)
    return np.diag([-1, -1, 1, 1]) @ affine


def ell(geometry):
    mask = np.zeros(geometry.shape, bool)
    mask[:3, 5:15, 22:26] = mask[:2, 5:8, 22:33] = True
    return mask


def nifti(values, geometry, affine=None):
    return nibabel.Nifti1Image(values.T, ras_affine(geometry) if affine is None else affine, dtype=values.dtype)


def centre_lps(mask, geometry):
    return apply_affine(geometry.affine, np.argwhere(mask).mean(0))


def ball(centre, radius, linear, offset=0.0):
    size = np.ceil(2 * radius / np.linalg.norm(linear, axis=0)).astype(int) + 3
    affine = nibabel.affines.from_matvec(linear, centre - linear @ (size / 2 + offset))
    lps = apply_affine(affine, np.moveaxis(np.indices(size), 0, -1))
    return Structure(np.linalg.norm(lps - centre, axis=-1) <= radius, affine)


@pytest.fixture
def placed(tmp_path):
    def place(image, geometry, name="gtv.nii.gz"):
        nibabel.save(image, tmp_path / name)
        return place_contours(read_contours(tmp_path / name), geometry)

    return place


@pytest.mark.parametrize("geometry", [SLICE, VOLUME])
def test_every_voxel_order_gives_the_same_mask(placed, geometry):
    image = nifti(ell(geometry).astype("u1"), geometry)
    for order, flips in itertools.product(itertools.permutations(range(3)), [(1, 1, 1), (-1, 1, -1), (1, -1, 1)]):
        masks = placed(image.as_reoriented(np.transpose([order, flips])), geometry)
        assert list(masks) == ["gtv"] and np.array_equal(masks["gtv"], ell(geometry))


@pytest.mark.parametrize(
    ("dtype", "inside", "outside"),
    [("u1", 255, 0), ("i2", 1, 0), ("i8", 7, 0), (">f4", 1, 0), ("f8", 255, 0), ("f4", 0.9, 0.1), ("f4", 1, np.nan)],
)
def test_every_type_gives_the_same_mask(placed, dtype, inside, outside):
    image = nifti(np.where(ell(VOLUME), inside, outside).astype(dtype), VOLUME)
    assert np.array_equal(placed(image, VOLUME, "Läsion, v1.2.nii")["Läsion, v1.2"], ell(VOLUME))


@pytest.mark.parametrize("shape", [(40, 33), (40, 33, 1, 1), (40, 33, 1, 1, 1)])
@pytest.mark.parametrize("thickness", [0.25, 1, 3])
def test_a_slice_may_have_any_rank_and_thickness(placed, shape, thickness):
    image = nibabel.Nifti1Image(ell(SLICE).T.reshape(shape).astype("u1"), ras_affine(SLICE) * [1, 1, thickness, 1])
    assert np.array_equal(placed(image, SLICE)["gtv"], ell(SLICE))


def test_qform_alone_and_metres(placed):
    image = nifti(ell(VOLUME).astype("u1"), VOLUME, np.diag([1e-3, 1e-3, 1e-3, 1]) @ ras_affine(VOLUME))
    image.set_qform(image.affine, 1)
    image.set_sform(None, 0)
    image.header.set_xyzt_units("meter")
    assert np.array_equal(placed(image, VOLUME)["gtv"], ell(VOLUME))


@pytest.mark.parametrize("geometry", [SLICE, VOLUME])
def test_a_finer_copy_gives_the_same_mask(placed, geometry):
    fine = np.kron(ell(geometry), np.ones((4, 2, 3))).astype("u1")
    to_coarse = nibabel.affines.from_matvec(np.diag([1 / 3, 1 / 2, 1 / 4]), [-1 / 3, -1 / 4, -3 / 8])
    assert np.array_equal(
        placed(nifti(fine, geometry, ras_affine(geometry) @ to_coarse), geometry)["gtv"], ell(geometry)
    )


@given(st.integers(0, 9999), st.booleans())
def test_centre_and_volume_survive_any_grid(seed, turned):
    rng = np.random.default_rng(seed)
    linear = (Rotation.random(None, rng).as_matrix() if turned else AXES) * rng.uniform(0.8, 3, 3)
    structure = ball(POSITION + rng.uniform(-4, 4, 3), 10, linear, rng.random(3))
    mask = place_contours({"a": structure}, VOLUME)["a"]
    truth = apply_affine(structure.affine, np.argwhere(structure.mask).mean(0))
    assert np.linalg.norm(centre_lps(mask, VOLUME) - truth) < 0.15
    assert mask.sum() * 12 == pytest.approx(structure.mask.sum() * abs(np.linalg.det(linear)), rel=0.03)


@pytest.mark.parametrize("shift", [0.3, 0.5])
def test_a_fraction_of_a_voxel_is_not_rounded_away(shift):
    affine = SLICE.affine @ nibabel.affines.from_matvec(np.eye(3), [0, shift, -shift])
    mask = place_contours({"a": Structure(ell(SLICE), affine)}, SLICE)["a"]
    np.testing.assert_allclose(
        np.argwhere(mask).mean(0) - np.argwhere(ell(SLICE)).mean(0), [0, shift, -shift], atol=0.1
    )


def test_a_slice_gets_the_cross_section():
    centre = POSITION + AXES @ [3, -2, 9]
    mask = place_contours({"a": ball(centre, 15, np.eye(3))}, SLICE)["a"]
    assert mask.sum() * 3 == pytest.approx(np.pi * (15**2 - 9**2), rel=0.03)
    np.testing.assert_allclose(centre_lps(mask, SLICE), POSITION + AXES @ [3, -2, 0], atol=0.15)


def test_labels_are_named_by_number(placed):
    labels = 300 * ell(VOLUME).astype("i2")
    labels[8, 20, 3] = 2
    masks = placed(nifti(labels, VOLUME), VOLUME, "organs.nii.gz")
    assert list(masks) == ["organs_2", "organs_300"]
    assert np.array_equal(masks["organs_2"], labels == 2) and np.array_equal(masks["organs_300"], ell(VOLUME))


@pytest.mark.parametrize(
    ("geometry", "shift"),
    [(SLICE, [5, 0, 0]), (SLICE, [0.8, 0, 0]), (SLICE, [0, 0, 16]), (VOLUME, [-2, 0, 0]), (VOLUME, [0, 900, 0])],
)
def test_a_structure_off_the_scan_is_refused(geometry, shift):
    moved = Structure(ell(geometry), geometry.affine @ nibabel.affines.from_matvec(np.eye(3), shift))
    with pytest.raises(InputError, match=r"`far` lies off the scan.* mm"):
        place_contours({"near": Structure(ell(geometry), geometry.affine), "far": moved}, geometry)


def test_a_clipped_structure_is_reported(caplog):
    moved = Structure(ell(SLICE), SLICE.affine @ nibabel.affines.from_matvec(np.eye(3), [0, 0, 9]))
    assert place_contours({"a": moved}, SLICE)["a"].sum() == ell(SLICE).sum() - 6
    assert "9.8% of structure `a` lies outside" in caplog.text


def test_a_speck_is_refused_not_dropped():
    with pytest.raises(InputError, match="`a` fills less than half"):
        place_contours({"a": ball(POSITION, 0.6, 0.5 * np.eye(3))}, VOLUME)


def test_bad_files_are_refused_on_reading(tmp_path):
    mask = ell(VOLUME).astype("u1")
    torn = nifti(mask, VOLUME)
    torn.set_qform(np.diag([2, 2, 2, 1]), 1, update_affine=False)
    for words, image in [
        ("no orientation", nibabel.Nifti1Image(mask, None)),
        ("no orientation", nibabel.Nifti1Image(mask, np.eye(4))),
        ("different places", torn),
        ("is empty", nifti(0 * mask, VOLUME)),
        ("2 volumes", nifti(np.stack([mask, mask]), VOLUME)),
        ("looks like an image", nifti(np.arange(mask.size, dtype="i2").reshape(mask.shape), VOLUME)),
        ("looks like an image", nifti(np.linspace(0, 9, mask.size).reshape(mask.shape), VOLUME)),
    ]:
        nibabel.save(image, tmp_path / "bad.nii")
        with pytest.raises(InputError, match=f"bad.nii.*{words}"):
            read_contours(tmp_path / "bad.nii")
