"""What we need of the MRD XML header. Nothing about the patient is read, and no value is quoted in an error."""

import math
import re
from codecs import BOM_UTF8
from dataclasses import asdict, dataclass, field
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from ksregnet_core.errors import InputError
from ksregnet_core.formats.messages import MAX_AXIS, check_xml
from ksregnet_core.geometry import Shape, Vector

Parameters = dict[str, int | float | str]
PARAMETER_TYPES: dict[str, type] = {
    "userParameterLong": int,
    "userParameterDouble": float,
    "userParameterString": str,
}
DECLARED_ENCODING = re.compile(rb"""<\?xml[^>]{0,99}encoding\s*=\s*["']([\w.-]+)""")
NAMESPACE = "http://www.ismrm.org/ISMRMRD"
SMALLEST_MM = 1e-6  # a field of view below this, or above `MAX_AXIS` millimetres, was never filled in
PROTON_HZ_PER_T = 42_577_478


@dataclass(frozen=True)
class Space:
    """A matrix and its field of view, both (z, y, x)."""

    shape: Shape
    fov_mm: Vector

    @property
    def spacing_mm(self) -> Vector:
        z, y, x = (mm / count for mm, count in zip(self.fov_mm, self.shape, strict=True))
        return z, y, x


@dataclass(frozen=True)
class Limit:
    """The range of one encoding counter, ends included."""

    minimum: int = 0
    maximum: int = 0
    center: int = 0

    @property
    def count(self) -> int:
        return self.maximum - self.minimum + 1


@dataclass(frozen=True)
class ScanHeader:
    """The scan's first radial encoding, or else its first. What the header leaves out is None or empty."""

    encoded: Space  # with readout and slice oversampling
    recon: Space  # the image that the user asked for
    trajectory: str  # in lower case: cartesian, epi, radial, goldenangle, spiral or other
    limits: dict[str, Limit] = field(default_factory=dict)  # by XML name: slice, kspace_encoding_step_2, ...
    tr_ms: float | None = None
    echo_spacing_ms: float | None = None
    coils: int | None = None
    field_strength_t: float | None = None
    trajectory_identifier: str = ""  # from trajectoryDescription, as are its parameters
    trajectory_parameters: Parameters = field(default_factory=dict)
    user_parameters: Parameters = field(default_factory=dict, repr=False)
    frame_of_reference: str | None = field(default=None, repr=False)  # a DICOM UID
    encoding: int = 0  # which of the header's it is, as readouts name it in `encoding_space_ref`


def parse_header(xml: bytes) -> ScanHeader:
    """Read a header in the text encoding that it declares, passing over every element that we do not need."""
    check_xml(xml, "the MRD header")
    root = _document(xml)
    encodings = root.findall("encoding")
    if not encodings:
        raise InputError("the MRD header has no `encoding` element, so the scan's matrix and field of view are unknown")
    trajectories = [encoding.findtext("trajectory", "").strip().lower() or "other" for encoding in encodings]
    number = next((n for n, name in enumerate(trajectories) if name in ("radial", "goldenangle")), 0)
    encoding = encodings[number]
    encoded, recon = _spaces(encoding)
    coils = _positive(root, "acquisitionSystemInformation/receiverChannels")
    return ScanHeader(
        encoded=encoded,
        recon=recon,
        trajectory=trajectories[number],
        limits=_limits(encoding),
        tr_ms=_positive(root, "sequenceParameters/TR"),
        echo_spacing_ms=_positive(root, "sequenceParameters/echo_spacing"),
        coils=int(coils) if coils else None,
        field_strength_t=_positive(root, "acquisitionSystemInformation/systemFieldStrength_T"),
        trajectory_identifier=encoding.findtext("trajectoryDescription/identifier", "").strip(),
        trajectory_parameters=_parameters(encoding, "trajectoryDescription"),
        user_parameters=_parameters(root, "userParameters"),
        frame_of_reference=root.findtext("measurementInformation/frameOfReferenceUID", "").strip() or None,
        encoding=number,
    )


def header_xml(header: ScanHeader) -> bytes:
    """The header as UTF-8 XML that follows the MRD schema.

    It is not left to `ismrmrd`, whose release 1.14.0 cannot write one with a current xsdata.
    """
    description = {"identifier": header.trajectory_identifier, **_parameter_blocks(header.trajectory_parameters)}
    measurement = {"patientPosition": "HFS", "frameOfReferenceUID": header.frame_of_reference}  # it wants both
    blocks = {
        "measurementInformation": measurement if header.frame_of_reference else None,
        "acquisitionSystemInformation": {
            "systemFieldStrength_T": header.field_strength_t,
            "receiverChannels": header.coils,
        },
        "experimentalConditions": {"H1resonanceFrequency_Hz": round((header.field_strength_t or 0) * PROTON_HZ_PER_T)},
        "encoding": {
            "encodedSpace": _space_block(header.encoded),
            "reconSpace": _space_block(header.recon),
            "encodingLimits": {name: asdict(limit) for name, limit in header.limits.items()},
            "trajectory": header.trajectory,
            "trajectoryDescription": description if any(description.values()) else None,
        },
        "sequenceParameters": {"TR": header.tr_ms, "echo_spacing": header.echo_spacing_ms},
        "userParameters": _parameter_blocks(header.user_parameters),
    }
    root = _filled(Element("ismrmrdHeader", xmlns=NAMESPACE), blocks)
    ElementTree.indent(root)
    return ElementTree.tostring(root, "utf-8", xml_declaration=True)


