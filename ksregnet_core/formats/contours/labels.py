"""Masks and label maps in NIfTI and NRRD, and 3D Slicer's named segments."""

import re
from functools import partial
from pathlib import Path

import numpy as np
from nibabel.affines import voxel_sizes
from scipy import ndimage

from ksregnet_core import limits
from ksregnet_core.errors import InputError
from ksregnet_core.formats.contours.entries import Entry, check_numbers
from ksregnet_core.formats.grids import check_affine
from ksregnet_core.formats.nifti import read_nifti
from ksregnet_core.formats.nrrd import Nrrd, read_nrrd
from ksregnet_core.planning.structures import Structure

MAX_LABELS = 128  # more values than this make an image, not a label map
LABEL_TOLERANCE = 0.02  # labels stored as scaled integers come back inexact
BACKGROUND, SURE = 0.1, 0.75  # grey lies so far above the lowest value, and below this share of the highest
EDGE_MM = 10  # how far a soft edge may reach, and at least a voxel
MOST_GREY, STRAY_GREY = 0.25, 0.02  # away from any edge: as shares of what is marked, and of the whole grid
SUFFIX = re.compile(r"(\.nii(\.gz)?|(\.seg)?\.nrrd)$", re.IGNORECASE)


def nifti_entries(path: Path) -> list[Entry]:
    nifti = read_nifti(path, limits.CONTOUR_VOXELS)
    if not nifti.oriented:
        raise InputError(f"{path} has no orientation in the patient (sform or qform): save it with its image's affine")
    return _numbered(nifti.values, nifti.affine, path)


def nrrd_entries(path: Path) -> list[Entry]:
    nrrd = read_nrrd(path, limits.CONTOUR_VOXELS)
    segments = sorted(int(found[1]) for key in nrrd.fields if (found := re.fullmatch(r"Segment(\d{1,6})_Name", key)))
    check_numbers(segments, path)
    return [_segment(nrrd, number, path) for number in segments] or _numbered(nrrd.values, nrrd.affine, path)


def _segment(nrrd: Nrrd, number: int, path: Path) -> Entry:
    """Segments that overlap lie in different layers. Before Slicer 4.11, each had a layer and no label value."""
    name, layer, label = (nrrd.fields.get(f"Segment{number}_{key}") for key in ("Name", "Layer", "LabelValue"))
    try:
        values = nrrd.values[int(layer or (0 if label else number))]
        value = int(label) if label else max(int(values.max()), 1)
        with np.errstate(over="ignore"):
            empty = "" if value in values else "is empty"
    except (ValueError, IndexError, OverflowError):
        raise InputError(f"{path} gives segment {number} a layer or label that it does not have") from None
    return Entry(str(name), number, partial(_drawn, values, value, nrrd.affine), empty)


def _numbered(values: np.ndarray, affine: np.ndarray, path: Path) -> list[Entry]:
    if len(values) > 1:
        raise InputError(f"{path} holds {len(values)} volumes: contours are one mask or one label map")
    return numbered_entries(values[0], affine, SUFFIX.sub("", path.name), path)


def numbered_entries(values: np.ndarray, affine: np.ndarray, stem: str, source: Path | str) -> list[Entry]:
    """Of a (z, y, x) mask, named `stem`, or of a label map. `source` is named in errors."""
    limits.CONTOUR_VOXELS.check(values.size, source)
    check_affine(affine, source)
    labels, numbers = _labels(values, affine, source)
    return [
        Entry(stem if len(numbers) == 1 else f"{stem}_{number}", number, partial(_drawn, labels, index, affine))
        for index, number in enumerate(numbers, 1)
    ]


def _drawn(labels: np.ndarray, label: int, affine: np.ndarray, _name: str) -> Structure:
    return Structure(labels == label, affine).cropped()


def _is_grey_scale(values: np.ndarray, affine: np.ndarray) -> bool:
    """A soft mask is grey at its edges, between background and inside. An image is grey all over the anatomy."""
    marked = values >= max(values.min(), 0) + BACKGROUND
    grey = marked & (values < SURE * min(values.max(), 1))
    least = max(MOST_GREY * marked.sum(), STRAY_GREY * values.size)
    if grey.sum() <= least:
        return False
    box = 2 * np.ceil(EDGE_MM / voxel_sizes(affine)).clip(1, values.shape).astype(int) + 1
    edge = ndimage.maximum_filter(~marked, box) & ndimage.maximum_filter(values >= 0.5, box)
    return bool((grey & ~edge).sum() > least)


def _labels(values: np.ndarray, affine: np.ndarray, path: Path | str) -> tuple[np.ndarray, list[int]]:
    """The structures numbered 1, 2, ... on a background of 0, and the label that each has in the file."""
    not_contours = InputError(f"{path} looks like an image, not a mask or a label map of at most {MAX_LABELS} labels")
    if values.dtype.kind == "c":
        raise not_contours
    if values.dtype.kind == "f":
        values = np.where(np.isnan(values), 0, values)
        if values.min() > -0.5 and values.max() < 1.5:  # probabilities, or a mask that was interpolated
            if _is_grey_scale(values, affine):
                raise not_contours
            values = (values >= 0.5).view(np.uint8)
        elif np.abs(values).max() < 2**32 and np.abs(values - values.round()).max() <= LABEL_TOLERANCE:
            values = values.round()
        else:
            raise not_contours
    numbers = np.empty(0, values.dtype)
    for plane in values:  # one at a time, as sorting and indexing take many times the memory of a mask
        numbers = np.union1d(numbers, plane[plane != 0])[: MAX_LABELS + 1]
    if not len(numbers):
        raise InputError(f"{path} is empty: no voxel of it is marked")
    if len(numbers) > MAX_LABELS or numbers[0] < 0:
        raise not_contours
    labels = np.zeros(values.shape, np.uint8)
    for plane, labelled in zip(values, labels, strict=True):
        labelled[plane != 0] = np.searchsorted(numbers, plane[plane != 0]) + 1
    return labels, [int(number) for number in numbers]
