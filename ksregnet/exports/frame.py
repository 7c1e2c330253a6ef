"""One frame of a run, from its images.h5."""

import re
from bisect import bisect_left
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import ndimage

from gadgets.messages import Series
from ksregnet_core.errors import InputError
from ksregnet_core.files import filling
from ksregnet_core.formats import dicom_export
from ksregnet_core.formats.contours import write_contours
from ksregnet_core.formats.images import image_geometry
from ksregnet_core.formats.messages import Image
from ksregnet_core.formats.mrd_file import image_series, read_images
from ksregnet_core.formats.nifti import write_nifti
from ksregnet_core.formats.nrrd import write_field
from ksregnet_core.geometry import Geometry
from pipelines.sinks.run_folder import IMAGES

LONGEST_STEM = 60


def export_frame(run: Path, frame: int, folder: Path) -> bool:
    """Returns whether the frame was trusted."""
    path = run / IMAGES
    deformed = _find(path, Series.DEFORMED, frame)
    if deformed is None:
        raise InputError(f"{path} has no images of frame {frame}: it is past the end, or was skipped or dropped")
    (prior,) = read_images(path, Series.PRIOR)
    if "prior_id" not in prior.meta:
        raise InputError(f"{path} holds no fields, as an earlier release wrote it: track the scan again")
    geometry, image, masks = image_geometry(deformed), deformed.data[0], _masks(_find(path, Series.MASKS, frame))
    # A series of its own: contours that referred to the prior would pass for having been drawn on it.
    series = replace(
        dicom_export.Series.of(image, geometry),
        shared_frame_of_reference=prior.meta["frame_of_reference"],
        description=f"KS-RegNet frame {frame}",
    )
    with filling(folder) as partial:
        write_nifti(partial / "prior.nii.gz", abs(prior.data[0]), geometry)
        write_nifti(partial / "image.nii.gz", image, geometry)
        write_field(partial / "field.nrrd", _field(_find(path, Series.COARSE_FIELD, frame), geometry), geometry)
        dicom_export.write_dicom_series(partial / "dicom", image, series)
        if masks:
            write_contours(partial / "dicom" / "RTSTRUCT.dcm", masks, series)
            _write_masks(partial / "masks", masks, geometry)
    return deformed.meta["trusted"] == "1"


def _find(path: Path, series: Series, frame: int) -> Image | None:
    def image(index: int) -> Image:
        (found,) = read_images(path, series, slice(index, index + 1))
        return found

    count = image_series(path).get(series, 0)
    index = bisect_left(range(count), frame, key=lambda index: int(image(index).meta["frame"]))
    return found if index < count and int((found := image(index)).meta["frame"]) == frame else None


def _masks(image: Image | None) -> dict[str, np.ndarray]:
    return dict(zip(np.atleast_1d(image.meta["structures"]).tolist(), image.data > 0, strict=True)) if image else {}


def _write_masks(folder: Path, masks: dict[str, np.ndarray], geometry: Geometry) -> None:
    """A file each, since structures may overlap. Its number keeps apart names that are alike as file names."""
    folder.mkdir()
    for number, (name, mask) in enumerate(masks.items(), 1):
        stem = re.sub(r"[^\w-]", "_", name)[:LONGEST_STEM]
        write_nifti(folder / f"{number}_{stem}.nii.gz", mask, geometry)


def _field(coarse: Image | None, geometry: Geometry) -> np.ndarray:
    """(3, z, y, x) millimetres along the grid's own axes. A field of zero is not stored."""
    if coarse is None:
        return np.zeros((3, *geometry.shape))
    to_coarse = np.linalg.inv(image_geometry(coarse).affine) @ geometry.affine
    parts = np.tensordot(geometry.axes.T, coarse.data, 1)
    return np.stack([ndimage.affine_transform(x, to_coarse, 0, geometry.shape, order=1, mode="nearest") for x in parts])
