"""A structure, and an image that it may have been drawn on, each on a grid of its own."""

from dataclasses import dataclass, replace

import numpy as np
from nibabel.affines import from_matvec
from numpy.typing import ArrayLike

from ksregnet_core.errors import InputError

SPHERE_SAMPLES = 32  # along its radius


@dataclass(frozen=True, eq=False)
class Structure:
    """A boolean (z, y, x) `mask` on a grid of its own, whose `affine` takes an index to LPS."""

    mask: np.ndarray
    affine: np.ndarray
    frame_of_reference: str | None = None  # a DICOM UID
    drawn_on: frozenset[str] = frozenset()  # the UIDs of the DICOM series that its file refers to
    flat: bool = False  # one plane of unknown thickness: it is taken to be as thick as the scan's voxels

    def cropped(self, planes: bool = True) -> "Structure":
        """The same in the smallest box, which without `planes` keeps all of z. The mask must not be empty."""
        spans = [np.flatnonzero(self.mask.any(others)) for others in ((1, 2), (0, 2), (0, 1))]
        spans[0] = spans[0] if planes else np.arange(len(self.mask))
        mask = self.mask[tuple(slice(span[0], span[-1] + 1) for span in spans)].copy()
        return replace(self, mask=mask, affine=self.affine @ from_matvec(np.eye(3), [span[0] for span in spans]))

    def moved(self, transform: np.ndarray) -> "Structure":
        """`transform` is (4, 4), from LPS to LPS."""
        return replace(self, affine=transform @ self.affine)


@dataclass(frozen=True, eq=False)
class Volume:
    """Real (z, y, x) `values`, whose `affine` takes an index to LPS. The grid may be sheared, as by a tilted gantry."""

    values: np.ndarray
    affine: np.ndarray
    frame_of_reference: str | None = None
    series: str | None = None  # a DICOM UID


def sphere(centre_lps: ArrayLike, radius_mm: float) -> Structure:
    centre = np.asarray(centre_lps, float)
    if centre.shape != (3,) or not np.isfinite(centre).all() or not 0 < radius_mm < np.inf:
        raise InputError("a sphere needs a centre of three numbers (LPS) and a radius above 0, all in millimetres")
    z, y, x = np.indices((2 * SPHERE_SAMPLES + 1,) * 3, sparse=True)
    mask = sum((axis - SPHERE_SAMPLES) ** 2 for axis in (z, y, x)) <= SPHERE_SAMPLES**2
    return Structure(np.asarray(mask), from_matvec(np.eye(3) * radius_mm / SPHERE_SAMPLES, centre - radius_mm))
