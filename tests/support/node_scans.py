"""Small scans, and the examples of docs/own-gadget.md, for the tests of Gadgetron nodes."""

import re
from functools import cache
from pathlib import Path
from xml.etree import ElementTree

from ksregnet_core.formats.streamed import contours_image
from pipelines.loader import SHIPPED
from simulators.messages import scan_messages
from simulators.phantom import PhantomScan

PAGE = Path(__file__).parents[2] / "docs" / "own-gadget.md"
COUNTS = {"spokes": 13, "prior_spokes": 78}
VOLUME = {"slices": 4, "slice_mm": 10, "coils": 2, "duration": 0.7}
SCANS = {
    "slice": {"coils": 3, "duration": 0.8, "tr_ms": 12},
    "stack": VOLUME | {"slice_angles": "own"},
    "stars": VOLUME | {"acquisition": "stack-of-stars", "coils": 1},
}


@cache
def scan(kind):
    """The phantom, and its messages with the tumour's contour after the header."""
    phantom = PhantomScan(matrix=48, lead_in="held", **COUNTS, **SCANS[kind])
    header, *rest = (message for _, message in scan_messages(phantom))
    return phantom, [header, contours_image({"Läsion <1>": phantom.mask()}, phantom.geometry), *rest]


def node_configs(xml):
    """What Gadgetron hands to each node."""
    root = ElementTree.fromstring(xml if isinstance(xml, bytes) else (SHIPPED / xml).read_bytes())
    return [ElementTree.tostring(node) for node in root.iterfind("stream/external/configuration")]


def example(name):
    """The page's code block whose first line is a comment with this name."""
    return re.search(rf"^```\w+\n((?:#|<!--) {re.escape(name)}\b.*?)^```", PAGE.read_text(), re.M | re.S)[1]
