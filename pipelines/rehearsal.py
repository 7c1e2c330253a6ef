"""Tiny scans through the whole chain, so that no real scan waits for an import, the weights or the compiler."""

from collections.abc import Mapping
from typing import Any

from gadgets.messages import Pictures
from pipelines.chain import PIPELINE_2D, PIPELINE_3D, Chain, flow
from pipelines.loader import SHIPPED, load_pipeline
from simulators.messages import scan_messages
from simulators.phantom import PhantomScan
from simulators.phantom.anatomy import TUMOUR_CENTRE

COUNTS = {"spokes": 5, "prior_spokes": 34}
PHANTOM = {"matrix": 32, "coils": 2, "slice_mm": 16, "duration": 0.1, "lead_in": "held"}
SLICES = {PIPELINE_2D: 1, PIPELINE_3D: 4}
RADIUS_MM = 20


def rehearse(settings: Mapping[str, Any]) -> None:
    """Of `settings`, only the device matters here."""
    own = COUNTS | {
        "sphere": (*TUMOUR_CENTRE, RADIUS_MM),
        "contours_fit": True,
        "device": settings.get("device", "auto"),
    }
    for name, slices in SLICES.items():
        chain = Chain(load_pipeline(SHIPPED / name).overridden(own))
        for _, message in scan_messages(PhantomScan(slices=slices, **PHANTOM, **COUNTS)):
            for output in flow(chain.gadgets, message):
                if isinstance(output, Pictures):
                    output.render()
