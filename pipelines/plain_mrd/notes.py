"""A message as JSON that points to its parts, and back. It works on any of the dataclasses in `MODULES`.

A number, text, true, false or null stands for itself. Anything else is a list that begins with its kind.
"""

import time
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from importlib import import_module
from typing import Any

import numpy as np

from gadgets.messages import Gridded
from ksregnet_core.errors import InputError
from ksregnet_core.formats.messages import Image
from ksregnet_core.geometry import Geometry
from ksregnet_core.prior.model import Prior
from pipelines.plain_mrd import parts

# A note comes off a socket, so it can name only the plain records of these modules.
MODULES = {
    "gadgets.messages",
    "ksregnet_core.gating.decision",
    "ksregnet_core.geometry",
    "ksregnet_core.motion.deformation",
    "ksregnet_core.motion.warping",
    "ksregnet_core.prior.model",
    "ksregnet_core.registration",
    "ksregnet_core.stream.spokes",
}
LEFT_BEHIND = {"Pictures.for_record", "Tracked.make_images"}  # a node has no run folder and no live view
MOMENTS = {"Timing.arrived_s"}  # readings of `time.monotonic()`, which means nothing on another machine
VOLUME_AXES = 3  # an array with fewer goes into the note
NUMBERS = "biufc"  # the kinds of dtype


class Writer:
    """For the messages of one scan, in order: a `Prior` crosses once, and later messages refer to it."""

    def __init__(self) -> None:
        self._prior: Prior | None = None
        self._grid = Geometry((1, 1, 1), (1, 1, 1))
        self._box: Any = None
        self._parts: list[parts.Part] = []

    def write(self, message: object) -> tuple[list[parts.Part], Any]:
        """The parts, and the JSON value."""
        self._grid = getattr(message, "geometry", self._grid)
        if isinstance(message, Prior):
            self._prior = None
        tree = self._value(message, type(message).__name__)
        if isinstance(message, Prior):
            self._prior = message
        made, self._parts = self._parts, []
        return made, tree

    def _value(self, value: Any, field: str) -> Any:
        if field in MOMENTS:
            return ["moment", time.time(), time.monotonic() - value]
        if isinstance(value, np.generic):
            return value.item()
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if value is self._prior:
            return ["prior"]
        if _field_names(type(value)) is not None:
            return self._record(value)
        return self._holder(value, field)

    def _holder(self, value: Any, field: str) -> list[Any]:
        match value:
            case np.ndarray():
                return self._array(value, field, self._grid)
            case Image():
                self._parts.append(parts.marked(value))
                return ["picture", value.head.image_series_index]
            case slice():
                return ["slice", *(self._value(each, field) for each in (value.start, value.stop, value.step))]
            case tuple() | list():
                return ["list" if isinstance(value, list) else "tuple", *(self._value(each, field) for each in value)]
            case Mapping():
                return ["dict", {name: self._value(each, field) for name, each in value.items()}]
        if type(value).__module__ == "torch":  # asked this way, a node that needs no torch imports none
            array = value.cpu().numpy()
            return [
                "tensor",
                self._array(array, field, self._grid.over(self._box.corner_mm, self._box.size_mm, array.shape[-3:])),
            ]
        if callable(value) and "." in field:
            return ["lazy", self._value(value(), field)]
        raise InputError(f"{field} cannot pass from one node to the next: send it as an MRD image")

    def _record(self, record: Any) -> list[Any]:
        kind = type(record)
        names = [name for name in _field_names(kind) or () if f"{kind.__name__}.{name}" not in LEFT_BEHIND]
        values = {name: getattr(record, name) for name in names}
        self._box, window = values.get("box", self._box), None
        if "kspace" in values:
            arrays = values.pop("kspace"), values.pop("trajectory")
            self._parts += parts.acquisitions(*arrays, record.timing, self._grid)
            window = [array.shape for array in arrays]
        if isinstance(record, Gridded):
            with np.errstate(invalid="ignore", over="ignore"):  # the samples may be unusable
                values["image"] = record.image
        written = {name: self._value(value, f"{kind.__name__}.{name}") for name, value in values.items()}
        return ["record", kind.__module__, kind.__name__, written, window]

    def _array(self, array: np.ndarray, field: str, grid: Geometry) -> list[Any]:
        if array.ndim >= VOLUME_AXES:
            self._parts.append(parts.image(array, grid, field))
            return ["image", array.dtype.name, array.shape, field]
        flat = array.ravel()
        numbers = flat.view(flat.real.dtype) if np.iscomplexobj(flat) else flat
        return ["array", array.dtype.name, array.shape, numbers.tolist()]


class Reader:
    """The inverse of `Writer`, with a method for each kind of list."""

    def __init__(self) -> None:
        self._known: Prior | None = None

    def read(self, arrivals: parts.Arrivals, tree: Any) -> object:
        self._arrivals = arrivals
        message = self._value(tree)
        if isinstance(message, Prior):
            self._known = message
        return message

    def _value(self, tree: Any) -> Any:
        if not isinstance(tree, list):
            return tree
        kind, *rest = tree
        return getattr(self, f"_read_{kind}")(*rest)

    def _read_moment(self, sent_s: float, before_s: float) -> float:
        """Whichever way two machines' clocks differ, the difference counts as age."""
        return time.monotonic() - before_s - abs(time.time() - sent_s)

    def _read_prior(self) -> Prior:
        if self._known is None:
            raise InputError("the prior has not come")
        return self._known

    def _read_record(self, module: str, name: str, written: dict[str, Any], window: Any) -> Any:
        kind: Any = getattr(import_module(module), name) if module in MODULES else None
        if _field_names(kind) is None:
            raise InputError(f"there is no message {name}")
        values = {field: self._value(tree) for field, tree in written.items()}
        if window:
            values["kspace"], values["trajectory"] = self._arrivals.window(*window)
        cached = {"image": values.pop("image")} if kind is Gridded else {}
        record = kind(**values)
        if cached:
            vars(record).update(cached)
        return record

    def _read_image(self, dtype: str, shape: list[int], field: str) -> np.ndarray:
        return self._arrivals.array(field, shape).astype(_numeric(dtype), order="C")

    def _read_array(self, dtype: str, shape: list[int], numbers: list[Any]) -> np.ndarray:
        kind = _numeric(dtype)
        return np.array(numbers, np.empty(0, kind).real.dtype).view(kind).reshape(shape)

    def _read_tensor(self, array: Any) -> Any:
        import torch

        return torch.from_numpy(self._value(array))

    def _read_picture(self, series: int) -> Image:
        return self._arrivals.image(series)

    def _read_lazy(self, tree: Any) -> Any:
        value = self._value(tree)
        return lambda: value

    def _read_slice(self, *bounds: Any) -> slice:
        return slice(*bounds)

    def _read_list(self, *trees: Any) -> list[Any]:
        return [self._value(tree) for tree in trees]

    def _read_tuple(self, *trees: Any) -> tuple[Any, ...]:
        return tuple(self._read_list(*trees))

    def _read_dict(self, trees: dict[str, Any]) -> dict[str, Any]:
        return {name: self._value(tree) for name, tree in trees.items()}


def _field_names(kind: Any) -> list[str] | None:
    """Of a dataclass or named tuple that may cross; None for anything else."""
    if not isinstance(kind, type) or kind.__module__ not in MODULES:
        return None
    if is_dataclass(kind):
        return [field.name for field in fields(kind)]
    return getattr(kind, "_fields", None)


def _numeric(name: str) -> np.dtype:
    if (dtype := np.dtype(name)).kind not in NUMBERS:
        raise InputError(f"an array cannot hold {name}")
    return dtype
