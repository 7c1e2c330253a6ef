"""Contours and a saved prior as MRD images, for a client that sends them after the header and before the spokes."""

import json
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ksregnet_core.errors import InputError
from ksregnet_core.formats.contours.entries import Entry
from ksregnet_core.formats.contours.labels import numbered_entries
from ksregnet_core.formats.dicom_export import Series
from ksregnet_core.formats.images import to_image, turned_geometry
from ksregnet_core.formats.messages import Image
from ksregnet_core.formats.prior_file import VERSION, SavedPrior, from_parts, to_parts
from ksregnet_core.geometry import Geometry
from ksregnet_core.names import as_one_line
from ksregnet_core.planning.structures import Structure

CONTOURS, SAVED_PRIOR = "contours", "saved_prior"  # values of the meta attribute `content`
MATRICES = ("compression", "delays", "whitening")  # small enough for meta attributes


def content(image: Image) -> object:
    return image.meta.get("content")


def contours_image(masks: Mapping[str, np.ndarray], geometry: Geometry, prior_id: str | None = None) -> Image:
    """Boolean (z, y, x) masks on any `geometry`. Give `prior_id` only if they were drawn on that prior."""
    meta = {"content": CONTOURS, "structures": list(masks)} | ({"prior_id": prior_id} if prior_id else {})
    return to_image(np.stack(list(masks.values())), geometry, meta=meta)


def contour_entries(image: Image) -> list[Entry]:
    """Each channel is read like a NIfTI file of that name: as one mask, or as a label map."""
    meta, geometry = image.meta, turned_geometry(image)
    names = [as_one_line(name or "") for name in np.atleast_1d(meta.get("structures", [])).tolist()]
    if len(names) != len(image.data) or not all(names):
        raise InputError(f"the contours in the stream have {len(image.data)} channels: `structures` must name each")
    drawn_on = frozenset([Series(str(meta["prior_id"]), geometry).uid] if "prior_id" in meta else [])

    def drawn(entry: Entry, name: str) -> Structure:
        return replace(entry.draw(name), drawn_on=drawn_on)

    return [
        replace(entry, draw=partial(drawn, entry))
        for name, values in zip(names, image.data, strict=True)
        for entry in numbered_entries(values, geometry.affine, name, f"`{name}` in the stream")
    ]


def saved_prior_image(saved: SavedPrior) -> Image:
    """The first channel is the prior's image, and the others are its coil maps."""
    facts, arrays = to_parts(saved)
    channels = [arrays["image"], *(arrays["coil_maps"].swapaxes(0, 1) if "coil_maps" in arrays else ())]
    matrices = {name: _listed(arrays[name]) for name in MATRICES if name in arrays}
    meta = {"content": SAVED_PRIOR, "version": VERSION, "facts": json.dumps(facts), "matrices": json.dumps(matrices)}
    return to_image(np.stack(channels, dtype=np.complex64), saved.prior.geometry, meta=meta)


def read_saved_prior(image: Image) -> SavedPrior:
    with np.errstate(invalid="ignore", over="ignore"):  # what is not finite is refused with the other parts
        meta, data = image.meta, image.data.astype(np.complex64)
    if meta.get("version") != str(VERSION):
        raise InputError(f"the saved prior in the stream is not of version {VERSION}")
    try:
        matrices = json.loads(meta["matrices"])
        arrays = {name: _array(matrices[name]) for name in MATRICES if name in matrices} | {"image": data[0]}
        if len(data) > 1:
            arrays["coil_maps"] = np.ascontiguousarray(data[1:].swapaxes(0, 1))
        return from_parts(json.loads(meta["facts"]), arrays)
    except (LookupError, ValueError, TypeError, AttributeError, OverflowError, RecursionError):
        raise InputError("the saved prior in the stream is incomplete or damaged") from None


def _listed(matrix: np.ndarray) -> dict[str, Any]:
    return {"real": matrix.real.tolist()} | ({"imag": matrix.imag.tolist()} if np.iscomplexobj(matrix) else {})


def _array(parts: dict[str, Any]) -> np.ndarray:
    real = np.array(parts["real"], float)
    with np.errstate(invalid="ignore"):
        return real + 1j * np.array(parts["imag"], float) if "imag" in parts else real
