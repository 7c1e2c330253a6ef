"""The messages of an MRD stream, the same from a socket or a file.

Binary headers are `ismrmrd`'s own ctypes structures (`head.idx.slice`, `head.position[:]`,
`head.is_flag_set(ismrmrd.ACQ_IS_NOISE_MEASUREMENT)`). Received arrays may be read-only views.
"""

from dataclasses import dataclass, field
from typing import Any
from xml.etree.ElementTree import ParseError

import ismrmrd
import numpy as np

from ksregnet_core import limits
from ksregnet_core.errors import InputError

TICK_S = 2.5e-3  # the unit of MRD time stamps
MAX_AXIS = 2**16 - 1  # MRD holds sizes in 16 bits

# Our own table, because ismrmrd's takes the 32-bit integer type for int64.
IMAGE_DTYPES: dict[int, np.dtype] = {
    ismrmrd.DATATYPE_USHORT: np.dtype("<u2"),
    ismrmrd.DATATYPE_SHORT: np.dtype("<i2"),
    ismrmrd.DATATYPE_UINT: np.dtype("<u4"),
    ismrmrd.DATATYPE_INT: np.dtype("<i4"),
    ismrmrd.DATATYPE_FLOAT: np.dtype("<f4"),
    ismrmrd.DATATYPE_DOUBLE: np.dtype("<f8"),
    ismrmrd.DATATYPE_CXFLOAT: np.dtype("<c8"),
    ismrmrd.DATATYPE_CXDOUBLE: np.dtype("<c16"),
}


def flag_mask(*flags: int) -> int:
    """The bits of `head.flags` that flag numbers such as `ismrmrd.ACQ_LAST_IN_MEASUREMENT` stand for."""
    return sum(1 << (flag - 1) for flag in set(flags))


def set_fields(head: Any, fields: dict[str, Any]) -> None:
    """Set a binary header's fields by name, from numbers or sequences. Counters wrap, as a scanner's do."""
    for name, value in fields.items():
        owner = head if hasattr(head, name) else getattr(head, "idx", head)
        if hasattr(getattr(owner, name), "_length_"):
            value = tuple(value)
        setattr(owner, name, value)


def check_xml(xml: bytes, source: str) -> None:
    """Before it is parsed: entities can make it a hundred times as large, and MRD has no use for them."""
    limits.TEXT_BYTES.check(len(xml), source)
    if b"<!ENTITY" in xml.replace(b"\0", b""):  # in UTF-16 too
        raise InputError(f"{source} declares XML entities, which are not read")


def check_axes(shape: tuple[int, ...]) -> None:
    """Refuse an array whose sizes a binary header cannot hold."""
    if max(shape) > MAX_AXIS:
        raise InputError(f"MRD holds at most {MAX_AXIS} entries along an axis, and this array is {shape}")


@dataclass(slots=True, eq=False)
class Acquisition:
    """One readout: `data` is complex64 (coil, sample); `trajectory` is float32 (sample, 0 or more columns)."""

    head: ismrmrd.AcquisitionHeader
    data: np.ndarray
    trajectory: np.ndarray

    @classmethod
    def of(cls, data: np.ndarray, trajectory: np.ndarray | None = None, **fields: Any) -> "Acquisition":
        """A readout whose header has the arrays' sizes. `fields` name header fields or `idx` counters."""
        check_axes(data.shape)
        coils, samples = data.shape
        if trajectory is None:
            trajectory = np.empty((samples, 0), np.float32)
        head = ismrmrd.AcquisitionHeader()
        head.version, head.number_of_samples, head.trajectory_dimensions = 1, samples, trajectory.shape[1]
        head.available_channels = head.active_channels = coils
        set_fields(head, fields)
        return cls(head, np.ascontiguousarray(data, np.complex64), np.ascontiguousarray(trajectory, np.float32))


@dataclass(slots=True, eq=False)
class Image:
    """`data` is (channel, z, y, x). `attributes` is the meta XML as it came, so that forwarding changes nothing."""

    head: ismrmrd.ImageHeader
    data: np.ndarray
    attributes: bytes = field(default=b"", repr=False)

    @property
    def meta(self) -> dict[str, Any]:
        """The attributes: each a string, or a list of strings where it has several values."""
        check_xml(self.attributes, "an image's meta XML")
        try:
            return dict(ismrmrd.Meta.deserialize(self.attributes.rstrip(b"\0")))
        except (ParseError, AssertionError, LookupError, ValueError):
            raise InputError("an image's attributes are not MRD meta XML") from None


@dataclass(slots=True, eq=False)
class Waveform:
    """A physiological trace: `data` is uint32 (channel, sample)."""

    head: ismrmrd.WaveformHeader
    data: np.ndarray


@dataclass(frozen=True, slots=True)
class Header:
    """The scan's XML header, which `header.parse_header` reads. It may name the patient: never print it."""

    xml: bytes = field(repr=False)


@dataclass(frozen=True, slots=True)
class ConfigName:
    """The name of a pipeline that the server holds."""

    name: str


@dataclass(frozen=True, slots=True)
class Config:
    """A pipeline, or one node's configuration, as XML."""

    xml: bytes


@dataclass(frozen=True, slots=True)
class Text:
    """Words for the client. A Gadgetron node must never send one."""

    text: str


@dataclass(frozen=True, slots=True)
class Error:
    """A node's failure, for the server."""

    text: str


@dataclass(frozen=True, slots=True)
class Query:
    """A question for the server, such as `gadgetron::version`."""

    correlation_id: int
    text: str


@dataclass(frozen=True, slots=True)
class Response:
    """The answer to the `Query` with the same `correlation_id`."""

    correlation_id: int
    text: str


@dataclass(frozen=True, slots=True)
class Close:
    """The proper end of a stream."""


Message = Acquisition | Image | Waveform | Header | ConfigName | Config | Text | Error | Query | Response | Close
