"""The gadgets at the two ends of a node that runs only a part of the chain."""

import json
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from gadgets.gadget import Gadget
from gadgets.messages import Pictures
from ksregnet_core.errors import InputError
from ksregnet_core.formats.messages import Close, Header, Image, Message
from pipelines.chain import Chain
from pipelines.loader import FIRST, LAST, MIDDLE, misplaced
from pipelines.plain_mrd import parts
from pipelines.plain_mrd.notes import Reader, Writer

FORMAT = "ksregnet-nodes-1"
ROUTE = "route"  # the first note, which lists the gadgets of the nodes so far


class Route(list[str]):
    """The names of the gadgets that the stream has been through."""


def relayed(chain: Chain, part: str) -> Chain:
    """Fit the chain out as that part of a longer one. The last part, like a whole chain, puts out no parts."""
    own = [type(gadget) for gadget in chain.gadgets]
    if part in (MIDDLE, LAST):
        follows = not chain.pipeline.settings.late_frames  # only the first node sees whether the scan is live
        chain.gadgets.insert(0, Unpack(own, part == LAST, chain.host_facts if follows else {}))
        if follows:
            chain.pipeline = chain.pipeline.overridden({"late_frames": "skip"})
    if part in (FIRST, MIDDLE):
        chain.gadgets.append(Pack([gadget.name for gadget in own], part == FIRST, chain.host_facts))
    return chain


class Pack(Gadget):
    """Any message -> its parts, and its note. Plain MRD passes as it is."""

    name = "pack"

    def __init__(self, names: Sequence[str], is_first: bool, host_facts: dict[str, Any]) -> None:
        self._names, self._is_first, self._facts, self._writer = names, is_first, host_facts, Writer()

    def process(self, message: object) -> Iterator[object]:
        if isinstance(message, Message):
            yield message
            if isinstance(message, Header) and self._is_first:
                yield self._note(ROUTE, self._names)
        elif isinstance(message, Route):
            yield self._note(ROUTE, [*message, *self._names])
        elif isinstance(message, Pictures):  # still made later, on another thread, or never
            yield Pictures(partial(self._packed, message, Writer()))
        else:
            yield from self._packed(message, self._writer)

    def _packed(self, message: object, writer: Writer) -> list[Any]:
        made, tree = writer.write(message)
        return [*made, self._note(type(message).__name__, tree)]

    def _note(self, name: str, tree: Any) -> Image:
        meta = {"format": FORMAT, "message": name, "late_frames": self._facts["late_frames"]}
        return parts.note(meta | {"fields": json.dumps(tree, separators=(",", ":"))})


class Unpack(Gadget):
    """Parts, and their note -> the message. Other MRD passes as it is."""

    name = "unpack"

    def __init__(self, gadgets: Sequence[type[Gadget]], is_last: bool, host_facts: dict[str, Any]) -> None:
        self._gadgets, self._is_last, self._facts, self._joined = gadgets, is_last, host_facts, False
        self._arrivals, self._reader = parts.Arrivals(), Reader()

    def process(self, message: Any) -> Iterator[object]:
        if not parts.is_part(message):
            if isinstance(message, Close) and self._is_last and not self._joined:
                raise InputError('nothing reached the last node: one before it failed, or lacks its part="..."')
            yield message
        elif isinstance(message, Image) and message.head.image_series_index == parts.NOTE_SERIES:
            arrivals, self._arrivals = self._arrivals, parts.Arrivals()
            yield self._read(message.meta, arrivals)
            yield from arrivals.spare_images()
        else:
            self._arrivals.add(message)

    def _read(self, meta: dict[str, Any], arrivals: parts.Arrivals) -> object:
        if meta.get("format") != FORMAT:
            raise InputError(f"a node sent {meta.get('format')}, and the next reads {FORMAT}: use one release for all")
        self._facts["late_frames"] = "keep" if meta.get("late_frames") == "keep" else "skip"
        try:
            tree = json.loads(meta["fields"])
            if meta["message"] != ROUTE:
                return self._reader.read(arrivals, tree)
            route = Route(tree)
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
            raise InputError(f"{meta.get('message')} did not come whole from the node before: {error}") from None
        for _, cause in misplaced(self._gadgets, route):
            raise InputError(cause)
        self._joined = True
        return route
