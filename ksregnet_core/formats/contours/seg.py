"""Reading a DICOM Segmentation: binary, fractional or a label map, with or without its empty frames."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from nibabel.affines import from_matvec
from pydicom import Dataset

from ksregnet_core.errors import InputError
from ksregnet_core.formats.contours.entries import Entry
from ksregnet_core.formats.dicom import SAME_PLACE_MM, frame_pixels, frame_tags
from ksregnet_core.planning.outlines import plane_offsets, stack, usual_gap
from ksregnet_core.planning.structures import Structure


def seg_entries(dataset: Dataset, file: Path) -> list[Entry]:
    pixels = frame_pixels(dataset, file)
    tags = [frame_tags(dataset, index) for index in range(len(pixels))]
    along_x, along_y = np.array(tags[0]("ImageOrientationPatient"), float).reshape(2, 3)
    axes = np.column_stack([np.cross(along_x, along_y), along_y, along_x])
    origins = np.array([tag("ImagePositionPatient") for tag in tags], float) @ np.linalg.inv(axes).T
    corners = origins[:, 1:]
    if not np.isfinite(origins).all() or np.ptp(corners, axis=0).max() > SAME_PLACE_MM:
        raise InputError(f"{file} has frames that do not lie one above the other: export it as RTSTRUCT or NIfTI")
    affine = from_matvec(axes * [1, *map(float, tags[0]("PixelSpacing"))], axes @ [0, *corners[0]])
    if np.linalg.matrix_rank(affine) < len(affine):
        raise InputError(f"{file} gives its pixels no size")
    stated, thickness = (abs(float(tags[0](key) or 0)) or None for key in ("SpacingBetweenSlices", "SliceThickness"))
    pitch = stated or usual_gap(plane_offsets(origins[:, 0])[0]) or thickness
    frame_of_reference = str(dataset.get("FrameOfReferenceUID") or "") or None
    series = frozenset(str(item.get("SeriesInstanceUID")) for item in dataset.get("ReferencedSeriesSequence") or [])

    label_map = dataset.SegmentationType == "LABELMAP"
    half = float(dataset.get("MaximumFractionalValue") or 1) / 2
    owners = [tag("ReferencedSegmentNumber") for tag in tags]

    def marked(frame: int, number: int) -> np.ndarray:
        return pixels[frame] == number if label_map else pixels[frame] >= half

    def drawn(frames: list[int], number: int, name: str) -> Structure:
        planes, places = plane_offsets(origins[frames, 0])
        masks = np.zeros((len(planes), *pixels.shape[1:]), bool)
        for frame, place in zip(frames, places, strict=True):
            masks[place] |= marked(frame, number)
        return replace(
            stack(name, masks, planes, pitch, affine), frame_of_reference=frame_of_reference, drawn_on=series
        )

    entries = []
    for segment in dataset.SegmentSequence:
        number, name = int(segment.SegmentNumber), str(segment.get("SegmentLabel") or "").strip()
        if number:  # 0 is a label map's background
            own = [frame for frame, owner in enumerate(owners) if label_map or owner == number]
            frames = [frame for frame in own if marked(frame, number).any()]
            entries.append(Entry(name, number, partial(drawn, frames, number), "" if frames else "is empty"))
    return entries
