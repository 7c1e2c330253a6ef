"""NIfTI files. On disk they are (x, y, z, t) in RAS; here they are (t, z, y, x) in LPS millimetres."""

import gzip
import io
import itertools
import logging
import zlib
from dataclasses import dataclass
from pathlib import Path

import nibabel
import numpy as np
from nibabel.affines import apply_affine
from nibabel.filebasedimages import ImageFileError
from nibabel.spatialimages import HeaderDataError
from nibabel.volumeutils import apply_read_scaling

from ksregnet_core import limits
from ksregnet_core.errors import InputError
from ksregnet_core.files import check_free
from ksregnet_core.formats.grids import Cine, affine_geometry, check_affine, check_on_grid
from ksregnet_core.formats.unpacking import check_voxels, read_voxels
from ksregnet_core.geometry import Geometry

FORMS_AGREE_MM = 1.0
FLIP_RAS_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])
REVERSE_AXES = np.eye(4)[[2, 1, 0, 3]]
PATIENT_FORMS = (1, 2)  # "scanner" and "aligned"; the other codes are atlases
SPACE_BITS, TIME_BITS = 0x07, 0x38  # of `xyzt_units`
MM_PER_UNIT = {1: 1e3, 3: 1e-3}
SECONDS_PER_UNIT = {8: 1.0, 16: 1e-3, 24: 1e-6}
SLOWEST_FRAME_S = 4.0  # a frame time with no unit is in seconds up to this number, and in milliseconds above it
UNHEARD = logging.Logger(__name__, logging.CRITICAL + 1)  # for what nibabel says as it mends a header


@dataclass(frozen=True, eq=False)
class Nifti:
    """A file's `values`, (t, z, y, x), and its `affine` from a (z, y, x) index to LPS."""

    values: np.ndarray
    affine: np.ndarray
    oriented: bool  # if not, the affine holds only the voxel size
    frame_s: float | None


def is_nifti(path: Path | str) -> bool:
    return str(path).lower().endswith((".nii", ".nii.gz"))


def read_nifti(path: Path | str, limit: limits.Limit = limits.FILE_VOXELS) -> Nifti:
    """Read a file of two to four axes, not counting later ones of length 1."""
    if not Path(path).exists():
        raise InputError(f"{path}: no such file")
    try:
        packed = str(path).lower().endswith(".gz")
        with gzip.open(path) if packed else Path(path).open("rb") as file, np.errstate(all="ignore"):
            header = _header(file)
            values = _values(file, header, limit, path)
            affine, oriented = _affine(header, values.shape[:0:-1], path)
    except (InputError, PermissionError):
        raise
    except ImageFileError:
        raise InputError(f"{path} is not a NIfTI file (.nii or .nii.gz)") from None
    except (OSError, EOFError, ValueError, LookupError, OverflowError, zlib.error, HeaderDataError):
        raise InputError(f"{path} is cut off or damaged") from None
    return Nifti(values, affine, oriented, _frame_s(header))


def read_nifti_cine(path: Path | str) -> Cine:
    """A cine stored as (x, y, z, t), or one slice's as (x, y, t): with three axes, the last is taken for time."""
    nifti = read_nifti(path)
    values = nifti.values.swapaxes(0, 1) if len(nifti.values) == 1 else nifti.values
    images = np.ascontiguousarray(values, np.complex64 if values.dtype.kind == "c" else np.float32)
    np.nan_to_num(images, copy=False, posinf=0, neginf=0)  # some tools mark the background with NaN
    return Cine(images, affine_geometry(nifti.affine, images.shape[1:], path), nifti.frame_s)


