"""Read a pipeline: the gadgets that a Gadgetron configuration names, in order, with their settings."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from gadgets.gadget import Gadget
from gadgets.registry import GADGETS
from ksregnet_core.errors import InputError
from ksregnet_core.settings import ChainSettings, SettingError, Settings, nearest

SHIPPED = Path(__file__).parent
LINE = " line"  # the attribute in which an element keeps its line number; no XML name can clash with it
S = TypeVar("S", bound=Settings)


@dataclass(frozen=True)
class Pipeline:
    name: str
    settings: ChainSettings
    stages: tuple[tuple[type[Gadget], Settings], ...]

    def overridden(self, values: Mapping[str, Any]) -> "Pipeline":
        """With `values` in place of the properties of those names, whichever gadget has them."""
        known = self.values()
        for name in values:
            if name not in known:
                raise InputError(f"no gadget in {self.name} has the setting {name!r}{nearest(name, known)}")
        stages = tuple((gadget, _overridden(settings, values)) for gadget, settings in self.stages)
        return replace(self, settings=_overridden(self.settings, values), stages=stages)

    def values(self) -> dict[str, Any]:
        """Every setting by name, as JSON values."""
        groups = [*(settings for _, settings in self.stages), self.settings]
        return {name: value for group in groups for name, value in group.model_dump(mode="json").items()}


def load_pipeline(name: str | Path) -> Pipeline:
    """From a file, or by the name of a shipped one, such as `ksregnet_2d.xml`."""
    shipped = {path.name: path for path in SHIPPED.glob("*.xml")}
    path = Path(name) if Path(name).exists() else shipped.get(str(name))
    if path is None:
        raise InputError(f"there is no pipeline {str(name)!r}{nearest(Path(name).name, shipped)}")
    return parse_pipeline(path.read_bytes(), path.name, path.parent)


def parse_pipeline(xml: bytes, name: str, folder: Path) -> Pipeline:
    """From a whole configuration, or the inner one that Gadgetron hands to a node. Paths are relative to `folder`."""
    try:
        node = _node(_tree(xml))
        _expect(node, "gadget", "property")
        stages = tuple(_stage(element, folder) for element in node.findall("gadget"))
        _check_order(node, [gadget for gadget, _ in stages])
        return Pipeline(name, _settings(ChainSettings, node, folder), stages)
    except InputError as error:
        raise InputError(f"{name}, {error}") from None


def _overridden(settings: S, values: Mapping[str, Any]) -> S:
    own = {name: value for name, value in values.items() if name in type(settings).model_fields}
    return settings.parse(settings.model_dump(exclude_unset=True) | own)


def _tree(xml: bytes) -> Element:
    builder, parser = TreeBuilder(), expat.ParserCreate()
    body = xml.removeprefix(b"\xef\xbb\xbf").lstrip()
    blank = xml[: len(xml) - len(body)].count(b"\n")

    def start(tag: str, attributes: dict[str, str]) -> None:
        builder.start(tag, attributes | {LINE: str(blank + parser.CurrentLineNumber)})

    def refuse_doctype(*_: object) -> None:
        raise InputError(f"line {blank + parser.CurrentLineNumber}: a pipeline has no DOCTYPE")

    parser.StartElementHandler, parser.EndElementHandler = start, builder.end
    parser.CharacterDataHandler, parser.StartDoctypeDeclHandler = builder.data, refuse_doctype
    try:
        parser.Parse(body, True)
    except (expat.ExpatError, LookupError) as error:
        raise InputError(f"line {blank + parser.ErrorLineNumber}: not XML: {str(error).split(': line')[0]}") from None
    return builder.close()


def _node(root: Element) -> Element:
    """The element whose children are our gadgets."""
    stream = root.find("stream")
    if stream is None:
        return root
    nodes = stream.findall("external/configuration")
    if len(stream) != 1 or len(nodes) != 1:
        raise _fault(stream, "the stream must be one <external> node, with the gadgets in its <configuration>")
    _expect(stream[0], "execute", "connect", "configuration", "readers", "writers")
    return nodes[0]


def _stage(element: Element, folder: Path) -> tuple[type[Gadget], Settings]:
    name = _text(element, "name")
    if name not in GADGETS:
        raise _fault(element, f"unknown gadget {name!r}{nearest(name, GADGETS)}")
    _expect(element, "name", "property")
    return GADGETS[name], _settings(GADGETS[name].settings_type, element, folder)


def _settings(group: type[S], parent: Element, folder: Path) -> S:
    elements: dict[str, Element] = {}
    for element in parent.findall("property"):
        name = _text(element, "name")
        if elements.setdefault(name, element) is not element:
            raise _fault(element, f"{name} is set twice")
    with _located(elements):
        settings = group.parse({name: _text(element, "value") for name, element in elements.items()})
    paths = {name: folder / value.expanduser() for name, value in settings if isinstance(value, Path)}
    return settings.model_copy(update=paths)


@contextmanager
def _located(elements: dict[str, Element]) -> Iterator[None]:
    try:
        yield
    except SettingError as error:
        homes = [name for name, gadget in GADGETS.items() if error.name in gadget.settings_type.model_fields]
        misplaced = homes and str(error).startswith("unknown")
        raise _fault(elements[error.name], f"{error.name} belongs to {homes[0]}" if misplaced else str(error)) from None


def _check_order(node: Element, gadgets: list[type[Gadget]]) -> None:
    if not gadgets:
        raise _fault(node, "no <gadget> is named")
    earlier: list[str] = []
    for element, gadget in zip(node.findall("gadget"), gadgets, strict=True):
        if gadget.name in earlier:
            raise _fault(element, f"{gadget.name} is named twice")
        if gadget.follows and gadget.follows not in earlier:
            raise _fault(element, f"{gadget.name} needs {gadget.follows} before it")
        earlier.append(gadget.name)


def _expect(parent: Element, *tags: str) -> None:
    for child in parent:
        if child.tag not in tags:
            raise _fault(child, f"unexpected <{child.tag}>{nearest(child.tag, tags)}")


def _text(element: Element, key: str) -> str:
    """Gadgetron takes a name or value as an attribute or as a child element."""
    text = (element.get(key) or element.findtext(key) or "").strip()
    if not text:
        raise _fault(element, f"<{element.tag}> has no {key}")
    return text


def _fault(element: Element, cause: str) -> InputError:
    return InputError(f"line {element.get(LINE)}: {cause}")
