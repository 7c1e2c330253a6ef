"""The two OpenIGTLink messages that we send, with the version 1 header that every client reads."""

import struct
from collections.abc import Sequence
from functools import reduce

HEADER = struct.Struct(">H12s20sQQQ")  # version, type, device, time, the body's length and its checksum
US_ASCII = 3
POLYNOMIAL, ALL_BITS = 0x42F0E1EBA9EA3693, 2**64 - 1  # CRC-64/ECMA-182
REMAINDERS = [
    reduce(lambda crc, _: (crc << 1 & ALL_BITS) ^ (POLYNOMIAL if crc >> 63 else 0), range(8), byte << 56)
    for byte in range(256)
]


def string(device: str, unix_s: float, text: str) -> bytes:
    """A STRING of ASCII."""
    return _message("STRING", device, unix_s, struct.pack(">HH", US_ASCII, len(text)) + text.encode("ascii"))


def translation(device: str, unix_s: float, lps_mm: Sequence[float]) -> bytes:
    """A TRANSFORM that takes the origin to a point. It is in RAS, as 3D Slicer and other clients take a transform."""
    left, back, up = lps_mm
    return _message("TRANSFORM", device, unix_s, struct.pack(">12f", 1, 0, 0, 0, 1, 0, 0, 0, 1, -left, -back, up))


def _message(kind: str, device: str, unix_s: float, body: bytes) -> bytes:
    crc = 0
    for byte in body:
        crc = REMAINDERS[crc >> 56 ^ byte] ^ (crc << 8 & ALL_BITS)
    return HEADER.pack(1, kind.encode(), device.encode(), int(unix_s * 2**32), len(body), crc) + body
