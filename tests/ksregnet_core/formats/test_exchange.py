"""Files that SimpleITK and highdicom write for us, and read from us."""

from dataclasses import replace

import highdicom
import nrrd
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom.sr.codedict import codes
from scipy import ndimage
from scipy.spatial.transform import Rotation

from ksregnet_core.errors import InputError
from ksregnet_core.formats.contours import place_contours, read_contours, write_contours
from ksregnet_core.formats.dicom_export import Series, write_dicom_series
from ksregnet_core.formats.header import ScanHeader, Space, header_xml, parse_header
from ksregnet_core.formats.nifti import write_nifti
from ksregnet_core.formats.nrrd import write_field
from ksregnet_core.formats.volumes import read_volume
from ksregnet_core.geometry import Geometry

AXES = Rotation.from_euler("xyz", [70, 15, 25], degrees=True).as_matrix()
VOLUME = Geometry((7, 21, 26), (4.0, 2.0, 1.5), (-40.0, 25.0, 60.0), *map(tuple, AXES.T))
SLICE = VOLUME.resized((1, 21, 26))
MIRRORED = replace(VOLUME, slice_dir=tuple(-AXES[:, 2]))
IMAGE = np.random.default_rng(0).random(VOLUME.shape)
MASKS = dict(zip(("Läsion", "liver"), np.zeros((2, *VOLUME.shape), bool), strict=True))
MASKS["Läsion"][[1, 3, 5], 4:9, 3:6] = MASKS["liver"][2:5, 6:18, 4:20] = True


def itk(values, geometry):
    image = sitk.GetImageFromArray(values, isVector=False)
    image.SetSpacing(geometry.spacing_mm[::-1])
    image.SetDirection(geometry.axes[:, ::-1].ravel())
    image.SetOrigin(geometry.affine[:3, 3])
    return image


def exported(folder, geometry=VOLUME, frame=None):
    image = IMAGE[: geometry.shape[0]]
    series = Series.of(image, geometry, frame)
    write_dicom_series(folder, 1j * image, series)
    return series


@pytest.mark.parametrize("geometry", [SLICE, VOLUME, MIRRORED])
def test_simpleitk_finds_each_voxel_of_our_series_in_its_place(tmp_path, geometry):
    exported(tmp_path, geometry)
    theirs = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(tmp_path)))
    image = IMAGE[: geometry.shape[0]]
    found = sitk.GetArrayFromImage(sitk.Resample(theirs, itk(image, geometry), interpolator=sitk.sitkNearestNeighbor))
    np.testing.assert_allclose(found, 4095 * image / image.max(), atol=0.51)
    assert theirs.GetSpacing() == pytest.approx(geometry.spacing_mm[::-1])
    with pytest.raises(InputError, match="already exists"):
        exported(tmp_path, geometry)


def test_contours_are_known_to_be_drawn_on_this_prior_and_no_other(tmp_path):
    series = exported(tmp_path / "prior", frame="1.2.840.99")
    write_contours(tmp_path / "RS.dcm", MASKS, series)
    slices = [pydicom.dcmread(file) for file in sorted((tmp_path / "prior").iterdir())]
    ours = pydicom.dcmread(tmp_path / "RS.dcm")
    assert all(b"1.2.840.99" not in file.read_bytes() for file in tmp_path.rglob("*.dcm"))
    for key in ("PatientID", "StudyInstanceUID", "FrameOfReferenceUID"):
        assert len({dataset[key].value for dataset in (ours, *slices)}) == 1
    named = [
        each.ContourImageSequence[0].ReferencedSOPInstanceUID for each in ours.ROIContourSequence[0].ContourSequence
    ]
    assert named == [slices[index].SOPInstanceUID for index in (1, 3, 5)]

    structures, later = read_contours(tmp_path / "RS.dcm"), Series.of(IMAGE + 1e-3, VOLUME, "1.2.840.99")
    assert series.bears(structures["liver"]) and not later.bears(structures["liver"])
    later.check_frames(structures, read_volume(tmp_path / "prior"))
    with pytest.raises(InputError, match="planning image has another frame"):
        Series.of(IMAGE, VOLUME, "1.2.7").check_frames(structures, read_volume(tmp_path / "prior"))
    exported(tmp_path / "other")
    with pytest.raises(InputError, match="another frame of reference than the planning image"):
        Series.of(IMAGE, VOLUME).check_frames(structures, read_volume(tmp_path / "other"))


@pytest.mark.parametrize("frame", [None, "1.2.840.99"])
def test_the_header_carries_the_frame_of_reference(frame):
    space = Space((1, 8, 8), (5, 80, 80))
    assert (
        parse_header(header_xml(ScanHeader(space, space, "radial", frame_of_reference=frame))).frame_of_reference
        == frame
    )


@pytest.mark.parametrize("kind", ["BINARY", "FRACTIONAL", "LABELMAP"])
def test_a_seg_that_highdicom_draws_on_our_series(tmp_path, kind):
    series = exported(tmp_path / "prior")
    masks = {"lesion": MASKS["Läsion"], "liver": MASKS["liver"] & ~(MASKS["Läsion"] & (kind == "LABELMAP"))}
    layers = np.stack([*masks.values(), np.zeros(VOLUME.shape, bool)], -1)
    highdicom.seg.Segmentation(
        [pydicom.dcmread(file) for file in sorted((tmp_path / "prior").iterdir())],
        0.1 + 0.8 * layers if kind == "FRACTIONAL" else layers,
        kind,
        [
            highdicom.seg.SegmentDescription(number, name, codes.SCT.Tissue, codes.SCT.Liver, "MANUAL")
            for number, name in enumerate([*masks, "todo"], 1)
        ],
        *("1.2.3", 3, "1.2.4", 1, "maker", "model", "1", "1"),
    ).save_as(tmp_path / "prior" / "seg.dcm")
    structures = read_contours(tmp_path / "prior")
    np.testing.assert_equal(place_contours(structures, VOLUME), masks)
    assert series.bears(structures["liver"]) and structures["liver"].frame_of_reference == series.frame_of_reference
    assert read_volume(tmp_path / "prior").values.shape == VOLUME.shape


