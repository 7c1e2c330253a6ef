import shutil

import numpy as np
import pydicom
import pytest
from pydicom.uid import MRImageStorage, generate_uid

from ksregnet_core.errors import InputError
from ksregnet_core.formats.cine import read_cine
from ksregnet_core.formats.contours import place_contours, read_contours
from ksregnet_core.geometry import Geometry

STORED = np.arange(4 * 3 * 5 * 6, dtype="u2").reshape(4, 3, 5, 6)  # phase, z, y, x
ORIENTATION = [0, 1, 0, 0, 0, -1]  # sagittal, so the normal is -x
GEOMETRY = Geometry((3, 5, 6), (10, 2, 1.5), (-3, 24.5, 26), (0, 1, 0), (0, 0, -1), (-1, 0, 0))
GRID_TAGS = {"ImageOrientationPatient": ORIENTATION, "PixelSpacing": [2, 1.5], "SliceThickness": 8}


def item(**tags):
    dataset = pydicom.Dataset()
    dataset.update(tags)
    return dataset


def save(path, pixels, series=1, **tags):
    dataset = item(SOPClassUID=MRImageStorage, PatientName="SECRET", SeriesNumber=series, **tags)
    dataset.SeriesInstanceUID = generate_uid(entropy_srcs=[str(series)])
    dataset.set_pixel_data(pixels, "MONOCHROME2", 16)
    path.parent.mkdir(exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)


def save_cine(folder, tags=lambda phase, z: {"TriggerTime": 40 * phase}, skip=lambda phase, z: False):
    for (phase, z), name in zip(np.ndindex(4, 3), np.random.default_rng(0).permutation(12), strict=True):
        if not skip(phase, z):
            place = {"ImagePositionPatient": [7 - 10 * z, 20, 30], "RescaleSlope": 2, "RescaleIntercept": -5}
            save(folder / f"IM{name}", STORED[phase, z], **(GRID_TAGS | place | tags(phase, z)))


def check(cine, frame_s=0.04):
    assert np.array_equal(cine.images, 2.0 * STORED - 5)
    assert cine.geometry == GEOMETRY and cine.frame_s == pytest.approx(frame_s)


@pytest.mark.parametrize(
    ("tags", "frame_s"),
    [
        (lambda phase, z: {"TriggerTime": 40 * phase, "InstanceNumber": 9 - phase}, 0.04),
        (lambda phase, z: {"TriggerTime": 40 * phase, "series": 7 - z}, 0.04),
        (lambda phase, z: {"TriggerTime": 0, "AcquisitionTime": f"10590{z}.{25 * phase:02}"}, 0.25),
        (lambda phase, z: {"TriggerTime": "", "InstanceNumber": 8 + phase}, None),
    ],
)
def test_files_are_sorted_by_position_and_time(tmp_path, tags, frame_s):
    save_cine(tmp_path, tags)
    check(read_cine(tmp_path), frame_s)


def test_stray_files_change_nothing(tmp_path):
    save_cine(tmp_path)
    save_cine(tmp_path / "phase", lambda phase, z: {"ImageType": ["ORIGINAL", "PRIMARY", "P"], "series": 2})
    (tmp_path / ".DS_Store").write_bytes(bytes(200))
    shutil.copy(tmp_path / "IM3", tmp_path / "IM3 copy")
    save(tmp_path / "screenshot", STORED[0, 0], 3)
    save(tmp_path / "localiser", STORED[0, 0].T.copy(), 4, ImagePositionPatient=[0, 0, 0], **GRID_TAGS)
    check(read_cine(tmp_path))


def test_enhanced_multi_frame(tmp_path):
    order = [(phase, z) for z in (2, 0, 1) for phase in (3, 1, 0, 2)]
    shared = item(
        PlaneOrientationSequence=[item(ImageOrientationPatient=ORIENTATION)],
        PixelMeasuresSequence=[item(PixelSpacing=[2, 1.5], SliceThickness=8)],
        PixelValueTransformationSequence=[item(RescaleSlope=2, RescaleIntercept=-5)],
    )
    frames = [
        item(
            PlanePositionSequence=[item(ImagePositionPatient=[7 - 10 * z, 20, 30])],
            CardiacSynchronizationSequence=[item(NominalCardiacTriggerDelayTime=40.0 * phase)],
        )
        for phase, z in order
    ]
    pixels = np.array([STORED[index] for index in order])
    save(
        tmp_path / "cine.dcm", pixels, SharedFunctionalGroupsSequence=[shared], PerFrameFunctionalGroupsSequence=frames
    )
    check(read_cine(tmp_path / "cine.dcm"))


def test_one_slice_takes_its_thickness(tmp_path):
    save_cine(tmp_path, skip=lambda phase, z: z != 1)
    assert read_cine(tmp_path).geometry.spacing_mm == (8, 2, 1.5)


def cut_short(folder):
    save_cine(folder)
    (folder / "IM3").write_bytes((folder / "IM3").read_bytes()[:-20])


def two_cines(folder):
    save_cine(folder)
    save_cine(folder / "again", lambda phase, z: {"series": 2})


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda folder: None, "no DICOM image"),
        (cut_short, "IM3 is cut off"),
        (two_cines, r"more than one cine .*series 1, 2"),
        (lambda folder: save_cine(folder, skip=lambda phase, z: phase == z == 1), "with 3 and with 4 frames"),
        (lambda folder: save_cine(folder, skip=lambda phase, z: phase == 1), "unevenly timed"),
        (
            lambda folder: save_cine(
                folder, lambda phase, z: {"ImagePositionPatient": [z * z, 0, 0], "TriggerTime": phase}
            ),
            "unevenly spaced",
        ),
        (lambda folder: save_cine(folder, lambda phase, z: {}), "nothing that puts"),
    ],
)
def test_what_cannot_be_sorted_is_refused(tmp_path, make, words):
    make(tmp_path)
    with pytest.raises(InputError, match=words) as caught:
        read_cine(tmp_path)
    assert "SECRET" not in str(caught.value)


def test_a_real_series_and_its_nifti_mask_share_a_grid(data_dir):
    cine = read_cine(data_dir / "files/rtstruct/series")
    structures = read_contours(data_dir / "files/rtstruct/mask.nii.gz")
    assert cine.images.shape[:2] == (1, 59)
    assert place_contours(structures, cine.geometry)["mask"].sum() == 117_145
    corner = np.linalg.solve(cine.geometry.affine, structures["mask"].affine[:, 3])
    np.testing.assert_allclose(corner, corner.round(), atol=0.01)