def write_nifti(
    path: Path | str, array: np.ndarray, geometry: Geometry, frame_s: float | None = None, overwrite: bool = False
) -> None:
    """Write a mask or image, (z, y, x), or a cine, (phase, z, y, x), in the scanner's coordinates."""
    if not is_nifti(path):
        raise InputError(f"{path}: a NIfTI file's name ends in .nii or .nii.gz")
    check_free(path, overwrite)
    check_on_grid(array.shape[1:] if array.ndim == 4 else array.shape, geometry)
    affine = FLIP_RAS_LPS @ geometry.affine @ REVERSE_AXES
    values = array.T.astype(np.uint8) if array.dtype == bool else array.T
    image = nibabel.Nifti1Image(values, affine, dtype=np.int32 if values.dtype == np.int64 else values.dtype)
    image.set_qform(affine, "scanner")
    image.set_sform(affine, "scanner")
    image.header.set_xyzt_units("mm", "sec" if frame_s else None)
    image.header["pixdim"][4] = frame_s or 0
    nibabel.save(image, path)


def _header(file: io.BufferedIOBase) -> nibabel.Nifti1Header:
    """Without its extensions, for which nibabel would take as much memory as they ask."""
    start = file.read(nibabel.Nifti2Header.sizeof_hdr)
    for kind in (nibabel.Nifti1Header, nibabel.Nifti2Header):
        if kind.may_contain_header(start):
            header = kind(start[: kind.sizeof_hdr], check=False)
            header.check_fix(UNHEARD)
            return header
    raise ImageFileError


def _values(file: io.BufferedIOBase, header: nibabel.Nifti1Header, limit: limits.Limit, path: Path | str) -> np.ndarray:
    """(t, z, y, x), scaled."""
    shape, dtype = header.get_data_shape(), header.get_data_dtype()
    if dtype.kind not in "uifc":
        raise InputError(f"{path} holds colours, not one number a voxel")
    if sum(size > 1 for size in shape[3:]) > 1:
        raise InputError(f"{path} is {shape}: at most four axes can be read")
    check_voxels(shape, dtype.itemsize, limit, path)
    limits.TEXT_BYTES.check(header.get_data_offset(), f"the header of {path}")
    file.seek(max(header.get_data_offset(), header.single_vox_offset))
    stored = read_voxels(file, shape, dtype).reshape(*(*shape, 1, 1)[:3], -1, order="F")
    file.read(1)  # at its end, gzip tests its checksum
    return apply_read_scaling(stored, *header.get_slope_inter()).T


def _affine(header: nibabel.Nifti1Header, shape: tuple[int, ...], path: Path | str) -> tuple[np.ndarray, bool]:
    """The affine, and whether the file gave one in the patient's coordinates."""
    mm = MM_PER_UNIT.get(int(header["xyzt_units"]) & SPACE_BITS, 1.0)
    to_lps = np.diag([mm, mm, mm, 1.0]) @ FLIP_RAS_LPS
    stored = [header.get_sform(coded=True), header.get_qform(coded=True)]
    # The identity is what a script writes when it has no affine to give.
    forms = [to_lps @ form for form, code in stored if code in PATIENT_FORMS and not np.array_equal(form, np.eye(4))]
    corners = list(itertools.product(*((0, size - 1) for size in shape)))
    affine = forms[0] if forms else to_lps @ header.get_best_affine()
    if (
        len(forms) == 2
        and np.abs(apply_affine(forms[0], corners) - apply_affine(forms[1], corners)).max() > FORMS_AGREE_MM
    ):
        raise InputError(f"{path} has an sform and a qform that put it in different places: save it with the right one")
    if shape[2] == 1 and not affine[:3, 2].any():  # a 2D file need not give a thickness
        normal = np.cross(affine[:3, 0], affine[:3, 1])
        affine[:3, 2] = normal / (np.linalg.norm(normal) or 1)
    check_affine(affine, path)
    return affine @ REVERSE_AXES, bool(forms)


def _frame_s(header: nibabel.Nifti1Header) -> float | None:
    step, unit = float(header["pixdim"][4]), int(header["xyzt_units"]) & TIME_BITS
    stated = unit in SECONDS_PER_UNIT
    if not 0 < step < np.inf or (step == 1 and not (stated and header["dim"][0] > 3)):  # 1 is the writers' default
        return None
    return step * (SECONDS_PER_UNIT[unit] if stated else 1.0 if step <= SLOWEST_FRAME_S else 1e-3)