def test_a_slicer_segmentation_with_names_and_layers(tmp_path):
    layers = np.stack([3 * MASKS["Läsion"], MASKS["liver"]], -1).astype("u1")
    image = sitk.GetImageFromArray(layers, isVector=True)
    image.CopyInformation(itk(IMAGE, VOLUME))
    for number, values in enumerate([("Läsion", 0, 3), ("liver", 1, 1), ("todo", 0, 2)]):
        for key, value in zip(("Name", "Layer", "LabelValue"), values, strict=True):
            image.SetMetaData(f"Segment{number}_{key}", str(value))
    sitk.WriteImage(image, tmp_path / "plan.seg.nrrd", useCompression=True)
    np.testing.assert_equal(place_contours(read_contours(tmp_path / "plan.seg.nrrd"), VOLUME), MASKS)


def test_a_nrrd_mask_in_ras_and_bad_ones(tmp_path):
    ras = np.diag([-1, -1, 1]) @ VOLUME.affine[:3]
    header = {"space": "right-anterior-superior", "space directions": ras[:, :3].T, "space origin": ras[:, 3]}
    path = tmp_path / "liver.nrrd"
    nrrd.write(str(path), MASKS["liver"].astype("i2"), header)
    assert np.array_equal(place_contours(read_contours(path), VOLUME)["liver"], MASKS["liver"])
    whole = path.read_bytes()
    for content, words in [
        (whole[:-40], "cut off"),
        (b"", "not a NRRD"),
        (whole.replace(b"right-anterior-superior", b"scanner-xyz"), "no orientation"),
        (whole.replace(b"encoding:", b"data file: other.raw\nencoding:"), "another file"),
        (whole.replace(b"sizes: 7", b"sizes: 7000000"), "too large"),
    ]:
        path.write_bytes(content)
        with pytest.raises(InputError, match=words):
            read_contours(path)


@pytest.mark.parametrize("name", ["ct.nii.gz", "ct.nrrd"])
def test_a_planning_image(tmp_path, name):
    values = (2000 * IMAGE - 1000).astype("i2")
    sitk.WriteImage(itk(values, VOLUME), tmp_path / name)
    volume = read_volume(tmp_path / name)
    assert np.array_equal(volume.values, values)
    np.testing.assert_allclose(volume.affine, VOLUME.affine, atol=1e-4)


def test_two_planning_images_are_not_mixed(tmp_path):
    exported(tmp_path / "a")
    exported(tmp_path / "b", replace(VOLUME, position=tuple(VOLUME.position + 28 * AXES[:, 2])))
    write_nifti(tmp_path / "4d.nii", np.stack([IMAGE, IMAGE]), VOLUME)
    for path, words in ((tmp_path, "more than one series"), (tmp_path / "4d.nii", "2 volumes")):
        with pytest.raises(InputError, match=words):
            read_volume(path)


def test_contours_as_nifti_lose_nothing(tmp_path):
    series, apart = Series("id", VOLUME), {"a": MASKS["Läsion"], "b": MASKS["liver"] & ~MASKS["Läsion"]}
    write_contours(tmp_path / "frame.nii.gz", apart, series)
    assert np.array_equal(
        sitk.GetArrayFromImage(sitk.ReadImage(tmp_path / "frame.nii.gz")), apart["a"] + 2 * apart["b"]
    )
    for name, words in (("frame.nii.gz", "already exists"), ("new.nii", "`liver` overlaps"), ("new.txt", "ends in")):
        with pytest.raises(InputError, match=words):
            write_contours(tmp_path / name, MASKS, series)


@pytest.mark.parametrize("geometry", [SLICE, VOLUME, MIRRORED])
def test_simpleitk_applies_our_field_as_we_do(tmp_path, geometry):
    image = IMAGE[: geometry.shape[0]]
    field = ndimage.gaussian_filter(np.random.default_rng(1).normal(1.3, 12, (3, *image.shape)), (0, 2, 2, 2))
    field[0] *= len(image) > 1
    write_field(tmp_path / "field.nrrd", field.astype(np.float32), geometry)
    write_nifti(tmp_path / "prior.nii", image, geometry)
    transform = sitk.DisplacementFieldTransform(sitk.ReadImage(tmp_path / "field.nrrd"))
    theirs = sitk.GetArrayFromImage(sitk.Resample(sitk.ReadImage(tmp_path / "prior.nii"), transform))
    sources = np.indices(image.shape) + field / np.reshape(geometry.spacing_mm, (3, 1, 1, 1))
    ours = ndimage.map_coordinates(image, sources, order=1, cval=np.nan)
    inside = np.isfinite(ours)
    assert inside.mean() > 0.5 and abs(ours - image)[inside].mean() > 0.1
    np.testing.assert_allclose(theirs[inside], ours[inside], atol=1e-4)
