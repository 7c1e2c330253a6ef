"""NRRD files: images and segmentations in, and a displacement field out."""

import bz2
import gzip
import io
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import nrrd
import numpy as np
from nibabel.affines import from_matvec

from ksregnet_core import limits
from ksregnet_core.errors import InputError
from ksregnet_core.files import check_free
from ksregnet_core.formats.grids import check_affine, check_on_grid
from ksregnet_core.formats.unpacking import check_voxels, read_voxels
from ksregnet_core.geometry import Geometry

UNPACKERS: dict[str, Callable[..., Any]] = {"gzip": gzip.open, "gz": gzip.open, "bzip2": bz2.open, "bz2": bz2.open}
DAMAGED = (
    nrrd.NRRDError,
    OSError,
    EOFError,
    ValueError,
    LookupError,
    TypeError,
    OverflowError,
    StopIteration,
    zlib.error,
)
TO_LPS = {
    **dict.fromkeys(("left-posterior-superior", "lps"), (1, 1, 1)),
    **dict.fromkeys(("right-anterior-superior", "ras"), (-1, -1, 1)),
    **dict.fromkeys(("left-anterior-superior", "las"), (1, -1, 1)),
}


@dataclass(frozen=True, eq=False)
class Nrrd:
    """A file's `values`, (layer, z, y, x), its `affine` from a (z, y, x) index to LPS, and its header."""

    values: np.ndarray
    affine: np.ndarray
    fields: dict[str, Any]


def is_nrrd(path: Path | str) -> bool:
    return str(path).lower().endswith(".nrrd")


def read_nrrd(path: Path | str, limit: limits.Limit = limits.FILE_VOXELS) -> Nrrd:
    """Read a file of three axes in the patient, and at most one other."""
    if not Path(path).exists():
        raise InputError(f"{path}: no such file")
    limits.FILE_BYTES.check(Path(path).stat().st_size, path)
    with Path(path).open("rb") as file, np.errstate(all="ignore"):
        try:
            fields = dict(nrrd.read_header(list(_header_lines(file, path))))
            if "data file" in fields or "datafile" in fields:
                raise InputError(f"{path} keeps its voxels in another file: save it as one .nrrd file")
            spatial, affine = _placement(fields, path)
            values = np.moveaxis(_values(file, fields, limit, path), spatial, range(3))
        except InputError:
            raise
        except DAMAGED:
            raise InputError(f"{path} is cut off, damaged or not a NRRD file") from None
    return Nrrd(values.reshape(*values.shape[:3], -1).T, affine, fields)


def write_field(path: Path | str, field_mm: np.ndarray, geometry: Geometry, overwrite: bool = False) -> None:
    """Write a (3, z, y, x) field, frame(r) = prior(r + field(r)), as ITK holds one: LPS vectors in double precision.

    With `transform = sitk.DisplacementFieldTransform(sitk.ReadImage(path))`, `sitk.Resample(prior, transform)` is
    the frame. A single slice stays a volume of one slice, and so keeps its place in the patient.
    """
    if not is_nrrd(path):
        raise InputError(f"{path}: a field is written to a name that ends in .nrrd")
    check_free(path, overwrite)
    check_on_grid(field_mm.shape[1:], geometry)
    fields = {
        "space": "left-posterior-superior",
        "kinds": ["vector", "domain", "domain", "domain"],
        "space directions": np.vstack([np.full(3, np.nan), geometry.affine[:3, 2::-1].T]),
        "space origin": geometry.affine[:3, 3],
    }
    nrrd.write(str(path), np.moveaxis(field_mm, 0, -1) @ geometry.axes.T, fields, index_order="C", compression_level=1)


def _header_lines(file: io.BufferedIOBase, path: Path | str) -> Iterator[str]:
    """As text, since pynrrd would drop the letters of a name that are not ASCII."""
    while (line := file.readline(limits.TEXT_BYTES.most + 1)).strip():
        limits.TEXT_BYTES.check(file.tell(), f"the header of {path}")
        yield line.decode(errors="replace")


def _values(file: io.BufferedIOBase, fields: dict[str, Any], limit: limits.Limit, path: Path | str) -> np.ndarray:
    """pynrrd unpacks all that there is, whatever the header says. So it is only asked for the type of one voxel."""
    one = {"dimension": 1, "sizes": np.array([1]), "encoding": "raw", "endian": fields.get("endian", "little")}
    dtype, shape = nrrd.read_data(one | {"type": fields["type"]}, io.BytesIO(bytes(8))).dtype, fields["sizes"].tolist()
    check_voxels(shape, dtype.itemsize, limit, path)
    lines, skipped = (fields.get(f"{unit}skip", fields.get(f"{unit} skip", 0)) for unit in ("line", "byte"))
    limits.TEXT_BYTES.check(max(lines, skipped), f"the header of {path}")
    if fields["encoding"] not in UNPACKERS:
        return nrrd.read_data(fields, file)
    if lines or (dtype.itemsize > 1 and "endian" not in fields):
        raise ValueError
    with UNPACKERS[fields["encoding"]](file) as stream:
        stream.seek(max(skipped, 0))
        values = read_voxels(stream, shape, dtype)
        if stream.read(1):
            raise InputError(f"{path} holds more voxels than its header says")
    return values


def _placement(fields: dict[str, Any], path: Path | str) -> tuple[list[int], np.ndarray]:
    """Which of the file's axes are x, y and z, and the affine."""
    signs = TO_LPS.get(str(fields.get("space")).lower())
    if not signs or "space directions" not in fields or "space origin" not in fields:
        raise InputError(f"{path} has no orientation in the patient (space, space directions and space origin)")
    directions = np.array([np.full(3, np.nan) if row is None else row for row in fields["space directions"]], float)
    spatial = np.flatnonzero(np.isfinite(directions).all(1)).tolist()
    origin = np.asarray(fields["space origin"], float)
    if len(spatial) != 3 or len(directions) != len(fields["sizes"]) or len(directions) > 4:
        raise InputError(f"{path} does not have three axes in the patient")
    if any(unit not in ("mm", "") for unit in fields.get("space units", ())):
        raise InputError(f"{path} is not in millimetres")
    affine = from_matvec((directions[spatial[::-1]] * signs).T, origin.reshape(3) * signs)
    check_affine(affine, path)
    return spatial, affine
