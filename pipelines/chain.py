"""The one chain that every host feeds."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any

from gadgets.contour_propagation import ContourPropagation
from gadgets.gadget import Gadget
from gadgets.gate import Gate
from ksregnet_core.errors import InputError
from ksregnet_core.formats.header import parse_header
from ksregnet_core.formats.messages import Header
from ksregnet_core.stream.layout import Kind, kind_of
from pipelines.loader import SHIPPED, Pipeline, load_pipeline

Sink = Callable[[object], None]
PIPELINE_2D, PIPELINE_3D = "ksregnet_2d.xml", "ksregnet_3d.xml"


class Chain:
    """A pipeline's gadgets, ready for one scan."""

    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline = pipeline
        self.gadgets = [gadget(settings) for gadget, settings in pipeline.stages]
        self.host_facts: dict[str, Any] = {"late_frames": "keep", "frames_skipped": 0}
        self.lull = threading.Event()  # set while a live scan has nothing to be tracked
        _check_gate_names(self.gadgets)

    def facts(self) -> dict[str, Any]:
        return {name: value for gadget in self.gadgets for name, value in gadget.facts().items()} | self.host_facts


def _check_gate_names(gadgets: Sequence[Gadget]) -> None:
    """Before the scan, where a file gives the structures. The gate itself learns of them only after the lead-in."""
    sources = [gadget.contours for gadget in gadgets if isinstance(gadget, ContourPropagation)]
    gates = [gadget.settings for gadget in gadgets if isinstance(gadget, Gate)]
    for contours, gate, setting in product(sources, gates, ("target", "gate_structure")):
        gate.structure(setting, contours.tracked, contours.in_file)


def flow(gadgets: Sequence[Gadget], message: object) -> Iterator[object]:
    """What comes out of the last gadget when `message` goes into the first, each as soon as it exists."""
    if not gadgets:
        yield message
        return
    for output in gadgets[0].process(message):
        yield from flow(gadgets[1:], output)


class Chains:
    """The named pipeline, or else both shipped ones, made ready before the header says which of them is needed."""

    def __init__(self, pipeline: str | None, overrides: Mapping[str, Any]) -> None:
        names: list[str | Path] = [pipeline] if pipeline else [SHIPPED / PIPELINE_2D, SHIPPED / PIPELINE_3D]
        self._chains = [Chain(load_pipeline(name).overridden(overrides)) for name in names]

    def choose(self, first: object) -> Chain:
        """The chain for the scan whose first message this is."""
        if not isinstance(first, Header):
            raise InputError("the stream does not begin with an MRD header")
        return self._chains[0 if kind_of(parse_header(first.xml)) is Kind.SLICE else -1]
