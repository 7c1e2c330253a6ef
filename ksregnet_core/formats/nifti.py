"""NIfTI files. On disk they are (x, y, z, t) in RAS; here they are (t, z, y, x) in LPS millimetres."""

import itertools
import math
import zlib
from dataclasses import dataclass
from pathlib import Path

import nibabel
import numpy as np
from nibabel.affines import apply_affine
from nibabel.filebasedimages import ImageFileError
from nibabel.spatialimages import HeaderDataError

from ksregnet_core.errors import InputError
from ksregnet_core.formats.grids import MAX_VOXELS, Cine, affine_geometry, check_free, check_on_grid
from ksregnet_core.geometry import Geometry

FORMS_AGREE_MM = 1.0
FLIP_RAS_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])
REVERSE_AXES = np.eye(4)[[2, 1, 0, 3]]
PATIENT_FORMS = (1, 2)  # "scanner" and "aligned"; the other codes are atlases
SPACE_BITS, TIME_BITS = 0x07, 0x38  # of `xyzt_units`
MM_PER_UNIT = {1: 1e3, 3: 1e-3}
SECONDS_PER_UNIT = {8: 1.0, 16: 1e-3, 24: 1e-6}
SLOWEST_FRAME_S = 4.0  # a frame time with no unit is in seconds up to this number, and in milliseconds above it


@dataclass(frozen=True, eq=False)
class Nifti:
    """A file's `values`, (t, z, y, x), and its `affine` from a (z, y, x) index to LPS."""

    values: np.ndarray
    affine: np.ndarray
    oriented: bool  # if not, the affine holds only the voxel size
    frame_s: float | None


def is_nifti(path: Path | str) -> bool:
    return str(path).lower().endswith((".nii", ".nii.gz"))


def read_nifti(path: Path | str) -> Nifti:
    """Read a file of two to four axes, not counting later ones of length 1."""
    if not Path(path).exists():
        raise InputError(f"{path}: no such file")
    try:
        image = nibabel.load(path, mmap=False)
        if not isinstance(image, nibabel.Nifti1Pair):
            raise ImageFileError
        shape = (*image.shape, 1, 1)[:3]
        if not 0 < math.prod(image.shape) <= MAX_VOXELS or sum(size > 1 for size in image.shape[3:]) > 1:
            raise InputError(f"{path} is {image.shape}: at most four axes and {MAX_VOXELS:,} voxels can be read")
        values = np.asarray(image.dataobj).reshape(*shape, -1).T
        affine, oriented = _affine(image.header, shape, path)
    except (InputError, PermissionError):
        raise
    except ImageFileError:
        raise InputError(f"{path} is not a NIfTI file (.nii or .nii.gz)") from None
    except (OSError, EOFError, ValueError, OverflowError, zlib.error, HeaderDataError):
        raise InputError(f"{path} is cut off or damaged") from None
    if values.dtype.kind not in "uifc":
        raise InputError(f"{path} holds colours, not one number a voxel")
    return Nifti(values, affine, oriented, _frame_s(image.header))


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


def _affine(header: nibabel.Nifti1Header, shape: tuple[int, ...], path: Path | str) -> tuple[np.ndarray, bool]:
    """The affine, and whether the file gave one in the patient's coordinates."""
    mm = MM_PER_UNIT.get(int(header["xyzt_units"]) & SPACE_BITS, 1.0)
    to_lps = np.diag([mm, mm, mm, 1.0]) @ FLIP_RAS_LPS
    stored = [header.get_sform(coded=True), header.get_qform(coded=True)]
    # The identity is what a script writes when it has no affine to give.
    forms = [to_lps @ form for form, code in stored if code in PATIENT_FORMS and not np.array_equal(form, np.eye(4))]
    corners = list(itertools.product(*((0, size - 1) for size in shape)))
    affine = forms[0] if forms else to_lps @ header.get_best_affine()
    if not np.isfinite(affine).all():
        raise InputError(f"{path} has an affine that is not finite")
    if (
        len(forms) == 2
        and np.abs(apply_affine(forms[0], corners) - apply_affine(forms[1], corners)).max() > FORMS_AGREE_MM
    ):
        raise InputError(f"{path} has an sform and a qform that put it in different places: save it with the right one")
    if shape[2] == 1 and not affine[:3, 2].any():  # a 2D file need not give a thickness
        normal = np.cross(affine[:3, 0], affine[:3, 1])
        affine[:3, 2] = normal / (np.linalg.norm(normal) or 1)
    if np.linalg.matrix_rank(affine[:3, :3]) < 3:
        raise InputError(f"{path} has an affine that gives its voxels no size")
    return affine @ REVERSE_AXES, bool(forms)


def _frame_s(header: nibabel.Nifti1Header) -> float | None:
    step, unit = float(header["pixdim"][4]), int(header["xyzt_units"]) & TIME_BITS
    stated = unit in SECONDS_PER_UNIT
    if not 0 < step < np.inf or (step == 1 and not (stated and header["dim"][0] > 3)):  # 1 is the writers' default
        return None
    return step * (SECONDS_PER_UNIT[unit] if stated else 1.0 if step <= SLOWEST_FRAME_S else 1e-3)
