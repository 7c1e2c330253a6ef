"""One DICOM file: its data set, its pixels and each frame's tags. No error quotes what it says of the patient."""

import io
import warnings
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom import filereader
from pydicom.multival import MultiValue
from pydicom.uid import DeflatedExplicitVRLittleEndian

from ksregnet_core import limits
from ksregnet_core.errors import InputError
from ksregnet_core.formats.unpacking import check_voxels

META_GROUP = 2
PACKED_BLOCK_BYTES = 2**12  # deflate shrinks by a thousand at most


@contextmanager
def reading(file: Path, fault: str = "cut off or damaged") -> Iterator[None]:
    """Around all use of a file's values, which pydicom parses only when they are asked for."""
    with warnings.catch_warnings(), pydicom.config.disable_value_validation():
        warnings.simplefilter("ignore")  # pydicom's remarks on a vendor's values quote them
        try:
            yield
        except (InputError, PermissionError, MemoryError):
            raise
        except Exception:  # pydicom has no one error for a damaged file
            raise InputError(f"{file} is {fault}") from None


def read_dataset(file: Path, **options: Any) -> pydicom.Dataset:
    """From memory, where a length that lies cannot ask for more than there is. The file may lack its preamble."""
    limits.FILE_BYTES.check(file.stat().st_size, file)
    stream = io.BytesIO(file.read_bytes())
    filereader.read_preamble(stream, force=True)
    meta = filereader.read_dataset(stream, False, True, stop_when=lambda tag, *_: tag.group != META_GROUP)
    if meta.get("TransferSyntaxUID") == DeflatedExplicitVRLittleEndian:
        unpacker, size = zlib.decompressobj(-zlib.MAX_WBITS), 0
        while not unpacker.eof and (block := stream.read(PACKED_BLOCK_BYTES)):
            size += len(unpacker.decompress(block))
            limits.DEFLATED_BYTES.check(size, f"what {file} unpacks to")
    stream.seek(0)
    return pydicom.dcmread(stream, force=True, **options)


def text_of(dataset: pydicom.Dataset, keyword: str) -> str:
    """As it was typed: DICOM takes a backslash to part two values."""
    value = dataset.get(keyword) or ""
    return "\\".join(value) if isinstance(value, MultiValue) else str(value)


def frame_pixels(dataset: pydicom.Dataset, file: Path, limit: limits.Limit = limits.FILE_VOXELS) -> np.ndarray:
    """(frame, y, x), as stored."""
    if dataset.get("SamplesPerPixel", 1) != 1:
        raise InputError(f"{file} is a colour image")
    if "MOSAIC" in (dataset.get("ImageType") or ()):
        raise InputError(f"{file} is a mosaic of slices: convert the series to NIfTI")
    shape = int(dataset.get("NumberOfFrames") or 0) or 1, dataset.Rows, dataset.Columns
    check_voxels(shape, -(-dataset.BitsAllocated // 8), limit, file)
    try:
        return dataset.pixel_array.reshape(-1, dataset.Rows, dataset.Columns)
    except (RuntimeError, NotImplementedError):
        syntax = dataset.file_meta.TransferSyntaxUID.name
        raise InputError(f"{file} is stored as {syntax}, which cannot be decoded here: decompress it") from None


def frame_tags(dataset: pydicom.Dataset, index: int) -> Callable[[str], Any]:
    """Looks up one frame's tags by keyword: an enhanced file's per-frame and shared groups come before the file's."""
    shared = dataset.get("SharedFunctionalGroupsSequence") or []
    own = (dataset.get("PerFrameFunctionalGroupsSequence") or [])[index : index + 1]
    sequences = [element for group in (*shared, *own) for element in group if element.keyword and element.VR == "SQ"]
    sources = [dataset, *(item for sequence in sequences for item in sequence.value[:1])]
    return lambda keyword: next((source.get(keyword) for source in reversed(sources) if keyword in source), None)
