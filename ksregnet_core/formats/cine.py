"""An image cine from NIfTI or DICOM."""

from pathlib import Path

from ksregnet_core.formats.dicom import read_dicom_cine
from ksregnet_core.formats.grids import Cine
from ksregnet_core.formats.nifti import is_nifti, read_nifti_cine

__all__ = ["Cine", "read_cine"]


def read_cine(path: Path | str) -> Cine:
    """Read a NIfTI file, a folder of DICOM files, or one multi-frame DICOM file."""
    return read_nifti_cine(path) if is_nifti(path) else read_dicom_cine(path)
