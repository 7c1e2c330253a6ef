from dataclasses import replace

import nibabel
import numpy as np
import pydicom
import pytest

from ksregnet.evaluation.cases import cases_of, read_labelled
from ksregnet.evaluation.options import Options
from ksregnet_core.errors import InputError
from ksregnet_core.formats.contours import write_contours
from ksregnet_core.formats.dicom_export import Series, write_dicom_series
from ksregnet_core.formats.grids import affine_geometry
from ksregnet_core.formats.nifti import write_nifti
from ksregnet_core.geometry import Geometry
from tests.simulators.ocmr_like import write_ocmr
from tests.support.sliding_cines import SIDE, SPACING, sliding, write_pairs

GEOMETRY = Geometry((2, SIDE, SIDE), SPACING, (10, -20, 30))
IMAGES, MASKS = sliding(0, slices=2)


def cases(data, labels=None, **options):
    return cases_of(read_labelled([str(data)], labels, Options(**options)), Options(**options))


@pytest.fixture
def folders(tmp_path):
    for name in ("cines", "labels"):
        (tmp_path / name).mkdir()
    return tmp_path / "cines", tmp_path / "labels"


def check(case, frames=(2,)):
    assert case.data == "cines 3D" and tuple(case.truths) == frames and np.array_equal(case.first.mask, MASKS[0])
    assert np.array_equal(case.truths[2].mask, MASKS[2])
    assert case.truths[2].centre_mm - case.first.centre_mm == pytest.approx([0, 6, -5])


def test_pairs_are_slices_or_volumes_and_may_be_thinned(tmp_path):
    pairs = write_pairs(tmp_path / "pairs.npz", 3)
    assert [(case.subject, case.slice) for case in cases(pairs, every=3)] == [(1, 0), (2, 1)]
    assert [(case.data, case.images.shape[1]) for case in cases(pairs, form="volumes")] == [("pairs 3D", 2)] * 3


def test_stored_masks_and_shifts(tmp_path):
    cine = {"images": IMAGES, "spacing_mm": SPACING}
    np.savez(tmp_path / "ends", **cine, ed_mask=MASKS[0], es_mask=MASKS[2], es_phase=2)
    np.savez(tmp_path / "all", **cine, masks=MASKS)
    np.savez(tmp_path / "liver", **cine, mask=MASKS[0], shift_px=[[0, 0], [9, 9], [3, -2]], agreed=[1, 0, 1])
    np.savez(tmp_path / "short", **cine, mask=MASKS[0], shift_px=[[0, 0], [3, -2]])
    check(*cases(tmp_path / "ends.npz"))
    check(*cases(tmp_path / "all.npz"), frames=(1, 2))
    assert [list(case.frames) for case in cases(tmp_path / "all.npz", frames=1, form="slices")] == [[1], [1]]
    (liver,) = cases(tmp_path / "liver.npz")
    assert (liver.data, list(liver.truths), list(liver.frames)) == ("shifts 3D", [2], [1, 2])
    assert liver.truths[2].centre_mm - liver.first.centre_mm == pytest.approx([0, 6, -5])
    with pytest.raises(InputError, match="`shift_px` is int64"):
        cases(tmp_path / "short.npz")


def test_a_label_map_in_another_voxel_order_with_two_structures(folders):
    cines, labels = folders
    write_nifti(cines / "a.nii.gz", IMAGES, GEOMETRY)
    assert cases(cines)[0].data == "unlabelled 3D"
    with pytest.raises(InputError, match="the labels of"):
        cases(cines, labels)
    values = 3 * MASKS.astype(np.uint8)
    values[0, :, :4, :4], values[1] = 1, 0
    write_nifti(labels / "a.nii", values, GEOMETRY)
    nibabel.save(nibabel.as_closest_canonical(nibabel.load(labels / "a.nii")), labels / "a.nii.gz")
    (labels / "a.nii").unlink()
    check(*cases(cines, labels, structure="3"))
    check(*cases(cines / "a.nii.gz", labels, structure="3"))
    for structure, words in ((None, "has `1`, `3`: choose"), ("2", "choose one"), ("1", "and in a later phase")):
        with pytest.raises(InputError, match=words):
            cases(cines, labels, structure=structure)
    with pytest.raises(InputError, match="taken for cines"):
        cases(cines.parent, labels)


def test_a_dicom_cine_with_an_rtstruct_for_each_labelled_phase(folders, tmp_path):
    cines, labels = folders
    series = Series.of(IMAGES[0], GEOMETRY)
    for folder in (cines, labels):
        (folder / "a").mkdir()
    for phase, image in enumerate(IMAGES):
        write_dicom_series(tmp_path / str(phase), image, series)
        for path in (tmp_path / str(phase)).iterdir():
            dataset = pydicom.dcmread(path)
            dataset.TriggerTime, dataset.SOPInstanceUID = 40 * phase, pydicom.uid.generate_uid()
            dataset.save_as(cines / "a" / f"{phase}-{path.name}")
    write_contours(labels / "a" / "RS02.dcm", {"Läsion": MASKS[2]}, series)
    with pytest.raises(InputError, match="in phase 0"):
        cases(cines, labels)
    write_contours(labels / "a" / "RS00.dcm", {"other": np.roll(MASKS[0], 14, 2), "Läsion": MASKS[0]}, series)
    check(*cases(cines, labels, structure="läsion"))


def test_an_ocmr_file_keeps_its_measured_phase(folders):
    cines, labels = folders
    written = write_ocmr(cines / "fs_a.h5", IMAGES, SPACING, coils=2)
    write_nifti(labels / "fs_a.nii.gz", MASKS, affine_geometry(written.affine, GEOMETRY.shape, ""))
    (case,) = cases(cines, labels)
    assert np.iscomplexobj(case.images) and case.first.mask.shape == case.images.shape[1:]  # with square pixels
    assert case.first.mask.sum() * np.prod(case.spacing_mm) == pytest.approx(MASKS[0].sum() * 40, rel=0.01)
    assert case.truths[2].centre_mm - case.first.centre_mm == pytest.approx([0, 6, -5], abs=0.2)
    assert np.abs(case.images[0])[case.first.mask].mean() > 2 * np.abs(case.images[0])[~case.first.mask].mean()


def test_files_named_alike_are_of_their_folders_subjects_and_copies_are_refused(folders):
    cines, _ = folders
    for seed, name in enumerate(("anna/cine.nii", "anna/more.nii", "ben/cine.nii")):
        (cines / name).parent.mkdir(exist_ok=True)
        write_nifti(cines / name, sliding(seed)[0], replace(GEOMETRY, shape=(1, SIDE, SIDE)))
    assert [case.subject for case in cases(cines)] == [1, 1, 2]
    (cines / "copy.nii").write_bytes((cines / "ben/cine.nii").read_bytes())
    with pytest.raises(InputError, match="same images twice"):
        cases(cines)