def _document(xml: bytes) -> Element:
    """The root element, with no namespaces. The text is decoded here, since the parser knows no Asian encodings."""
    wide = b"\0" in xml[:4]  # half of a UTF-16 character, and not a C string's end
    if not wide:
        xml = xml.partition(b"\0")[0].removeprefix(BOM_UTF8).lstrip()
    declared = DECLARED_ENCODING.match(xml)
    try:
        root = ElementTree.fromstring(
            xml if wide else xml.decode(declared[1].decode() if declared else "utf-8", "replace")
        )
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise InputError(f"the MRD header is not readable XML: {error}") from None
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
    return root


def _number(parent: Element, path: str) -> float | None:
    """The finite number at `path`, if there is one."""
    try:
        value = float(parent.findtext(path, ""))
    except ValueError:
        return None
    return value if math.isfinite(value) else None


def _positive(parent: Element, path: str) -> float | None:
    value = _number(parent, path)
    return value if value is not None and value > 0 else None


def _spaces(encoding: Element) -> tuple[Space, Space]:
    """The encoded space and the image's. Sizes that radial scans have no use for are often left out, or 0."""

    def size(space: str, block: str, axis: str, default: float | None = None) -> float:
        path = f"{space}Space/{block}/{axis}"
        value = _positive(encoding, path)
        if value is not None and SMALLEST_MM < value <= MAX_AXIS and (block != "matrixSize" or value.is_integer()):
            return value
        if default is None or "," in encoding.findtext(path, ""):  # a size with a decimal comma was filled in
            raise InputError(f"the MRD header's `encoding/{path}` is missing or is not a valid size")
        return default

    nz, ny, nx = (int(size("recon", "matrixSize", axis, 1 if axis == "z" else None)) for axis in "zyx")
    y_mm, x_mm = (size("recon", "fieldOfView_mm", axis) for axis in "yx")
    thickness_mm = size("encoded", "fieldOfView_mm", "z", x_mm / nx) if nz == 1 else None
    z_mm = size("recon", "fieldOfView_mm", "z", thickness_mm)
    mz, my, mx = (int(size("encoded", "matrixSize", axis, n)) for axis, n in zip("zyx", (1, ny, nx), strict=True))
    encoded_mm = (
        size("encoded", "fieldOfView_mm", "z", z_mm * max(mz / nz, 1)),
        size("encoded", "fieldOfView_mm", "y", y_mm),
        size("encoded", "fieldOfView_mm", "x"),
    )
    return Space((mz, my, mx), encoded_mm), Space((nz, ny, nx), (z_mm, y_mm, x_mm))


def _limits(encoding: Element) -> dict[str, Limit]:
    return {
        counter.tag: Limit(*(int(_number(counter, part) or 0) for part in ("minimum", "maximum", "center")))
        for counter in encoding.iterfind("encodingLimits/*")
        if counter.find("maximum") is not None
    }


def _parameters(parent: Element, block: str) -> Parameters:
    """A value that is not of its declared type is kept as text, for whoever needs it to refuse."""
    parameters: Parameters = {}
    for element in parent.iterfind(f"{block}/*"):
        if element.tag in PARAMETER_TYPES:
            name, text = element.findtext("name", "").strip(), element.findtext("value", "")
            try:
                parameters[name] = PARAMETER_TYPES[element.tag](text)
            except ValueError:
                parameters[name] = text
    return parameters


def _filled(element: Element, content: Any) -> Element:
    """A dict gives children, a list in it gives several of one name, None gives none, and anything else is text."""
    if not isinstance(content, dict):
        element.text = str(content)
        return element
    for tag, values in content.items():
        listed = values if isinstance(values, list) else [values]
        element.extend([_filled(Element(tag), value) for value in listed if value is not None])
    return element


def _space_block(space: Space) -> dict[str, Any]:
    return {
        "matrixSize": dict(zip("xyz", map(int, space.shape[::-1]), strict=True)),
        "fieldOfView_mm": dict(zip("xyz", map(float, space.fov_mm[::-1]), strict=True)),
    }


def _parameter_blocks(parameters: Parameters) -> dict[str, list]:
    blocks: dict[type, list] = {kind: [] for kind in PARAMETER_TYPES.values()}
    for name, value in parameters.items():
        kind = str if isinstance(value, str) else int if hasattr(value, "__index__") else float
        blocks[kind].append({"name": name, "value": kind(value)})
    return {tag: blocks[kind] for tag, kind in PARAMETER_TYPES.items()}
