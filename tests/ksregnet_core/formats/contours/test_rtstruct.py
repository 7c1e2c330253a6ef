import numpy as np
import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nibabel.affines import apply_affine
from pydicom.uid import ExplicitVRLittleEndian, RTStructureSetStorage
from scipy.spatial.transform import Rotation
from skimage.draw import polygon2mask

from ksregnet_core.errors import InputError
from ksregnet_core.formats.cine import read_cine
from ksregnet_core.formats.contours import place_contours, read_contours, sphere, write_contours
from ksregnet_core.formats.dicom_export import Series, item
from ksregnet_core.formats.volumes import read_volume
from ksregnet_core.geometry import Geometry
from ksregnet_core.metrics import dice

AXIAL = Geometry((1, 96, 96), (8.0, 1.5, 1.5))
SAGITTAL = Geometry((1, 96, 96), (5.0, 1.5, 1.5), (0, 0, 0), (0, 1, 0), (0, 0, -1), (-1, 0, 0))
VOLUME = Geometry((31, 64, 64), (3.0, 1.5, 1.5))
TURN = Rotation.from_euler("xyz", [70, 15, 25], degrees=True).as_matrix()


def circle(radius, centre=(0, 0, 0)):
    angles = np.linspace(0, 2 * np.pi, 120, endpoint=False)
    return np.column_stack([radius * np.cos(angles), radius * np.sin(angles), 0 * angles]) + centre


def ball(radius, levels, centre=(0, 0, 0)):
    return [circle(np.sqrt(radius**2 - z**2), np.add(centre, [0, 0, z])) for z in levels if abs(z) < radius]


def rtstruct(path, rois, kind="CLOSED_PLANAR", frame="1.2.3"):
    def contour(points):
        shape = "POINT" if len(points) == 1 else kind
        return item(ContourGeometricType=shape, ContourData=np.round(points, 3).ravel().tolist())

    rois = list(enumerate(rois.items() if isinstance(rois, dict) else rois, 5))
    dataset = item(
        SpecificCharacterSet="ISO_IR 100",
        SOPClassUID=RTStructureSetStorage,
        SOPInstanceUID="1.2.4",
        Modality="RTSTRUCT",
        PatientName="SECRET",
        StructureSetROISequence=[item(ROINumber=n, ROIName=r[0], ReferencedFrameOfReferenceUID=frame) for n, r in rois],
        ROIContourSequence=[item(ReferencedROINumber=n, ContourSequence=[*map(contour, r[1])]) for n, r in rois[::-1]],
    )
    dataset.file_meta = pydicom.FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    dataset.save_as(path, enforce_file_format=True)
    return path


@pytest.fixture
def placed(tmp_path):
    def place(outlines, geometry, **options):
        return place_contours(read_contours(rtstruct(tmp_path / "RS", {"a": outlines}, **options)), geometry)["a"]

    return place


def centre(mask, geometry):
    return apply_affine(geometry.affine, np.argwhere(mask).mean(0))


OUTER, INNER = circle(20), circle(12)


