"""Reading a DICOM RT Structure Set. Outlines are placed by their coordinates, whichever slices they name."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from pydicom import Dataset
from pydicom.dataelem import RawDataElement

from ksregnet_core.errors import InputError
from ksregnet_core.formats.contours.entries import Entry, check_numbers
from ksregnet_core.formats.dicom_file import text_of
from ksregnet_core.planning.outlines import area_vector, fill, plane_offsets, thickness, usual_gap
from ksregnet_core.planning.structures import Structure

EXCLUSIVE = "CLOSEDPLANAR_XOR"
CLOSED = ("CLOSED_PLANAR", EXCLUSIVE)
SMALLEST_MM2 = 1e-3
FURTHEST_MM = 1e4
PARALLEL = 0.9999  # cosine
ENOUGH_PLANES = 3  # for a structure to show the distance between slices by itself


@dataclass(frozen=True)
class _Roi:
    outlines: list[np.ndarray]  # (n, LPS), closed
    kinds: set[str]
    pitch_mm: float | None
    slab_mm: float | None  # the thickness that older files give each outline
    frame_of_reference: str | None


def rtstruct_entries(dataset: Dataset, file: Path) -> list[Entry]:
    if "RTROIObservationsSequence" not in dataset and _ends_early(dataset):
        raise InputError(f"{file} is cut off or damaged")
    check_numbers([int(item.ROINumber) for item in dataset.StructureSetROISequence], file)
    drawings: dict[int, list[Dataset]] = {}
    for item in dataset.ROIContourSequence:
        drawings.setdefault(int(item.ReferencedROINumber), []).append(item)
    frames = dataset.get("ReferencedFrameOfReferenceSequence") or []
    series = frozenset(
        str(series.get("SeriesInstanceUID"))
        for frame in frames
        for study in frame.get("RTReferencedStudySequence") or []
        for series in study.get("RTReferencedSeriesSequence") or []
    )
    usual_frame = (frames[0] if frames else dataset).get("FrameOfReferenceUID")
    rois: list[_Roi] = []
    entries = []
    for item in dataset.StructureSetROISequence:
        number, frame = int(item.ROINumber), item.get("ReferencedFrameOfReferenceUID") or usual_frame
        rois.append(roi := _roi(drawings.get(number, [Dataset()]), str(frame or "") or None, file))
        unusable = "" if roi.outlines else "is only points or lines" if roi.kinds else "is empty"
        entries.append(Entry(text_of(item, "ROIName"), number, partial(_drawn, roi, rois, series), unusable))
    return entries


def _ends_early(dataset: Dataset) -> bool:
    """Whether the outlines are shorter than they say: pydicom reads such a file without a word."""
    element = dataset.get_item("ROIContourSequence")
    return isinstance(element, RawDataElement) and len(element.value or b"") < element.length


def _roi(drawings: list[Dataset], frame_of_reference: str | None, file: Path) -> _Roi:
    outlines, kinds, slab_mm = [], set(), None
    for contour in (each for drawing in drawings for each in drawing.get("ContourSequence") or []):
        kind = str(contour.get("ContourGeometricType") or CLOSED[0]).strip()
        kinds.add(kind)
        points, slab_mm = _points(contour), thickness(contour.get("ContourSlabThickness"))
        if slab_mm and contour.get("ContourOffsetVector"):  # from the outline to the middle of its slab
            points = points + np.array(contour.ContourOffsetVector, float).reshape(3)
        if not (np.abs(points) < FURTHEST_MM).all():
            raise InputError(f"{file} has an outline whose coordinates are not those of a patient")
        if kind in CLOSED and len(points) > 2 and np.linalg.norm(area_vector(points)) > SMALLEST_MM2:
            outlines.append(points)
    source = (drawings[0].get("SourcePixelPlanesCharacteristicsSequence") or [Dataset()])[0]
    return _Roi(outlines, kinds, thickness(source.get("SpacingBetweenSlices")), slab_mm, frame_of_reference)


def _points(contour: Dataset) -> np.ndarray:
    """(n, LPS). The text is split here, as pydicom makes an object of each of what may be millions of numbers."""
    element = contour.get_item("ContourData")
    text = element.value.strip(b"\0 ") if element is not None and element.value else b""
    return np.array(text.split(b"\\") if text else [], float).reshape(-1, 3)


def _drawn(roi: _Roi, others: list[_Roi], series: frozenset[str], name: str) -> Structure:
    structure = fill(name, roi.outlines, roi.pitch_mm or _pitch(roi, others), EXCLUSIVE in roi.kinds)
    return replace(structure, frame_of_reference=roi.frame_of_reference, drawn_on=series)


def _pitch(roi: _Roi, others: list[_Roi]) -> float | None:
    """The distance between slices that the whole file shows, for a structure on too few planes to show it."""
    normal = _normal(roi)

    def planes(rois: list[_Roi]) -> np.ndarray:
        return plane_offsets([outline.mean(0) @ normal for each in rois for outline in each.outlines])[0]

    if len(planes([roi])) >= ENOUGH_PLANES:
        return None
    parallel = [other for other in others if other.outlines and abs(_normal(other) @ normal) > PARALLEL]
    return usual_gap(planes([max(parallel, key=lambda other: len(planes([other])))])) or roi.slab_mm


def _normal(roi: _Roi) -> np.ndarray:
    area = area_vector(max(roi.outlines, key=len))
    return area / np.linalg.norm(area)
