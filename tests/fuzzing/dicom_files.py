"""RTSTRUCT and SEG files, encoded here so that they can hold what no library would write.

A data set is a dict by keyword, a sequence a list of dicts, and any other value bytes or a list of its parts.
"""

import struct
import zlib

import numpy as np
from pydicom import uid
from pydicom.datadict import dictionary_VR, tag_for_keyword

from tests.fuzzing.mutations import damaged, integer, real, rearranged, times, word

SYNTAXES = [uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian]
UNDEFINED = 0xFFFFFFFF


def outlined(structures):
    """An RTSTRUCT of structures that are each a list of (n, LPS) outlines."""

    def contour(points):
        return {"ContourGeometricType": ["CLOSED_PLANAR"], "ContourData": np.ravel(points).tolist()}

    numbered = list(enumerate(structures, 1))
    return {
        "SpecificCharacterSet": ["ISO_IR 192"],
        "Modality": ["RTSTRUCT"],
        "ReferencedFrameOfReferenceSequence": [{"FrameOfReferenceUID": ["1.2.3"]}],
        "StructureSetROISequence": [{"ROINumber": [n], "ROIName": [f"part {n}"]} for n, _ in numbered],
        "ROIContourSequence": [
            {"ReferencedROINumber": [n], "ContourSequence": [*map(contour, outlines)]} for n, outlines in numbered
        ],
    }


def segmented(kind, bits, run_lengths=False):
    """A SEG of two segments, each of 4 × 5 pixels of 2 mm on three planes 3 mm apart. A label map has the first."""
    places = [(number, z) for number in ((1,) if kind == "LABELMAP" else (1, 2)) for z in (-3, 0, 3)]
    frames = np.pad(np.ones((len(places), 4, 5), np.uint8), [(0, 0), (2, 2), (2, 1)])
    pixels = (np.packbits(frames, bitorder="little") if bits == 1 else frames).tobytes()
    if run_lengths:
        runs = [struct.pack("<16I", 1, 64, *[0] * 14) + b"\x3f" + frame.tobytes() + b"\0" for frame in frames]
        pixels = b"".join(_item(part, False) for part in [b"", *runs])
    return {
        "Modality": ["SEG"],
        "SegmentationType": [kind],
        "SamplesPerPixel": [1],
        "PhotometricInterpretation": ["MONOCHROME2"],
        "NumberOfFrames": [len(frames)],
        **{"Rows": [8], "Columns": [8], "BitsAllocated": [bits], "BitsStored": [bits], "PixelRepresentation": [0]},
        "MaximumFractionalValue": [1],
        "SegmentSequence": [{"SegmentNumber": [n], "SegmentLabel": [f"part {n}"]} for n in (1, 2)],
        "SharedFunctionalGroupsSequence": [
            {
                "PlaneOrientationSequence": [{"ImageOrientationPatient": [1, 0, 0, 0, 1, 0]}],
                "PixelMeasuresSequence": [{"PixelSpacing": [2, 2], "SliceThickness": [3], "SpacingBetweenSlices": [3]}],
            }
        ],
        "PerFrameFunctionalGroupsSequence": [
            {
                "PlanePositionSequence": [{"ImagePositionPatient": [-7, -7, z]}],
                "SegmentIdentificationSequence": [{"ReferencedSegmentNumber": [number]}],
            }
            for number, z in places
        ],
        "PixelData": pixels,
    }


