"""The MRD streaming protocol, for every socket: a little-endian 16-bit id, then a body that the id defines."""

import ctypes
import io
import math
import struct
from collections.abc import Callable
from typing import Any

import ismrmrd
import numpy as np

from ksregnet_core import limits
from ksregnet_core.errors import InputError
from ksregnet_core.formats.messages import (
    IMAGE_DTYPES,
    Acquisition,
    Close,
    Config,
    ConfigName,
    Error,
    Header,
    Image,
    Message,
    Query,
    Response,
    Text,
    Waveform,
    flag_mask,
)

Read = Callable[[int], bytes]  # up to that many bytes, and none only at the end: `file.read` or `socket.recv`

MIB = limits.MIB
READ_BYTES = MIB  # memory is taken as bytes arrive, not as a length promises them
NAME_BYTES = 1024
COMPRESSED = flag_mask(ismrmrd.ACQ_COMPRESSION1, ismrmrd.ACQ_COMPRESSION2)  # Gadgetron's client then sends another body
NOT_TAKEN = {
    1018: "a DICOM image",
    1019: "a dependency query",
    1023: "a buffer of k-space",
    1024: "an array of images",
    1030: "a bare array",
    1050: "a bucket of readouts",
}

U16, U32, U64 = struct.Struct("<H"), struct.Struct("<I"), struct.Struct("<Q")
FLOAT, COMPLEX, COUNT = np.dtype("<f4"), np.dtype("<c8"), np.dtype("<u4")


def encode(message: Message) -> bytes:
    """The whole message, for one write: separate writes of its parts stall a TCP socket."""
    return b"".join([U16.pack(IDS[type(message)]), *_body(message)])


def decode(buffer: bytes) -> Message:
    """The one message that fills `buffer`."""
    stream = io.BytesIO(buffer)
    message = read_message(stream.read)
    if stream.tell() != len(buffer):
        raise InputError(f"{len(buffer) - stream.tell()} stray bytes follow an MRD message")
    return message


def read_message(read: Read) -> Message:
    """The next message. A stream that ends, inside a message or between two, is an `InputError`."""
    start = read(U16.size)
    if not start:
        raise InputError("the MRD stream ended without its closing message")
    (number,) = U16.unpack(start if len(start) == U16.size else start + _exactly(read, 1))
    if number in NOT_TAKEN:
        raise InputError(f"MRD message id {number} is {NOT_TAKEN[number]}: send single readouts, waveforms and images")
    if number not in READERS:
        raise InputError(f"unknown MRD message id {number}")
    return READERS[number](read)


def _body(message: Message) -> list[Any]:
    match message:
        case Acquisition(head, data, trajectory):
            return [
                head,
                _packed(trajectory, FLOAT, (head.number_of_samples, head.trajectory_dimensions)),
                _packed(data, COMPLEX, (head.active_channels, head.number_of_samples)),
            ]
        case Image(head, data, attributes):
            head.attribute_string_len = len(attributes)
            return [head, *_counted(U64, attributes), _packed(data, *_image_layout(head))]
        case Waveform(head, data):
            return [head, _packed(data, COUNT, (head.channels, head.number_of_samples))]
        case Header(xml) | Config(xml):
            return _counted(U32, xml)
        case Text(text) | Error(text):
            return _counted(U32 if isinstance(message, Text) else U64, text.encode(errors="replace"))
        case Query(correlation_id, text):
            return [U64.pack(0), U64.pack(correlation_id), *_counted(U64, text.encode())]
        case Response(correlation_id, text):
            return [U64.pack(correlation_id), *_counted(U64, text.encode())]
        case ConfigName(name):
            if len(name.encode()) >= NAME_BYTES:
                raise InputError(f"the pipeline's name is past MRD's limit of {NAME_BYTES - 1} bytes")
            return [name.encode().ljust(NAME_BYTES, b"\0")]
    return []


