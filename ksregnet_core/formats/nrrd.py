"""NRRD files: images and segmentations in, and a displacement field out."""

import itertools
import math
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import nrrd
import numpy as np
from nibabel.affines import from_matvec

from ksregnet_core.errors import InputError
from ksregnet_core.formats.grids import MAX_VOXELS, check_free, check_on_grid
from ksregnet_core.geometry import Geometry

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


def read_nrrd(path: Path | str) -> Nrrd:
    """Read a file of three axes in the patient, and at most one other."""
    if not Path(path).exists():
        raise InputError(f"{path}: no such file")
    with Path(path).open("rb") as file:
        try:  # pynrrd is given text, as it would drop the letters of a name that are not ASCII
            lines = [line.decode(errors="replace") for line in itertools.takewhile(bytes.strip, file)]
            fields = dict(nrrd.read_header(lines))
            if "data file" in fields or "datafile" in fields:
                raise InputError(f"{path} keeps its voxels in another file: save it as one .nrrd file")
            if not 0 < math.prod(fields["sizes"].tolist()) <= MAX_VOXELS:
                raise InputError(f"{path} has no voxels, or more than the {MAX_VOXELS:,} that can be read")
            spatial, affine = _placement(fields, path)
            values = nrrd.read_data(fields, file)
        except InputError:
            raise
        except (nrrd.NRRDError, OSError, ValueError, LookupError, TypeError, StopIteration, zlib.error):
            raise InputError(f"{path} is cut off, damaged or not a NRRD file") from None
    values = np.moveaxis(values, spatial, range(3))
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


def _placement(fields: dict[str, Any], path: Path | str) -> tuple[list[int], np.ndarray]:
    """Which of the file's axes are x, y and z, and the affine."""
    signs = TO_LPS.get(str(fields.get("space")).lower())
    if not signs or "space directions" not in fields or "space origin" not in fields:
        raise InputError(f"{path} has no orientation in the patient (space, space directions and space origin)")
    directions = np.array([np.full(3, np.nan) if row is None else row for row in fields["space directions"]], float)
    spatial = np.flatnonzero(np.isfinite(directions).all(1)).tolist()
    origin = np.asarray(fields["space origin"], float)
    if len(spatial) != 3 or np.linalg.matrix_rank(directions[spatial]) < 3 or not np.isfinite(origin).all():
        raise InputError(f"{path} does not have three axes in the patient")
    if any(unit not in ("mm", "") for unit in fields.get("space units", ())):
        raise InputError(f"{path} is not in millimetres")
    return spatial, from_matvec((directions[spatial[::-1]] * signs).T, origin * signs)
