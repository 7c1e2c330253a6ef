"""An image cine or a still volume from DICOM: single-frame files in a folder, or enhanced multi-frame files.

Errors name files and series numbers, and never quote what a file says of the patient.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pydicom.misc import is_dicom
from pydicom.valuerep import TM

from ksregnet_core.errors import InputError
from ksregnet_core.formats.dicom_file import frame_pixels, frame_tags, read_dataset, reading
from ksregnet_core.formats.grids import Cine, affine_geometry
from ksregnet_core.planning.structures import Volume

SAME_PLACE_MM = 0.1
SAME_STEP_MM = 1e-3  # between the pixel steps of images on one grid
EVEN_SPACING = 0.05  # of the distance between slices
MISSED_FRAME = 1.75  # times the usual interval
NOT_MAGNITUDE = {"P", "PHASE", "R", "REAL", "I", "IMAGINARY"}
NOT_ANATOMY = ("SEG", "RTDOSE")


@dataclass(frozen=True, eq=False)
class _Frame:
    pixels: np.ndarray  # (y, x)
    origin: np.ndarray  # LPS of the first pixel
    steps: np.ndarray  # ([y, x], LPS), from one pixel to the next
    thickness_mm: float
    series: tuple[str, str]  # number, UID
    frame_of_reference: str | None
    magnitude: bool
    localiser: bool
    clocks_s: tuple[float | None, ...]  # each way in which the file times the frame, the best first
    order: tuple[int, ...]  # for frames that no clock tells apart


def read_dicom_cine(path: Path | str) -> Cine:
    """Sort the images by position and time. Other files, copies, phase images and still series are passed over."""
    path = Path(path)
    slices = _slices(_cine_frames(_read_frames(path)), path)
    timed = [_in_time_order(frames, path) for frames in slices]
    images = np.array([[frame.pixels for frame in frames] for frames, _ in timed], np.float32).swapaxes(0, 1)
    intervals = [interval for _, interval in timed if interval]
    geometry = affine_geometry(_affine([frames[0] for frames in slices], path), images.shape[1:], path)
    return Cine(np.ascontiguousarray(images), geometry, float(np.median(intervals)) if intervals else None)


def read_dicom_volume(path: Path | str) -> Volume:
    """One still series, CT or MR. Structure sets, doses, localisers and phase images beside it are passed over."""
    path = Path(path)
    frames = _read_frames(path)
    frames = [frame for frame in frames if frame.magnitude and not frame.localiser] or frames
    if len({frame.series for frame in frames}) > 1:
        numbers = ", ".join(number for number, _ in sorted({frame.series for frame in frames}))
        raise InputError(f"{path} holds more than one series ({numbers}): give a folder with one")
    slices = _slices(frames, path)
    if len(slices[0]) > 1:
        raise InputError(f"{path} holds {len(slices[0])} images of each slice: give the one phase that was contoured")
    frames = [frame for (frame,) in slices]
    values = np.stack([frame.pixels for frame in frames])
    return Volume(values, _affine(frames, path), frames[0].frame_of_reference, frames[0].series[1])


def _read_frames(path: Path) -> list[_Frame]:
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    files = sorted(file for file in path.rglob("*") if file.is_file()) if path.is_dir() else [path]
    instances = dict(_read_file(file) for file in files if is_dicom(file))
    frames = [frame for instance in instances.values() for frame in instance]
    if not frames:
        raise InputError(f"{path} holds no DICOM image with a position in the patient")
    return frames


def _read_file(file: Path) -> tuple[str, list[_Frame]]:
    """The instance's UID and its frames: none if it is not an image in the patient's coordinates."""
    with reading(file, "cut off, damaged, or lacks its orientation or pixel spacing"):
        dataset = read_dataset(file)
        frames = []
        is_image = "Rows" in dataset and dataset.get("Modality") not in NOT_ANATOMY
        if is_image and frame_tags(dataset, 0)("ImagePositionPatient"):
            pixels = frame_pixels(dataset, file)
            frames = [_frame(frame_tags(dataset, n), image, n) for n, image in enumerate(pixels)]
        return str(dataset.get("SOPInstanceUID") or file), frames


def _frame(tag: Callable[[str], Any], pixels: np.ndarray, index: int) -> _Frame:
    def number(keyword: str, default: Any = None, scale: float = 1.0) -> Any:
        return default if tag(keyword) in (None, "") else float(tag(keyword)) * scale

    along_x, along_y = np.array(tag("ImageOrientationPatient"), float).reshape(2, 3)
    y_mm, x_mm = map(float, tag("PixelSpacing"))
    acquired = tag("AcquisitionTime") or str(tag("FrameAcquisitionDateTime") or "")[8:21]
    kinds = {*(tag("ImageType") or ())[2:], tag("ComplexImageComponent")}
    return _Frame(
        pixels=pixels.astype(np.float32) * number("RescaleSlope", 1.0) + number("RescaleIntercept", 0.0),
        origin=np.array(tag("ImagePositionPatient"), float).reshape(3),
        steps=np.array([along_y * y_mm, along_x * x_mm]),
        thickness_mm=number("SliceThickness") or 1.0,
        series=(str(tag("SeriesNumber") or "?"), str(tag("SeriesInstanceUID"))),
        frame_of_reference=str(tag("FrameOfReferenceUID") or "") or None,
        magnitude=not kinds & NOT_MAGNITUDE,
        localiser="LOCALIZER" in kinds,
        clocks_s=(
            number("TriggerTime", scale=1e-3),
            number("NominalCardiacTriggerDelayTime", scale=1e-3),
            number("FrameTime", scale=1e-3 * index),
            _seconds(acquired),
        ),
        order=(
            number("TemporalPositionIndex", 0),
            number("TemporalPositionIdentifier", 0),
            number("InstanceNumber", 0),
            index,
        ),
    )


def _seconds(text: str) -> float | None:
    """Since midnight, from HHMMSS.FFFFFF, if that is what it is."""
    try:
        time = TM(str(text).replace(":", ""))
    except ValueError:
        return None
    return 3600 * time.hour + 60 * time.minute + time.second + 1e-6 * time.microsecond if time else None


def _cine_frames(frames: list[_Frame]) -> list[_Frame]:
    """The magnitude frames of the series that image a plane more than once; failing that, of all."""
    frames = [frame for frame in frames if frame.magnitude] or frames
    places = defaultdict(list)
    for frame in frames:
        places[frame.series].append((*frame.origin.round(1), *frame.steps.round(2).ravel()))
    moving = {series for series, found in places.items() if len(set(found)) < len(found)}
    return [frame for frame in frames if frame.series in moving] or frames


def _normal(frame: _Frame) -> np.ndarray:
    normal = np.cross(frame.steps[1], frame.steps[0])
    return normal / (np.linalg.norm(normal) or 1)


def _slices(frames: list[_Frame], path: Path) -> list[list[_Frame]]:
    """The frames of each slice, in order along the normal. Each slice may be a series of its own."""
    first, normal = frames[0], _normal(frames[0])
    slices: list[list[_Frame]] = []
    for frame in sorted(frames, key=lambda frame: float(frame.origin @ normal)):
        if not slices or np.linalg.norm(frame.origin - slices[-1][0].origin) > SAME_PLACE_MM:
            slices.append([])
        slices[-1].append(frame)
    one_grid = all(
        frame.pixels.shape == first.pixels.shape and np.allclose(frame.steps, first.steps, atol=SAME_STEP_MM)
        for frame in frames
    )
    if not one_grid or any(len({frame.series for frame in frames}) > 1 for frames in slices):
        numbers = ", ".join(number for number, _ in sorted({frame.series for frame in frames}))
        raise InputError(f"{path} holds more than one cine or plane (series {numbers}): give a folder with one")
    counts = sorted({len(frames) for frames in slices})
    if len(counts) > 1:
        raise InputError(f"{path} has slices with {counts[0]} and with {counts[-1]} frames: are files missing?")
    return slices


def _in_time_order(frames: list[_Frame], path: Path) -> tuple[list[_Frame], float | None]:
    """One slice's frames in order, and the time between them if a clock tells them all apart."""
    for times in zip(*(frame.clocks_s for frame in frames), strict=True):
        if None not in times and len(set(times)) == len(frames) > 1:
            gaps = np.diff(np.sort(times))
            if gaps.max() > MISSED_FRAME * np.quantile(gaps, 0.5, method="lower"):
                raise InputError(f"{path} has unevenly timed frames: are files missing?")
            return [frames[index] for index in np.argsort(times)], float(gaps.mean())
    if len({frame.order for frame in frames}) < len(frames):
        raise InputError(f"{path} has nothing that puts its frames in order: no times and no instance numbers")
    return sorted(frames, key=lambda frame: frame.order), None


def _affine(slices: list[_Frame], path: Path) -> np.ndarray:
    """From a (z, y, x) index to LPS, given one frame of each slice."""
    first = slices[0]
    gaps = np.diff([frame.origin for frame in slices], axis=0)
    step = gaps.mean(0) if len(gaps) else _normal(first) * first.thickness_mm
    if not np.allclose(gaps, step, rtol=0, atol=EVEN_SPACING * np.linalg.norm(step)):
        raise InputError(f"{path} has unevenly spaced slices: is one missing?")
    return np.vstack([np.column_stack([step, *first.steps, first.origin]), [0, 0, 0, 1]])
