"""What the DICOM standard allows or forbids in RTSTRUCT and SEG, and names that are hard to keep as text."""

import numpy as np
import pytest
from nibabel.affines import apply_affine
from pydicom import uid

from ksregnet_core.errors import InputError
from ksregnet_core.formats.contours import read_contours
from tests.fuzzing.dicom_files import dicom, outlined, segmented

SQUARE = np.array([[0, 0, 0], [10, 0, 0], [10, 10, 0], [0, 10, 0]])


@pytest.fixture
def read(tmp_path):
    def read(dataset, *options):
        (tmp_path / "a.dcm").write_bytes(dicom(dataset, *options))
        return read_contours(tmp_path / "a.dcm")

    return read


def volume(structure):
    return structure.mask.sum() * abs(np.linalg.det(structure.affine))


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian, uid.RLELossless])
def test_a_seg_however_it_is_packed(read, syntax):
    structures = read(segmented("FRACTIONAL", 8, syntax == uid.RLELossless), syntax)
    assert [volume(each) for each in structures.values()] == pytest.approx([8 * 10 * 9] * 2)


def test_a_label_maps_background_is_its_padding_value(read):
    dataset = segmented("LABELMAP", 8)
    dataset |= {"PixelPaddingValue": [2], "PixelData": dataset["PixelData"].replace(b"\0", b"\2")}
    assert list(read(dataset)) == ["part 1"]


def test_frames_on_different_grids_and_other_kinds_of_seg_are_refused(read):
    dataset = segmented("BINARY", 1)
    with pytest.raises(InputError, match="no binary, fractional or label map"):
        read(dataset | {"SegmentationType": ["HEIGHTMAP"]})
    dataset["PerFrameFunctionalGroupsSequence"][4]["PixelMeasuresSequence"] = [{"PixelSpacing": [1, 1]}]
    with pytest.raises(InputError, match="do not lie one above the other"):
        read(dataset)


def test_a_structure_that_is_drawn_in_two_items_is_whole(read):
    dataset = outlined([[SQUARE], [np.add(SQUARE, [0, 0, 3])]])
    dataset["StructureSetROISequence"].pop()
    dataset["ROIContourSequence"][1]["ReferencedROINumber"] = [1]
    assert volume(read(dataset)["part 1"]) == pytest.approx(600)


def test_two_structures_with_one_number_are_refused(read):
    dataset = outlined([[SQUARE], [2 * SQUARE]])
    dataset["StructureSetROISequence"][1]["ROINumber"] = [1]
    with pytest.raises(InputError, match="the same number"):
        read(dataset)


def test_an_outline_may_stand_for_a_slab_beside_it(read):
    dataset = outlined([[SQUARE]])
    dataset["ROIContourSequence"][0]["ContourSequence"][0] |= {
        "ContourSlabThickness": [6],
        "ContourOffsetVector": [0, 0, 3],
    }
    structure = read(dataset)["part 1"]
    assert volume(structure) == pytest.approx(600)
    np.testing.assert_allclose(apply_affine(structure.affine, np.argwhere(structure.mask).mean(0)), [5, 5, 3])


@pytest.mark.parametrize(
    ("stored", "name"),
    [
        ("PTV\\boost", "PTV\\boost"),
        ("GTV\r\nleft\x01", "GTV  left"),
        ("a\u00a0b\u200c", "a\u00a0b\u200c"),
        ("007", "007"),
    ],
)
def test_a_name_keeps_all_that_one_line_of_xml_can_hold(read, stored, name):
    dataset = outlined([[SQUARE]])
    dataset["StructureSetROISequence"][0]["ROIName"] = [stored]
    assert list(read(dataset)) == [name]
