"""Structures from and to DICOM RTSTRUCT and SEG, NIfTI and NRRD.

`read_contours` fails early on a bad file. `place_contours` follows once the scan's geometry is known.
"""

from ksregnet_core.formats.contours.reading import read_contours
from ksregnet_core.formats.contours.writing import write_contours
from ksregnet_core.planning.placement import place_contours
from ksregnet_core.planning.structures import Structure, sphere

__all__ = ["Structure", "place_contours", "read_contours", "sphere", "write_contours"]
