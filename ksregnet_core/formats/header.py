"""What we need of the MRD XML header. Nothing about the patient is read, and no value is quoted in an error."""

import math
from dataclasses import dataclass, field
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from ismrmrd import xsd

from ksregnet_core.errors import InputError
from ksregnet_core.formats.messages import MAX_AXIS
from ksregnet_core.geometry import Shape, Vector

Parameters = dict[str, int | float | str]
PARAMETER_TYPES: dict[str, type] = {
    "userParameterLong": int,
    "userParameterDouble": float,
    "userParameterString": str,
}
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
    """The scan's first encoding. What the header leaves out is None or empty."""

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


def parse_header(xml: bytes) -> ScanHeader:
    """Read a header in the text encoding that it declares, passing over every element that we do not need."""
    if xml.endswith(b"\0") and b"\0" not in xml[:4]:  # a C string's end, and not half of a UTF-16 character
        xml = xml.rstrip(b"\0")
    try:
        root = ElementTree.fromstring(xml.lstrip())
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise InputError(f"the MRD header is not readable XML: {error}") from None
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
    encoding = root.find("encoding")
    if encoding is None:
        raise InputError("the MRD header has no `encoding` element, so the scan's matrix and field of view are unknown")
    coils = _positive(root, "acquisitionSystemInformation/receiverChannels")
    return ScanHeader(
        encoded=_space(encoding, "encodedSpace"),
        recon=_space(encoding, "reconSpace"),
        trajectory=encoding.findtext("trajectory", "").strip().lower() or "other",
        limits=_limits(encoding),
        tr_ms=_positive(root, "sequenceParameters/TR"),
        echo_spacing_ms=_positive(root, "sequenceParameters/echo_spacing"),
        coils=int(coils) if coils else None,
        field_strength_t=_positive(root, "acquisitionSystemInformation/systemFieldStrength_T"),
        trajectory_identifier=encoding.findtext("trajectoryDescription/identifier", "").strip(),
        trajectory_parameters=_parameters(encoding, "trajectoryDescription"),
        user_parameters=_parameters(root, "userParameters"),
        frame_of_reference=root.findtext("measurementInformation/frameOfReferenceUID", "").strip() or None,
    )


def header_xml(header: ScanHeader) -> bytes:
    """The header as UTF-8 XML that follows the MRD schema."""
    limits = {
        name: xsd.limitType(minimum=int(limit.minimum), maximum=int(limit.maximum), center=int(limit.center))
        for name, limit in header.limits.items()
    }
    encoding = xsd.encodingType(
        encodedSpace=_xsd_space(header.encoded),
        reconSpace=_xsd_space(header.recon),
        encodingLimits=xsd.encodingLimitsType(**limits),
        trajectory=xsd.trajectoryType(header.trajectory),
    )
    if header.trajectory_identifier or header.trajectory_parameters:
        encoding.trajectoryDescription = xsd.trajectoryDescriptionType(
            identifier=header.trajectory_identifier, **_xsd_parameters(header.trajectory_parameters)
        )
    document = xsd.ismrmrdHeader(
        acquisitionSystemInformation=xsd.acquisitionSystemInformationType(
            systemFieldStrength_T=float(header.field_strength_t) if header.field_strength_t else None,
            receiverChannels=int(header.coils) if header.coils else None,
        ),
        experimentalConditions=xsd.experimentalConditionsType(
            H1resonanceFrequency_Hz=round((header.field_strength_t or 0) * PROTON_HZ_PER_T)
        ),
        encoding=[encoding],
        sequenceParameters=xsd.sequenceParametersType(
            TR=[float(header.tr_ms)] if header.tr_ms else [],
            echo_spacing=[float(header.echo_spacing_ms)] if header.echo_spacing_ms else [],
        ),
        userParameters=xsd.userParametersType(**_xsd_parameters(header.user_parameters)),
    )
    if header.frame_of_reference:  # the schema wants a patient position beside it
        document.measurementInformation = xsd.measurementInformationType(
            patientPosition=xsd.patientPositionType.HFS, frameOfReferenceUID=header.frame_of_reference
        )
    return xsd.ToXML(document, encoding="utf-8").encode()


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


def _space(encoding: Element, name: str) -> Space:
    def size(block: str, axis: str) -> float:
        path = f"{name}/{block}/{axis}"
        value = _positive(encoding, path)
        if block == "matrixSize" and axis == "z" and value is None:
            return 1  # the schema's default; some 2D sequences write 0
        if value is None or (block == "matrixSize" and (value > MAX_AXIS or not value.is_integer())):
            raise InputError(f"the MRD header's `encoding/{path}` is missing or is not a valid size")
        return value

    nz, ny, nx = (int(size("matrixSize", axis)) for axis in "zyx")
    z_mm, y_mm, x_mm = (size("fieldOfView_mm", axis) for axis in "zyx")
    return Space((nz, ny, nx), (z_mm, y_mm, x_mm))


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


def _xsd_space(space: Space) -> xsd.encodingSpaceType:
    return xsd.encodingSpaceType(
        matrixSize=xsd.matrixSizeType(**dict(zip("zyx", map(int, space.shape), strict=True))),
        fieldOfView_mm=xsd.fieldOfViewMm(**dict(zip("zyx", map(float, space.fov_mm), strict=True))),
    )


def _xsd_parameters(parameters: Parameters) -> dict[str, list]:
    tags = {kind: tag for tag, kind in PARAMETER_TYPES.items()}
    blocks: dict[str, list] = {}
    for name, value in parameters.items():
        kind = str if isinstance(value, str) else int if hasattr(value, "__index__") else float
        blocks.setdefault(tags[kind], []).append(getattr(xsd, f"{tags[kind]}Type")(name=name, value=kind(value)))
    return blocks
