"""Contour files of each format, read and then placed on a scan."""

import bz2
import gzip
import re
from functools import partial

import nibabel
import numpy as np

from ksregnet_core.formats.contours import place_contours, read_contours
from ksregnet_core.formats.images import to_image
from ksregnet_core.geometry import Geometry
from tests.fuzzing import dicom_files
from tests.fuzzing.mutations import damaged, integer, real, rearranged, times, word

GRIDS = [Geometry((1, 24, 25), (3.0, 2.0, 2.0)), Geometry((5, 20, 20), (3.0, 2.0, 2.0))]
LABELS = np.pad(np.repeat([1, 2], 36).reshape(6, 4, 3), [(2, 2), (2, 3), (1, 0)])  # (x, y, z)
AFFINE = nibabel.affines.from_matvec(np.diag([-2.0, -2.0, 3.0]), [9, 8, -6])
TYPES = {"u1": "uchar", "i2": "short", "i8": "int64", "u8": "uint64", "f4": "float", "f8": "double"}
NIFTI_FIELDS = ["dim", "pixdim", "datatype", "vox_offset", "scl_slope", "scl_inter", "srow_x", "srow_y", "srow_z"]
NRRD_EXTRAS = ["line skip: 1", "byte skip: -1", "byte skip: 4", "data file: other.raw", 'space units: "mm" "mm" "mm"']
PACKERS = {"raw": bytes, "gzip": gzip.compress, "bzip2": bz2.compress}


def case(rng, folder):
    name, make = rng.choice(
        [("a.nii", _nifti), ("a.nii.gz", _packed_nifti), ("a.nrrd", _nrrd), ("a.seg.nrrd", _nrrd)]
        + 2 * [("RS.dcm", dicom_files.rtstruct), ("SEG.dcm", dicom_files.seg)]
    )
    (folder / name).write_bytes(make(rng))
    return partial(_read, folder / name, rng.choice(GRIDS))


def _read(path, grid):
    masks = place_contours(read_contours(path), grid)
    assert masks and all(mask.shape == grid.shape and mask.any() for mask in masks.values())
    for name, mask in masks.items():
        assert to_image(mask, grid, meta={"name": name}).meta["name"] == name


def _voxels(rng):
    values = rng.choice([LABELS, LABELS > 0]).astype(rng.choice(list(TYPES)))
    if rng.random() < 0.2:
        with np.errstate(all="ignore"):
            odd = np.array(real(rng)).astype(values.dtype)
        values.flat[rng.randrange(values.size) :: rng.choice([1, 3, 999])] = odd
    return values


def _nifti(rng):
    kind, values = rng.choice([nibabel.Nifti1Image, nibabel.Nifti2Image]), _voxels(rng)
    image = kind(values, AFFINE, kind.header_class(endianness=rng.choice("<>")), dtype=values.dtype)
    image.set_qform(AFFINE, rng.choice([0, 0, 1]))
    image.set_sform(AFFINE, rng.choice([0, 1, 1, 2]))
    if rng.random() < 0.2:
        image.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", b"a remark"))
    data = bytearray(image.to_bytes())
    header = np.frombuffer(data, image.header.structarr.dtype, 1)
    numbers = [name for name in header.dtype.names if header[name].dtype.kind in "iuf"]
    for _ in times(rng):
        field = header[rng.choice(rng.choice([NIFTI_FIELDS, numbers]))].reshape(-1)
        for index in rng.choice([[rng.randrange(len(field))], range(len(field))[1:4]]):
            new = real(rng, float(field[index])) if field.dtype.kind == "f" else integer(rng, int(field[index])) % 2**64
            with np.errstate(all="ignore"):
                field[index] = np.array(new).astype(field.dtype)
    return damaged(rng, bytes(data), 0.15)


def _packed_nifti(rng):
    return damaged(rng, gzip.compress(_nifti(rng), mtime=0), 0.1)


def _nrrd(rng):
    values, layers, encoding = _voxels(rng), rng.choice([0, 0, 2]), rng.choice([*PACKERS, "text"])
    lines = [
        f"type: {TYPES[values.dtype.str[1:]]}",
        f"dimension: {4 if layers else 3}",
        "space: left-posterior-superior",
        f"sizes: {'2 ' if layers else ''}10 9 4",
        f"space directions: {'none ' if layers else ''}(2,0,0) (0,2,0) (0,0,3)",
        "endian: little",
        f"encoding: {encoding}",
        "space origin: (-9,-8,-6)",
    ]
    for n in range(layers):
        lines += [f"Segment{n}_Name:=part {n}", f"Segment{n}_Layer:={n}", f"Segment{n}_LabelValue:=1"]
    lines += rng.sample(NRRD_EXTRAS, rng.random() < 0.2)
    for _ in times(rng):
        if rng.random() < 0.2:
            rearranged(rng, lines)
        else:
            index = rng.randrange(len(lines))
            lines[index] = _spoiled_line(rng, lines[index])
    flat = np.repeat(values.ravel("F"), layers or 1)
    body = " ".join(map(str, flat)).encode() if encoding == "text" else PACKERS[encoding](flat.tobytes())
    return damaged(rng, "\n".join(["NRRD0005", *lines, "", ""]).encode() + body, 0.15)


def _spoiled_line(rng, line):
    """One word of its value is changed."""
    parts = re.split(r"([ ,()=]+)", line)
    index = rng.choice([index for index in range(2, len(parts), 2) if parts[index]] or [0])
    return "".join([*parts[:index], word(rng, parts[index]), *parts[index + 1 :]])
