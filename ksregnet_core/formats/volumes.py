"""A planning image from NIfTI, NRRD or DICOM."""

from pathlib import Path

import numpy as np

from ksregnet_core.errors import InputError
from ksregnet_core.formats.dicom import read_dicom_volume
from ksregnet_core.formats.nifti import Nifti, is_nifti, read_nifti
from ksregnet_core.formats.nrrd import is_nrrd, read_nrrd
from ksregnet_core.planning.structures import Volume


def read_volume(path: Path | str) -> Volume:
    """Read one still image, CT or MR: a NIfTI or NRRD file, a folder with a DICOM series, or one DICOM file."""
    if not is_nifti(path) and not is_nrrd(path):
        return read_dicom_volume(path)
    file = read_nifti(path) if is_nifti(path) else read_nrrd(path)
    if isinstance(file, Nifti) and not file.oriented:
        raise InputError(f"{path} has no orientation in the patient (sform or qform)")
    if len(file.values) > 1:
        raise InputError(f"{path} holds {len(file.values)} volumes: give the one that was contoured")
    values = np.abs(file.values[0]) if file.values.dtype.kind == "c" else file.values[0]
    return Volume(np.nan_to_num(values, posinf=0, neginf=0), file.affine)