def rtstruct(rng):
    pitch, count = rng.choice([3, 3, 0.2, 40]), rng.choice([1, 3, 5])
    levels = pitch * (np.arange(count) - count // 2)
    dataset = outlined([[_polygon(rng, radius, z) for z in levels for radius in radii] for radii in ([9, 4], [5])])
    dataset["SpecificCharacterSet"] = [rng.choice(["ISO_IR 192", "ISO_IR 100", "ISO 2022 IR 87"])]
    drawing = dataset["ROIContourSequence"][0]
    if rng.random() < 0.3:
        drawing["SourcePixelPlanesCharacteristicsSequence"] = [{"SpacingBetweenSlices": [3]}]
    if rng.random() < 0.3:
        drawing["ContourSequence"][0] |= rng.choice(
            [
                {"ContourGeometricType": [rng.choice(["CLOSEDPLANAR_XOR", "POINT"])]},
                {"ContourSlabThickness": [3], "ContourOffsetVector": [0, 0, 1]},
            ]
        )
    return _spoiled_file(rng, dataset, rng.choice(SYNTAXES))


def _polygon(rng, radius, z):
    angles = np.linspace(0, 2 * np.pi, rng.choice([3, 4, 9]), endpoint=False)
    return np.column_stack([radius * np.cos(angles), radius * np.sin(angles), z + 0 * angles]).round(2)


def seg(rng):
    kind, syntax = rng.choice(["BINARY", "FRACTIONAL", "LABELMAP"]), rng.choice([*SYNTAXES, uid.RLELossless])
    packed = syntax == uid.RLELossless
    return _spoiled_file(rng, segmented(kind, 1 if kind == "BINARY" and not packed else 8, packed), syntax)


def _slots(dataset):
    for keyword, value in dataset.items():
        yield dataset, keyword
        for item in value if keyword.endswith("Sequence") else ():
            yield from _slots(item)


def _spoiled(rng, dataset):
    for _ in times(rng):
        owner, keyword = rng.choice(list(_slots(dataset)))
        value, way = owner[keyword], rng.randrange(8)
        if way == 0:
            del owner[keyword]
        elif isinstance(value, bytes):
            owner[keyword] = damaged(rng, value)
        elif way == 1 or keyword.endswith("Sequence") or not value:
            rearranged(rng, value)
        elif way == 2 and all(isinstance(part, int | float) for part in value):
            start, step, factor = rng.randrange(3), rng.choice([1, 3]), real(rng)
            value[start::step] = [part * factor for part in value[start::step]]
        else:
            index = rng.randrange(len(value))
            value[index] = integer(rng) if dictionary_VR(keyword) == "US" else word(rng, str(value[index]))
    return dataset


def _spoiled_file(rng, dataset, syntax):
    whole = dicom(_spoiled(rng, dataset), syntax, rng.random() < 0.5, lambda body: damaged(rng, body, 0.15))
    return damaged(rng, whole, 0.05)


def dicom(dataset, syntax=uid.ImplicitVRLittleEndian, delimited=False, change=bytes):
    body = change(_elements(dataset, syntax, delimited))
    if syntax == uid.DeflatedExplicitVRLittleEndian:
        body = zlib.compress(body, wbits=-zlib.MAX_WBITS)
    return bytes(128) + b"DICM" + _elements({"TransferSyntaxUID": [syntax]}, uid.ExplicitVRLittleEndian, False) + body


def _elements(dataset, syntax, delimited):
    """`delimited` sequences end with a mark, in place of stating their length."""
    parts = []
    for keyword in sorted(dataset, key=tag_for_keyword):
        value, kind = dataset[keyword], dictionary_VR(keyword)[:2]
        if kind == "SQ":
            value = b"".join(_item(_elements(item, syntax, delimited), delimited) for item in value)
        elif kind == "US":
            value = b"".join(struct.pack("<H", int(part) % 2**16 if np.isfinite(float(part)) else 0) for part in value)
        elif kind != "OB":
            value = "\\".join(map(str, value)).encode()
        value += (b"\0" if kind in ("UI", "OB") else b" ") * (len(value) % 2)
        marked = (kind == "SQ" and delimited) or (kind == "OB" and syntax == uid.RLELossless)
        length = UNDEFINED if marked else len(value)
        parts.append(struct.pack("<HH", *divmod(tag_for_keyword(keyword), 2**16)))
        if syntax == uid.ImplicitVRLittleEndian:
            parts.append(struct.pack("<I", length))
        elif kind in ("SQ", "OB") or length >= 2**16:
            parts.append(struct.pack("<2s2xI", kind.encode() if kind in ("SQ", "OB") else b"UN", length))
        else:
            parts.append(struct.pack("<2sH", kind.encode(), length))
        parts.append(value + struct.pack("<HHI", 0xFFFE, 0xE0DD, 0) * marked)
    return b"".join(parts)


def _item(body, delimited):
    start = struct.pack("<HHI", 0xFFFE, 0xE000, UNDEFINED if delimited else len(body))
    return start + body + struct.pack("<HHI", 0xFFFE, 0xE00D, 0) * delimited
