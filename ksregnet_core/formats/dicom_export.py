"""The prior as a DICOM MR series to draw on, and how contours drawn on it are known again.

Nothing that the scan says of the patient is written, and none of its UIDs.
"""

import hashlib
import uuid
from collections.abc import Mapping
from dataclasses import astuple, dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydicom import Dataset, FileMetaDataset
from pydicom.uid import ImplicitVRLittleEndian, MRImageStorage

from ksregnet_core.errors import InputError
from ksregnet_core.files import check_empty
from ksregnet_core.formats.grids import check_on_grid
from ksregnet_core.geometry import Geometry
from ksregnet_core.planning.structures import Structure, Volume

BRIGHTEST = 4095
NOT_KNOWN = (
    "PatientBirthDate",
    "PatientSex",
    "ReferringPhysicianName",
    "AccessionNumber",
    "PositionReferenceIndicator",
)
NOT_KNOWN_OF_MR = ("ScanOptions", "RepetitionTime", "EchoTime", "EchoTrainLength", "MRAcquisitionType", "Laterality")


def image_id(image: np.ndarray, geometry: Geometry) -> str:
    """32 hexadecimal digits, which change with any voxel and with the image's place."""
    digest = hashlib.sha256(np.ascontiguousarray(image, "<c8").tobytes())
    digest.update(np.array(astuple(geometry), "<f8").tobytes())
    return digest.hexdigest()[:32]


@dataclass(frozen=True)
class Series:
    """Who an exported image is. Its UIDs follow from `id`, so the same prior always has them and no other does."""

    id: str
    geometry: Geometry
    scan_frame_of_reference: str | None = None
    shared_frame_of_reference: str | None = None  # for a frame of a run: its prior's `frame_of_reference`
    description: str = "KS-RegNet prior"

    @classmethod
    def of(cls, image: np.ndarray, geometry: Geometry, scan_frame_of_reference: str | None = None) -> Self:
        return cls(image_id(image, geometry), geometry, scan_frame_of_reference)

    @property
    def uid(self) -> str:
        return _uid(self.id, "series")

    @property
    def study_uid(self) -> str:
        return _uid(self.id, "study")

    @property
    def frame_of_reference(self) -> str:
        """Shared by the priors of scans that share theirs."""
        return self.shared_frame_of_reference or _uid(self.scan_frame_of_reference or self.id, "frame of reference")

    def slice_uid(self, index: int) -> str:
        return _uid(self.id, f"slice {index}")

    def bears(self, structure: Structure) -> bool:
        """Whether the structure was drawn on this very image. Only RTSTRUCT and SEG files can tell."""
        return self.uid in structure.drawn_on

    def check_frames(self, structures: Mapping[str, Structure], planning: Volume | None = None) -> None:
        """Refuse structures, or a planning image, known to be in other coordinates than the scan or each other."""
        scan = {self.scan_frame_of_reference, self.frame_of_reference}
        planned = planning.frame_of_reference if planning else None
        advice = "so their coordinates cannot be compared: register them in the planning system, and export again"
        if self.scan_frame_of_reference and planned and planned not in scan:
            raise InputError(f"the planning image has another frame of reference than the scan, {advice}")
        for name, structure in structures.items():
            frame = structure.frame_of_reference
            if frame and self.scan_frame_of_reference and frame not in scan and not self.bears(structure):
                raise InputError(f"structure `{name}` has another frame of reference than the scan, {advice}")
            if frame and planned and frame != planned:
                raise InputError(f"structure `{name}` has another frame of reference than the planning image, {advice}")

    def plane(self, index: int) -> Dataset:
        """The tags that place one slice."""
        grid = self.geometry
        return item(
            ImagePositionPatient=_decimals(grid.to_lps([index * grid.spacing_mm[0], 0, 0])),
            ImageOrientationPatient=_decimals([*grid.read_dir, *grid.phase_dir]),
            PixelSpacing=_decimals(grid.spacing_mm[1:]),
            SpacingBetweenSlices=_decimals(grid.spacing_mm)[0],
            Rows=grid.shape[1],
            Columns=grid.shape[2],
        )


def write_dicom_series(folder: Path | str, image: np.ndarray, series: Series, patient_position: str = "HFS") -> None:
    """Write the magnitude of a (z, y, x) image, one file a slice, into a folder that is new or empty."""
    folder = Path(folder)
    check_on_grid(image.shape, series.geometry)
    check_empty(folder)
    magnitude = np.nan_to_num(np.abs(image), posinf=0).astype(float)
    stored = np.round(magnitude * BRIGHTEST / (magnitude.max() or 1)).astype(np.uint16)
    window = max(round(np.percentile(stored, 99.5)), 2)
    shared = new_dataset(series, MRImageStorage, series.uid)
    shared.update(
        item(
            Modality="MR",
            SeriesInstanceUID=series.uid,
            SeriesNumber=1,
            SeriesDescription=series.description,
            ImageType=["DERIVED", "PRIMARY", "OTHER"],
            PatientPosition=patient_position,
            ScanningSequence="RM",
            SequenceVariant="NONE",
            SliceThickness=_decimals(series.geometry.spacing_mm)[0],
            WindowCenter=window // 2,
            WindowWidth=window,
            **dict.fromkeys(NOT_KNOWN_OF_MR),
        )
    )
    folder.mkdir(parents=True, exist_ok=True)
    for index, pixels in enumerate(stored):
        shared.update(series.plane(index))
        shared.set_pixel_data(pixels, "MONOCHROME2", 16, generate_instance_uid=False)
        shared.SOPInstanceUID, shared.InstanceNumber = series.slice_uid(index), index + 1
        save(shared, folder / f"MR{index + 1:04d}.dcm")


def item(**values: Any) -> Dataset:
    dataset = Dataset()
    for keyword, value in values.items():
        setattr(dataset, keyword, value)
    return dataset


def new_dataset(series: Series, sop_class: str, instance: str) -> Dataset:
    """What the series and its structure sets share: a made-up patient, the study and the frame of reference."""
    date, time = datetime.now().strftime("%Y%m%d %H%M%S").split()
    dataset = item(
        SpecificCharacterSet="ISO_IR 192",
        SOPClassUID=sop_class,
        SOPInstanceUID=instance,
        InstanceCreationDate=date,
        InstanceCreationTime=time,
        PatientName="KSREGNET^PRIOR",
        PatientID=f"KSREGNET-{series.id[:7]}",
        StudyInstanceUID=series.study_uid,
        StudyID="1",
        StudyDate="",
        StudyTime="",
        FrameOfReferenceUID=series.frame_of_reference,
        Manufacturer="KS-RegNet",
        **dict.fromkeys(NOT_KNOWN),
    )
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = ImplicitVRLittleEndian  # all systems read it, and long outlines fit
    return dataset


def save(dataset: Dataset, path: Path, overwrite: bool = False) -> None:
    dataset.save_as(path, enforce_file_format=True, overwrite=overwrite)


def _uid(seed: str, role: str) -> str:
    return f"2.25.{uuid.uuid5(uuid.NAMESPACE_OID, f'ksregnet {role} {seed}').int}"


def _decimals(values: Any) -> list[float]:
    """Short enough for DICOM's 16 characters."""
    return np.round(np.asarray(values, float), 8).tolist()
