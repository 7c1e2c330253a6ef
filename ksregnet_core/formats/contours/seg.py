"""Reading a DICOM Segmentation: binary, fractional or a label map, with or without its empty frames."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from nibabel.affines import from_matvec
from pydicom import Dataset

from ksregnet_core import limits
from ksregnet_core.errors import InputError
from ksregnet_core.formats.contours.entries import Entry, check_numbers
from ksregnet_core.formats.dicom import SAME_PLACE_MM, SAME_STEP_MM
from ksregnet_core.formats.dicom_file import frame_pixels, frame_tags, text_of
from ksregnet_core.formats.grids import FURTHEST_MM, check_affine
from ksregnet_core.planning.outlines import plane_offsets, stack, thickness, usual_gap
from ksregnet_core.planning.structures import Structure

KINDS = ("BINARY", "FRACTIONAL", "LABELMAP")


def seg_entries(dataset: Dataset, file: Path) -> list[Entry]:
    if dataset.SegmentationType not in KINDS:
        raise InputError(f"{file} is no binary, fractional or label map segmentation")
    check_numbers([int(segment.SegmentNumber) for segment in dataset.SegmentSequence], file)
    pixels = frame_pixels(dataset, file, limits.CONTOUR_VOXELS)
    if len(pixels) > max(len(dataset.get("PerFrameFunctionalGroupsSequence") or []), 1):
        raise InputError(f"{file} does not say where each of its frames lies: export it as RTSTRUCT or NIfTI")
    tags = [frame_tags(dataset, index) for index in range(len(pixels))]
    offsets, affine = _placement(tags, file)
    stated, thick = (thickness(tags[0](key)) for key in ("SpacingBetweenSlices", "SliceThickness"))
    pitch = stated or usual_gap(plane_offsets(offsets)[0]) or thick
    frame_of_reference = str(dataset.get("FrameOfReferenceUID") or "") or None
    series = frozenset(str(item.get("SeriesInstanceUID")) for item in dataset.get("ReferencedSeriesSequence") or [])

    label_map = dataset.SegmentationType == "LABELMAP"
    half = float(dataset.get("MaximumFractionalValue") or 1) / 2
    owners = [tag("ReferencedSegmentNumber") for tag in tags]

    def marked(frame: int, number: int) -> np.ndarray:
        return pixels[frame] == number if label_map else pixels[frame] >= half

    def drawn(frames: list[int], number: int, name: str) -> Structure:
        planes, places = plane_offsets(offsets[frames])
        masks = np.zeros((len(planes), *pixels.shape[1:]), bool)
        for frame, place in zip(frames, places, strict=True):
            masks[place] |= marked(frame, number)
        return replace(
            stack(name, masks, planes, pitch, affine), frame_of_reference=frame_of_reference, drawn_on=series
        )

    present = [set(np.unique(frame).tolist()) for frame in pixels] if label_map else []

    def holds(frame: int, number: int) -> bool:
        return number in present[frame] if label_map else bool(owners[frame] == number and marked(frame, number).any())

    background = {0, dataset.get("PixelPaddingValue") if label_map else 0}
    entries = []
    for segment in dataset.SegmentSequence:
        if (number := int(segment.SegmentNumber)) not in background:
            frames = [frame for frame in range(len(pixels)) if holds(frame, number)]
            name = text_of(segment, "SegmentLabel")
            entries.append(Entry(name, number, partial(drawn, frames, number), "" if frames else "is empty"))
    return entries


def _placement(tags: list[Callable[[str], Any]], file: Path) -> tuple[np.ndarray, np.ndarray]:
    """Each frame's millimetres along the normal, and the affine from (those, y, x) to LPS."""
    grids = np.array([[*tag("ImageOrientationPatient"), *tag("PixelSpacing")] for tag in tags], float)
    along_x, along_y = grids[0, :-2].reshape(2, 3)
    axes = np.column_stack([np.cross(along_x, along_y), along_y, along_x])
    origins = np.array([tag("ImagePositionPatient") for tag in tags], float) @ np.linalg.inv(axes).T
    corners = origins[:, 1:]
    one_grid = np.allclose(grids, grids[0], atol=SAME_STEP_MM) and np.allclose(axes.T @ axes, np.eye(3), atol=0.01)
    if not (one_grid and (np.abs(origins) < FURTHEST_MM).all() and np.ptp(corners, axis=0).max() <= SAME_PLACE_MM):
        raise InputError(f"{file} has frames that do not lie one above the other: export it as RTSTRUCT or NIfTI")
    affine = from_matvec(axes * [1, *grids[0, -2:]], axes @ [0, *corners[0]])
    check_affine(affine, file)
    return origins[:, 0], affine
