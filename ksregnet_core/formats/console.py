"""The meta attributes by which a scanner's console windows an image and draws on it.

They follow the conventions of python-ismrmrd-server.
"""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from ksregnet_core.formats.contours.writing import colour
from ksregnet_core.geometry import Geometry
from ksregnet_core.planning.outlines import trace

WHITE_PERCENTILE = 99.5
LINE = (1, 0, 1)  # thickness, solid, visible


def display_meta(geometry: Geometry, description: str) -> dict[str, Any]:
    """Says that the image lies as its header says, so that the console does not turn it."""
    return {
        "DataRole": "Image",
        "ImageProcessingHistory": ["PYTHON", "KSREGNET"],
        "SequenceDescriptionAdditional": description,
        "Keep_image_geometry": 1,
        "ImageRowDir": geometry.read_dir,
        "ImageColumnDir": geometry.phase_dir,
    }


def window_meta(black: float, white: float) -> dict[str, Any]:
    return {"WindowCenter": f"{(black + white) / 2:.6g}", "WindowWidth": f"{white - black:.6g}"}


def white_level(image: np.ndarray) -> float:
    return float(np.percentile(abs(image), WHITE_PERCENTILE)) or 1.0


def roi_meta(masks: Mapping[str, np.ndarray]) -> dict[str, list[float]]:
    """An attribute for each closed outline of each (y, x) mask.

    It holds red, green, blue, thickness, style and visibility, then x, y pairs in pixels from the top left corner.
    """
    meta = {}
    for number, (name, mask) in enumerate(masks.items(), 1):
        rows, columns = np.flatnonzero(mask.any(1)), np.flatnonzero(mask.any(0))
        if not len(rows):
            continue
        key = f"ROI_{number}_{re.sub('[^A-Za-z0-9]', '_', name)}"
        style = [*(round(part, 3) for part in colour(number)), *LINE]
        for part, outline in enumerate(trace(mask[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]), 1):
            corners = (outline[:, ::-1] + (columns[0] + 0.5, rows[0] + 0.5)).astype(int).ravel().tolist()
            meta[f"{key}_{part}"] = style + corners + corners[:2]
    return meta