@pytest.mark.parametrize(
    ("outlines", "kind", "area"),
    [
        ([OUTER, INNER], "CLOSED_PLANAR", 804),
        ([INNER[::-1], OUTER], "CLOSED_PLANAR", 804),
        ([OUTER[::-1], INNER], "CLOSEDPLANAR_XOR", 804),
        ([np.vstack([OUTER, OUTER[:1], INNER[:1], INNER[::-1]])], "CLOSED_PLANAR", 804),  # a keyhole
        ([OUTER, INNER, circle(5), circle(5, (40, 0, 0))], "CLOSED_PLANAR", 804 + 157),  # islands
        ([OUTER, INNER, OUTER], "CLOSED_PLANAR", 804),  # saved twice
        ([OUTER, circle(20, (0, 20, 0))], "CLOSED_PLANAR", 2022),
        ([OUTER, circle(20, (0, 20, 0))], "CLOSEDPLANAR_XOR", 1531),
    ],
)
@pytest.mark.parametrize("geometry", [AXIAL, VOLUME])
def test_holes_and_islands(placed, outlines, kind, area, geometry):
    mask = placed(outlines, geometry, kind=kind)
    assert mask.sum() * 1.5**2 == pytest.approx(area, rel=0.01)
    assert not mask[(*np.array(geometry.shape[:2]) // 2, geometry.shape[2] // 2 - 6)] or area > 1500


@pytest.mark.parametrize("turn", [TURN, Rotation.from_euler("x", 30, degrees=True).as_matrix()])
def test_an_oblique_plane_has_the_right_area(placed, turn):
    geometry = Geometry((1, 96, 96), (8.0, 1.5, 1.5), (10, -20, 30), *map(tuple, turn.T))
    outlines = [(outline + np.array([4, -7, 0])) @ turn.T + geometry.position for outline in (OUTER, INNER)]
    mask = placed(outlines, geometry)
    assert mask.sum() * 1.5**2 == pytest.approx(804, rel=0.01)
    np.testing.assert_allclose(centre(mask, geometry), outlines[0].mean(0), atol=0.1)
    with pytest.raises(InputError, match=r"`a` is drawn on one plane only, at \d\d degrees"):
        placed(outlines, AXIAL)


@pytest.mark.parametrize("levels", [np.arange(-30, 30, 2.5), np.r_[np.arange(-19.5, 0, 1.5), np.arange(0, 20, 3.0)]])
def test_axial_outlines_on_other_grids(placed, levels):
    outlines = ball(20, levels, (6, -5, 4))
    section = placed(outlines, SAGITTAL)
    assert section.sum() * 1.5**2 == pytest.approx(np.pi * (20**2 - 6**2), rel=0.03)
    np.testing.assert_allclose(centre(section, SAGITTAL), [0, -5, 4], atol=0.25)
    turned = Geometry((31, 64, 64), (3.0, 1.5, 1.5), (0, 0, 0), *map(tuple, TURN.T))
    whole = placed(outlines, turned)
    assert whole.sum() * 3 * 1.5**2 == pytest.approx(4 / 3 * np.pi * 20**3, rel=0.02)
    np.testing.assert_allclose(centre(whole, turned), [6, -5, 4], atol=0.25)


def test_slices_that_were_passed_over_stay_empty(placed):
    mask = placed([circle(10, (0, 0, z)) for z in (-9, -6, -3, 6, 9, 30)], VOLUME)
    assert (3 * (np.flatnonzero(mask.any((1, 2))) - 15)).tolist() == [-9, -6, -3, 6, 9, 30]


def test_a_structure_on_one_plane_is_as_thick_as_the_files_slices(tmp_path):
    path = rtstruct(tmp_path / "RS", {"body": ball(40, np.arange(-36, 40, 9)), "a": [circle(10)]})
    mask = place_contours(read_contours(path, ["a"]), VOLUME)["a"]
    assert mask.sum() * 3 * 1.5**2 == pytest.approx(9 * np.pi * 100, rel=0.02)


def test_a_strip_thinner_than_a_pixel_keeps_its_area_and_place(placed):
    mask = placed([np.array([[-30, 0.4, 0], [30, 0.4, 0], [30, 1.0, 0], [-30, 1.0, 0]])], AXIAL)
    assert mask.sum() * 1.5**2 == pytest.approx(36, rel=0.05)
    np.testing.assert_allclose(centre(mask, AXIAL), [0, 0.7, 0], atol=0.75)


@given(st.integers(0, 9999))
def test_a_jagged_outline_is_filled_as_scikit_image_fills_it(tmp_path_factory, seed):
    rng = np.random.default_rng(seed)
    outline = circle(1)[::10] * rng.uniform(20, 60, (12, 1))
    structure = read_contours(rtstruct(tmp_path_factory.mktemp("rs") / "RS", {"a": [outline]}))["a"]
    pixels = apply_affine(np.linalg.inv(structure.affine), outline)[:, 1:]
    assert dice(structure.mask[0], polygon2mask(structure.mask.shape[1:], pixels)) > 0.9999


@pytest.mark.parametrize("off_mm", [20, 8])
def test_an_outline_off_the_plane_is_reported(placed, off_mm):
    with pytest.raises(InputError, match=f"`a` lies off the scan.* {off_mm}.0 mm"):
        placed([circle(20, (0, 0, off_mm))], AXIAL)


def test_outlines_that_are_not_parallel_are_refused(placed):
    with pytest.raises(InputError, match="`a` do not lie on parallel planes"):
        placed([OUTER, INNER @ TURN], VOLUME)


def test_choosing_among_dozens(tmp_path, caplog):
    odd = [("Läsion, links", [OUTER]), ("iso", [np.zeros((1, 3))]), ("todo", []), ("couch", [circle(9, (0, 400, 0))])]
    path = rtstruct(tmp_path / "RS.dcm", odd + [(f"OAR {n // 2}", [INNER]) for n in range(40)])
    assert list(place_contours(read_contours(path, [" läsion, LINKS", "OAR 0_9"]), AXIAL)) == [
        "Läsion, links",
        "OAR 0_9",
    ]
    assert list(read_contours(tmp_path, ["Läsion", "links"])) == ["Läsion, links"]  # as the setting splits it
    for names, words in [
        ((), "42 structures: choose `structures` by name from `Läsion, links`, `couch`"),
        (["GTV"], "no structure `GTV`. It has `Läsion, links`, `iso`"),
        (["iso"], "`iso` .* only points"),
        (["todo"], "`todo` .* is empty"),
    ]:
        with pytest.raises(InputError, match=words):
            read_contours(path, names)
    few = read_contours(rtstruct(tmp_path / "few.dcm", odd))
    assert list(few) == list(read_contours(tmp_path / "few.dcm")) == ["Läsion, links", "couch"]
    assert caplog.text.count("`todo` is empty") == 1
    with pytest.raises(InputError, match=r"`couch` lies off the scan.*choose `structures`"):
        place_contours(few, AXIAL)
    with pytest.raises(InputError, match="2 RTSTRUCT or SEG files"):
        read_contours(tmp_path)


def test_a_cut_off_file_is_refused_wherever_it_ends(tmp_path):
    whole = rtstruct(tmp_path / "RS", {"a": ball(9, [-3, 0, 3])}).read_bytes()
    for length in range(0, len(whole), 23):
        (tmp_path / "cut").write_bytes(whole[:length])
        with pytest.raises(InputError, match="cut") as caught:
            read_contours(tmp_path / "cut")
        assert "SECRET" not in str(caught.value)


def test_a_file_with_no_preamble(tmp_path):
    dataset = pydicom.dcmread(rtstruct(tmp_path / "RS", {"a": [OUTER]}))
    bare = item(**{element.keyword: element.value for element in dataset})
    bare.save_as(tmp_path / "bare", implicit_vr=True)
    assert np.array_equal(read_contours(tmp_path / "bare")["a"].mask, read_contours(tmp_path / "RS")["a"].mask)


def test_another_frame_of_reference_is_refused(tmp_path):
    structures = read_contours(rtstruct(tmp_path / "RS", {"a": [OUTER]}, frame="1.2.3"))
    for frame in ("1.2.3", None):
        Series("id", AXIAL, frame).check_frames(structures)
    with pytest.raises(InputError, match="`a` has another frame of reference than the scan"):
        Series("id", AXIAL, "1.2.9").check_frames(structures)


@given(st.integers(0, 9999), st.sampled_from([1, 2, 5]), st.sampled_from([1, -1]))
def test_any_mask_survives_our_rtstruct(tmp_path_factory, seed, slices, hand):
    rng, path = np.random.default_rng(seed), tmp_path_factory.mktemp("rs") / "RS.dcm"
    axes = Rotation.random(None, rng).as_matrix() * [1, 1, hand]
    geometry = Geometry((slices, 9, 12), (4.0, 2.0, 1.5), (-40, 25, 60), *map(tuple, axes.T))
    mask = rng.random(geometry.shape) < rng.uniform(0.2, 0.9)
    mask[1::2] &= seed % 2 == 0
    write_contours(path, {"=1+1 <b> 肝": mask}, Series("id", geometry))
    assert np.array_equal(place_contours(read_contours(path), geometry)["=1+1 <b> 肝"], mask)


def test_outlines_too_large_to_draw_on_the_voxels_own_edges_come_back_too(tmp_path):
    geometry, rng = Geometry((6, 80, 80), (6.0, 4.8, 4.8)), np.random.default_rng(0)
    lace = rng.random((6, 40, 40)).repeat(2, 1).repeat(2, 2) < 0.6
    lace[:, 1::7] = False
    z, y, x = np.indices(geometry.shape)
    masks = {"lace": lace, "ball": np.hypot(np.hypot(y - 30.3, x - 41.4), z - 2.6) < 3.7}
    write_contours(tmp_path / "RS.dcm", masks, Series("id", geometry))
    back = place_contours(read_contours(tmp_path / "RS.dcm"), geometry)
    assert np.array_equal(back["ball"], masks["ball"]) and dice(back["lace"], lace) > 0.998


def test_a_sphere():
    mask = place_contours({"seed": sphere([3.3, -7.1, 5], 10)}, VOLUME)["seed"]
    assert mask.sum() * 3 * 1.5**2 == pytest.approx(4189, rel=0.01)
    np.testing.assert_allclose(centre(mask, VOLUME), [3.3, -7.1, 5], atol=0.1)
    for point, radius in (([0, 0], 5), ([0, 0, np.nan], 5), ([0, 0, 0], 0)):
        with pytest.raises(InputError, match="a sphere needs"):
            sphere(point, radius)


def test_a_real_structure_set_and_its_round_trip(data_dir, tmp_path):
    folder = data_dir / "files/rtstruct"
    geometry, structures = read_cine(folder / "series").geometry, read_contours(folder / "RS.dcm")
    Series("id", geometry).check_frames(structures, read_volume(folder))
    masks = place_contours(structures, geometry)
    (mask,) = masks.values()
    assert dice(mask, place_contours(read_contours(folder / "mask.nii.gz"), geometry)["mask"]) >= 0.99
    write_contours(tmp_path / "ours.dcm", masks, Series("id", geometry))
    (again,) = place_contours(read_contours(tmp_path / "ours.dcm"), geometry).values()
    assert dice(again, mask) > 0.998
