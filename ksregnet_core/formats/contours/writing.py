"""Masks as an RT Structure Set on the exported prior, or as NIfTI."""

import colorsys
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from nibabel.affines import apply_affine
from pydicom import Dataset
from pydicom.uid import MRImageStorage, RTStructureSetStorage, generate_uid

from ksregnet_core.errors import InputError
from ksregnet_core.files import check_free
from ksregnet_core.formats.dicom_export import Series, item, new_dataset, save
from ksregnet_core.formats.grids import check_on_grid
from ksregnet_core.formats.nifti import is_nifti, write_nifti
from ksregnet_core.planning.outlines import trace

STUDY_CLASS = "1.2.840.10008.3.1.2.3.1"  # what planning systems expect a referenced study to be
LONGEST_NAME = 64


def write_contours(path: Path | str, masks: Mapping[str, np.ndarray], series: Series, overwrite: bool = False) -> None:
    """Write boolean (z, y, x) masks on `series.geometry`: to .dcm as RTSTRUCT, or to .nii or .nii.gz.

    NIfTI gets the labels 1, 2, ... in the order given, so there the masks must not overlap.
    """
    check_free(path, overwrite)
    if not masks:
        raise InputError(f"there are no structures to write to {path}")
    for mask in masks.values():
        check_on_grid(mask.shape, series.geometry)
    if is_nifti(path):
        write_nifti(path, _label_map(masks), series.geometry, overwrite=overwrite)
    elif Path(path).suffix.lower() == ".dcm":
        save(_structure_set(masks, series), Path(path), overwrite)
    else:
        raise InputError(f"{path}: contours are written to a name that ends in .dcm (RTSTRUCT), .nii or .nii.gz")


def colour(number: int) -> tuple[float, float, float]:
    """Red, green and blue from 0 to 1, for structure 1, 2, ..."""
    return colorsys.hsv_to_rgb((number - 1) * 0.382 % 1, 1, 1)


def _label_map(masks: Mapping[str, np.ndarray]) -> np.ndarray:
    labels = np.zeros(next(iter(masks.values())).shape, np.min_scalar_type(len(masks)))
    for number, (name, mask) in enumerate(masks.items(), 1):
        if labels[mask > 0].any():
            raise InputError(f"structure `{name}` overlaps another: write RTSTRUCT, or one NIfTI file for each")
        labels[mask > 0] = number
    return labels


def _structure_set(masks: Mapping[str, np.ndarray], series: Series) -> Dataset:
    dataset = new_dataset(series, RTStructureSetStorage, generate_uid(None))
    images = [_image(series, index) for index in range(series.geometry.shape[0])]
    study = item(
        ReferencedSOPClassUID=STUDY_CLASS,
        ReferencedSOPInstanceUID=series.study_uid,
        RTReferencedSeriesSequence=[item(SeriesInstanceUID=series.uid, ContourImageSequence=images)],
    )
    numbered = list(enumerate(masks, 1))
    dataset.update(
        item(
            Modality="RTSTRUCT",
            SeriesInstanceUID=generate_uid(None),
            SeriesNumber=2,
            InstanceNumber=1,
            OperatorsName="",
            StructureSetLabel="KS-RegNet",
            StructureSetDate=dataset.InstanceCreationDate,
            StructureSetTime=dataset.InstanceCreationTime,
            ApprovalStatus="UNAPPROVED",
            ReferencedFrameOfReferenceSequence=[
                item(FrameOfReferenceUID=series.frame_of_reference, RTReferencedStudySequence=[study])
            ],
            StructureSetROISequence=[_roi(number, name, series) for number, name in numbered],
            ROIContourSequence=[_drawing(number, masks[name] > 0, series) for number, name in numbered],
            RTROIObservationsSequence=[
                item(ObservationNumber=number, ReferencedROINumber=number, RTROIInterpretedType="", ROIInterpreter="")
                for number, _ in numbered
            ],
        )
    )
    return dataset


def _image(series: Series, index: int) -> Dataset:
    return item(ReferencedSOPClassUID=MRImageStorage, ReferencedSOPInstanceUID=series.slice_uid(index))


def _roi(number: int, name: str, series: Series) -> Dataset:
    if len(name) > LONGEST_NAME or "\\" in name or not name.isprintable():
        raise InputError(f"RTSTRUCT cannot hold the name {name!r}: at most {LONGEST_NAME} characters, and no backslash")
    return item(
        ROINumber=number,
        ReferencedFrameOfReferenceUID=series.frame_of_reference,
        ROIName=name,
        ROIGenerationAlgorithm="AUTOMATIC",
    )


def _drawing(number: int, mask: np.ndarray, series: Series) -> Dataset:
    """A hole is an outline of its own, inside another."""
    geometry = series.geometry
    contours = [
        item(
            ContourImageSequence=[_image(series, index)],
            ContourGeometricType="CLOSED_PLANAR",
            NumberOfContourPoints=len(outline),
            ContourData=apply_affine(geometry.affine, np.insert(outline, 0, index, 1)).round(4).ravel().tolist(),
        )
        for index, plane in enumerate(mask)
        for outline in trace(plane)
    ]
    source = series.plane(0)
    source.NumberOfFrames = len(mask)
    drawing = item(
        ReferencedROINumber=number,
        ROIDisplayColor=[round(255 * part) for part in colour(number)],
        SourcePixelPlanesCharacteristicsSequence=[source],
    )
    if contours:
        drawing.ContourSequence = contours
    return drawing
