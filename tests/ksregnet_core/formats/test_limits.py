"""Files that are past a limit, or that lie about their size, are refused before they can take memory."""

import bz2
import gzip
import re
import struct
import zlib
from pathlib import Path

import nibabel
import numpy as np
import pytest
from pydicom import uid

from ksregnet_core import limits
from ksregnet_core.errors import InputError
from ksregnet_core.formats.contours import Structure, place_contours, read_contours
from ksregnet_core.formats.header import parse_header
from ksregnet_core.formats.messages import Image
from ksregnet_core.formats.volumes import read_volume
from ksregnet_core.geometry import Geometry
from pipelines.loader import load_pipeline
from tests.fuzzing.dicom_files import dicom, outlined, segmented
from tests.fuzzing.guards import MIB, memory_cap, ran_out_of_memory

AFFINE = np.diag([2.0, 2, 2, 1])
SQUARE = np.array([[0, 0, 0], [400, 0, 0], [400, 400, 0], [0, 400, 0]])


def nifti(shape, dtype="u1", offset=352):
    header = nibabel.Nifti1Header()
    header.set_data_shape(shape)
    header.set_data_dtype(dtype)
    header.set_sform(AFFINE, 1)
    header["vox_offset"] = offset
    return header.binaryblock + bytes(4)


def nrrd(sizes, encoding, *more):
    lines = ["NRRD0005", "type: uchar", "dimension: 3", f"sizes: {sizes}", f"encoding: {encoding}", "space: LPS"]
    return "\n".join(
        [*lines, "space directions: (2,0,0) (0,2,0) (0,0,2)", "space origin: (0,0,0)", *more, "\n"]
    ).encode()


def zeros(pack):
    """A gibibyte, as a run of members."""
    return pack(bytes(MIB)) * 1024


def deflated_zeros():
    packer = zlib.compressobj(wbits=-zlib.MAX_WBITS)
    return (packer.compress(bytes(MIB)) + packer.flush(zlib.Z_FULL_FLUSH)) * 1024


def zigzag():
    teeth = np.column_stack([np.linspace(0, 400, 6000), np.arange(6000) % 2 * 400, np.zeros(6000)]).round(2)
    return np.vstack([teeth, [[450, -10, 0], [-50, -10, 0]]])


FILES = {
    "huge.nii": (lambda: nifti((1000, 1000, 1000)), "1,000,000,000 voxels"),
    "huge.nii.gz": (lambda: gzip.compress(nifti((1024, 1024, 1024))) + zeros(gzip.compress), "too large"),
    "heavy.nii": (lambda: nifti((1024, 1024, 512), "c16"), "8,589,934,592 bytes"),
    "promised.nii": (lambda: nifti((1024, 1024, 512)) + bytes(999), "cut off"),
    "promised.nii.gz": (lambda: gzip.compress(nifti((1024, 1024, 512))), "cut off"),
    "preface.nii.gz": (lambda: gzip.compress(nifti((4, 4, 4), offset=2**30)) + zeros(gzip.compress), "header of"),
    "extension.nii": (lambda: nifti((4, 4, 4), offset=368)[:-4] + struct.pack("<4i", 1, 2**31 - 16, 6, 0), "cut off"),
    "huge.nrrd": (lambda: nrrd("1000 1000 1000", "gzip") + zeros(gzip.compress), "1,000,000,000 voxels"),
    "gzip.nrrd": (lambda: nrrd("4 4 4", "gzip") + zeros(gzip.compress), "more voxels than its header"),
    "bzip2.nrrd": (lambda: nrrd("4 4 4", "bzip2") + zeros(bz2.compress), "more voxels than its header"),
    "skip.nrrd": (lambda: nrrd("4 4 4", "raw", f"line skip: {10**15}"), "header of"),
    "listed.nrrd": (lambda: nrrd("1 1 1", "raw", *(f"Segment{n}_Name:=a" for n in range(4097))) + b"\1", "4,097 struc"),
    "deflated.dcm": (lambda: dicom({}, uid.DeflatedExplicitVRLittleEndian)[:-2] + deflated_zeros(), "unpacks to"),
    "length.dcm": (lambda: dicom({}) + struct.pack("<HHI", 0x3006, 0x20, 2**32 - 2), "cut off|not a contour file"),
    "seg.dcm": (lambda: dicom(segmented("LABELMAP", 8) | {"Rows": [60_000], "Columns": [60_000]}), "too large"),
    "planes.dcm": (lambda: dicom(outlined([[np.add(SQUARE, [0, 0, z]) for z in (0, 0.2, 0.4, 900)]])), "planes"),
    "zigzag.dcm": (lambda: dicom(outlined([[zigzag()]])), "crossings"),
    "heaped.dcm": (lambda: dicom(outlined([[SQUARE - [0, n / 100, 0] for n in range(300)]])), "voxels"),
}


def refused(words, read, *arguments):
    with memory_cap(64 * MIB), pytest.raises(InputError, match=words) as caught:
        read(*arguments)
    assert not ran_out_of_memory(caught.value)


@pytest.mark.parametrize("name", FILES)
def test_contours(tmp_path, name):
    make, words = FILES[name]
    (tmp_path / name).write_bytes(make())
    refused(words, read_contours, tmp_path / name)


def test_a_planning_image(tmp_path):
    (tmp_path / "huge.nii").write_bytes(nifti((2048, 1024, 1024)))
    refused("the limit is 1,073,741,824", read_volume, tmp_path / "huge.nii")


@pytest.mark.parametrize(
    ("name", "read"), [("a.xml", load_pipeline), ("a.dcm", read_contours), ("a.nrrd", read_volume)]
)
def test_a_file_is_measured_before_it_is_read(tmp_path, name, read):
    with (tmp_path / name).open("wb") as file:
        file.truncate(5 * limits.GIB)  # a hole, which takes no room
    refused("5,368,709,120 bytes", read, tmp_path / name)


def test_many_islands_and_a_large_structure_take_little_memory(tmp_path):
    islands = [SQUARE / 100 + [x, y, 0] for x in range(0, 300, 10) for y in range(0, 300, 10)]
    (tmp_path / "RS.dcm").write_bytes(dicom(outlined([islands])))
    body = Structure(np.ones((100, 160, 160), bool), np.diag([2.0, 2, 2, 1]))
    with memory_cap(128 * MIB):
        (drawn,) = read_contours(tmp_path / "RS.dcm").values()
        placed = place_contours(
            {"a": body}, Geometry((1, 200, 200), (2, 2, 2), (100, 160, 160), (0, 0, 1), (0, 1, 0), (1, 0, 0))
        )
    assert drawn.mask.sum() * abs(np.linalg.det(drawn.affine)) == pytest.approx(900 * 16, rel=0.01)
    assert placed["a"].sum() == 160 * 160


def test_the_docs_give_every_limit():
    page = (Path(__file__).parents[3] / "docs" / "limits.md").read_text(encoding="utf-8")
    declared = [limit for limit in vars(limits).values() if isinstance(limit, limits.Limit)]
    rows = dict(re.findall(r"^\| (.+?) \| (.+?) \|$", page, re.M))
    assert {limit.what: rows.get(limit.what) for limit in declared} == {limit.what: str(limit) for limit in declared}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_xml_that_would_expand_a_hundredfold(encoding):
    xml = f'<!DOCTYPE a [<!ENTITY b "{"x" * 250}">]><ismrmrdMeta>{"&b;" * MIB}</ismrmrdMeta>'.encode(encoding)
    refused("entities", parse_header, xml)
    refused("entities", lambda: Image(None, None, xml).meta)