def _packed(array: np.ndarray, dtype: np.dtype, shape: tuple[int, ...]) -> np.ndarray:
    if array.shape != shape:
        raise InputError(f"an MRD message holds an array of shape {array.shape}, but its header says {shape}")
    return np.ascontiguousarray(array, dtype)


def _counted(length: struct.Struct, text: bytes) -> list[Any]:
    limits.TEXT_BYTES.check(len(text), "an MRD text")
    return [length.pack(len(text)), text]


def _image_layout(head: ismrmrd.ImageHeader) -> tuple[np.dtype, tuple[int, ...]]:
    if head.data_type not in IMAGE_DTYPES:
        raise InputError(f"unknown MRD image data type {head.data_type}")
    return IMAGE_DTYPES[head.data_type], (head.channels, *head.matrix_size[::-1])


def _exactly(read: Read, size: int) -> bytes:
    parts, missing = [], size
    while missing:
        if not (part := read(min(missing, READ_BYTES))):
            raise InputError(f"an MRD message is cut off: at least {missing:,} more bytes were due")
        parts.append(part)
        missing -= len(part)
    return b"".join(parts)


def _number(read: Read, layout: struct.Struct) -> int:
    return layout.unpack(_exactly(read, layout.size))[0]


def _bytes(read: Read, length: struct.Struct) -> bytes:
    size = _number(read, length)
    limits.TEXT_BYTES.check(size, "an MRD text")
    return _exactly(read, size)


def _words(read: Read, length: struct.Struct) -> str:
    return _bytes(read, length).decode(errors="replace")


def _head(read: Read, layout: Any) -> Any:
    return layout.from_buffer_copy(_exactly(read, ctypes.sizeof(layout)))


def _array(read: Read, dtype: np.dtype, shape: tuple[int, ...], limit: limits.Limit, what: str) -> np.ndarray:
    size = math.prod(shape) * dtype.itemsize
    limit.check(size, f"an MRD {what}")
    return np.ndarray(shape, dtype, _exactly(read, size))


def _acquisition(read: Read) -> Acquisition:
    head = _head(read, ismrmrd.AcquisitionHeader)
    if head.flags & COMPRESSED:
        raise InputError("the readouts are compressed: send them as they are, without the client's -P or -T")
    samples = head.number_of_samples
    trajectory = _array(read, FLOAT, (samples, head.trajectory_dimensions), limits.READOUT_BYTES, "trajectory")
    data = _array(read, COMPLEX, (head.active_channels, samples), limits.READOUT_BYTES, "readout")
    return Acquisition(head, data, trajectory)


def _image(read: Read) -> Image:
    head = _head(read, ismrmrd.ImageHeader)
    attributes = _bytes(read, U64)
    return Image(head, _array(read, *_image_layout(head), limits.IMAGE_BYTES, "image"), attributes)


def _waveform(read: Read) -> Waveform:
    head = _head(read, ismrmrd.WaveformHeader)
    return Waveform(
        head, _array(read, COUNT, (head.channels, head.number_of_samples), limits.READOUT_BYTES, "waveform")
    )


def _query(read: Read) -> Query:
    _number(read, U64)  # reserved
    return Query(_number(read, U64), _words(read, U64))


def _config_name(read: Read) -> ConfigName:
    return ConfigName(_exactly(read, NAME_BYTES).partition(b"\0")[0].decode(errors="replace"))


KINDS: list[tuple[int, type, Callable[[Read], Message]]] = [
    (1, ConfigName, _config_name),
    (2, Config, lambda read: Config(_bytes(read, U32))),
    (3, Header, lambda read: Header(_bytes(read, U32))),
    (4, Close, lambda read: Close()),
    (5, Text, lambda read: Text(_words(read, U32))),
    (6, Query, _query),
    (7, Response, lambda read: Response(_number(read, U64), _words(read, U64))),
    (8, Error, lambda read: Error(_words(read, U64))),
    (1008, Acquisition, _acquisition),
    (1022, Image, _image),
    (1026, Waveform, _waveform),
]
IDS = {kind: number for number, kind, _ in KINDS}
READERS = {number: reader for number, _, reader in KINDS}
