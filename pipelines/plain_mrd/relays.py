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
        chain.gadgets.insert(0, Unpack(own, is_last=part == LAST))
    if part in (FIRST, MIDDLE):
        chain.gadgets.append(Pack([gadget.name for gadget in own], is_first=part == FIRST))
    return chain


class Pack(Gadget):
    """Any message -> its parts, and its note. Plain MRD passes as it is."""

    name = "pack"

    def __init__(self, names: Sequence[str], is_first: bool) -> None:
        self._names, self._is_first, self._writer = names, is_first, Writer()

    def process(self, message: object) -> Iterator[object]:
        if isinstance(message, Message):
            yield message
            if isinstance(message, Header) and self._is_first:
                yield _note(ROUTE, self._names)
        elif isinstance(message, Route):
            yield _note(ROUTE, [*message, *self._names])
        elif isinstance(message, Pictures):  # still made later, on another thread, or never
            yield Pictures(partial(_packed, message, Writer()))
        else:
            yield from _packed(message, self._writer)


class Unpack(Gadget):
    """Parts, and their note -> the message. Other MRD passes as it is."""

    name = "unpack"

    def __init__(self, gadgets: Sequence[type[Gadget]], is_last: bool) -> None:
        self._gadgets, self._is_last, self._joined = gadgets, is_last, False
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


def _packed(message: object, writer: Writer) -> list[Any]:
    made, tree = writer.write(message)
    return [*made, _note(type(message).__name__, tree)]


def _note(name: str, tree: Any) -> Image:
    return parts.note({"format": FORMAT, "message": name, "fields": json.dumps(tree, separators=(",", ":"))})
