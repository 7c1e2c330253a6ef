"""What a scan can leave beside its k-space: an image to draw on, the tumour's mask, and its true path."""

from pathlib import Path

import numpy as np

from ksregnet_core.formats.nifti import write_nifti
from simulators.phantom import PhantomScan
from simulators.scan import Scan

TRUTH_FORMAT = "ksregnet-truth-1"


def write_image(scan: Scan, path: Path, overwrite: bool = False) -> None:
    """What the prior will show, as NIfTI: a cine's first phase, or the phantom at end-exhale."""
    write_nifti(path, abs(scan.image()), scan.geometry, overwrite=overwrite)


def write_mask(scan: PhantomScan, path: Path, overwrite: bool = False) -> None:
    """The tumour at end-exhale, as NIfTI."""
    write_nifti(path, scan.mask(), scan.geometry, overwrite=overwrite)


def write_truth(scan: PhantomScan, path: Path, overwrite: bool = False) -> None:
    """The tumour's centre in LPS at the middle of each frame, as CSV."""
    times_s = scan.sampler.frame_times_s
    rows = np.column_stack([np.arange(len(times_s)), times_s, scan.truth(times_s)])
    with path.open("w" if overwrite else "x", encoding="ascii") as file:
        file.write("frame,time_s,x_mm,y_mm,z_mm,format\n")
        np.savetxt(file, rows, f"%d,%.5f,%.4f,%.4f,%.4f,{TRUTH_FORMAT}")
