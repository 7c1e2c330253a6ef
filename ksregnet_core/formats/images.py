"""Arrays on a `Geometry` as MRD images, and back. Voxel n // 2 lies at the image's `position`."""

from collections.abc import Mapping
from dataclasses import replace
from html import escape
from typing import Any

import ismrmrd
import numpy as np

from ksregnet_core.errors import InputError
from ksregnet_core.formats.messages import IMAGE_DTYPES, Image, check_axes, set_fields
from ksregnet_core.geometry import Geometry

TURNED = {"read_dir": "ImageRowDir", "phase_dir": "ImageColumnDir"}
DATA_TYPES = {dtype: code for code, dtype in IMAGE_DTYPES.items()}


def to_image(
    array: np.ndarray, geometry: Geometry, series: int = 0, meta: Mapping[str, Any] | None = None, **fields: Any
) -> Image:
    """An MRD image of `array`, which is (z, y, x) or (channel, z, y, x).

    Pixels become float32, complex64, or uint16 for masks and labels: types that pass through Gadgetron and ismrmrd.
    A `meta` value is text, a number or a sequence of them. `fields` name header fields, such as `image_index`.
    """
    if array.ndim not in (3, 4) or array.shape[-3:] != tuple(geometry.shape):
        raise InputError(f"an image of shape {array.shape} does not fit a grid of {tuple(geometry.shape)}")
    check_axes(array.shape)
    data: np.ndarray = np.ascontiguousarray(array, _stored_type(array.dtype)).reshape(-1, *geometry.shape)
    attributes = _attributes(meta or {})
    head = ismrmrd.ImageHeader()
    defaults = {
        "version": 1,
        "data_type": DATA_TYPES[data.dtype],
        "image_type": ismrmrd.IMTYPE_COMPLEX if data.dtype.kind == "c" else ismrmrd.IMTYPE_MAGNITUDE,
        "image_series_index": series,
        "channels": len(data),
        "matrix_size": data.shape[:0:-1],
        "field_of_view": np.multiply(geometry.shape, geometry.spacing_mm)[::-1],
        **geometry.pose,
        "attribute_string_len": len(attributes),
    }
    set_fields(head, defaults | fields)
    return Image(head, data, attributes)


def with_meta(image: Image, meta: Mapping[str, Any]) -> Image:
    """The same pixels, with these attributes added or replaced."""
    head, attributes = ismrmrd.ImageHeader.from_buffer_copy(image.head), _attributes(image.meta | dict(meta))
    head.attribute_string_len = len(attributes)
    return Image(head, image.data, attributes)


def image_geometry(image: Image) -> Geometry:
    """Where `image.data`, which is (channel, z, y, x), lies in the patient."""
    head = image.head
    (nx, ny, nz), (x_mm, y_mm, z_mm) = head.matrix_size, head.field_of_view
    if not all(0 < size < np.inf for size in (nx, ny, nz, x_mm, y_mm, z_mm)):
        raise InputError("an MRD image has no matrix size or no field of view")
    vectors = [tuple(vector) for vector in (head.position, head.read_dir, head.phase_dir, head.slice_dir)]
    geometry = Geometry((nz, ny, nx), (z_mm / nz, y_mm / ny, x_mm / nx), *vectors)
    return _checked(geometry)


def turned_geometry(image: Image) -> Geometry:
    """The same for an image that was flipped or rotated for display: MRD then gives its axes in its attributes."""
    geometry, meta = image_geometry(image), image.meta
    try:
        turned: dict[str, Any] = {
            axis: tuple(np.array(meta[key], float).reshape(3).tolist()) for axis, key in TURNED.items() if key in meta
        }
    except ValueError:
        raise InputError("an MRD image's ImageRowDir or ImageColumnDir is not three numbers") from None
    return _checked(replace(geometry, **turned))


def _checked(geometry: Geometry) -> Geometry:
    axes = geometry.axes.clip(-2, 2)
    if not np.isfinite(geometry.position).all() or not np.allclose(axes.T @ axes, np.eye(3), atol=1e-3):
        raise InputError("an MRD image has no position, or its directions are not perpendicular unit vectors")
    return geometry


def _stored_type(dtype: np.dtype) -> type:
    if dtype.kind == "c":
        return np.complex64
    return np.uint16 if np.can_cast(dtype, np.uint16) else np.float32


def _attributes(meta: Mapping[str, Any]) -> bytes:
    """Joined as text, since a tree with an element for each number of an outline costs several times as much."""
    entries = "".join(f"<meta><name>{escape(name)}</name>{_values(value)}</meta>" for name, value in meta.items())
    return f'<?xml version="1.0" encoding="UTF-8"?><ismrmrdMeta>{entries}</ismrmrdMeta>'.encode() if meta else b""


def _values(value: Any) -> str:
    values = [value] if isinstance(value, str | int | float) else np.asarray(value, object).ravel().tolist()
    # NUL cannot stand in XML, so it can part the values while all are escaped at once.
    text = escape("\0".join(map(str, values))).replace("\0", "</value><value>")
    return f"<value>{text}</value>" if values else ""
