"""Read a pipeline: the gadgets that a Gadgetron configuration names, in order, with their settings."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from gadgets.gadget import Gadget
from gadgets.registry import GADGETS, find_gadget, gadget_names
from ksregnet_core.errors import InputError
from ksregnet_core.settings import ChainSettings, SettingError, Settings, nearest

SHIPPED = Path(__file__).parent
LAUNCHER = "ksregnet_node"  # the module that Gadgetron is told to execute
WHOLE, FIRST, MIDDLE, LAST = PARTS = ("whole", "first", "middle", "last")  # of the chain, that one node runs
LINE = " line"  # the attribute in which an element keeps its line number; no XML name can clash with it
Folder = Path | Callable[[Path], Path]  # what paths are relative to, or a function that finds or refuses each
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


def parse_pipeline(xml: bytes, name: str, folder: Folder, ours_only: bool = False) -> Pipeline:
    """From a whole configuration, whose nodes become one chain, or from an inner one. Paths are relative to `folder`.

    Other people's nodes, which only Gadgetron can run, are refused, or with `ours_only` passed over.
    """
    with _within(name):
        nodes = _nodes(_tree(xml), ours_only)
        pipeline = _pipeline(nodes, name, folder)
        _check_order([element for node in nodes for element in node.findall("gadget")])
        _check_parts(nodes)
        return pipeline


def parse_node(xml: bytes, name: str, folder: Folder) -> tuple[Pipeline, str]:
    """From the inner configuration that Gadgetron hands to a node: its gadgets, and which of `PARTS` they are."""
    with _within(name):
        node = _tree(xml)
        pipeline, part = _pipeline([node], name, folder), _part(node)
        if part in (WHOLE, FIRST):  # a later node learns from its input what came before it
            _check_order(node.findall("gadget"))
        return pipeline, part


def misplaced(gadgets: Sequence[type[Gadget]], earlier: Sequence[str] = ()) -> Iterator[tuple[int, str]]:
    """The index of each gadget that cannot stand where it does, after those named `earlier`, and the reason."""
    names = list(earlier)
    for index, gadget in enumerate(gadgets):
        if gadget.name in names:
            yield index, f"{gadget.name} is named twice"
        if gadget.follows and gadget.follows not in names:
            yield index, f"{gadget.name} needs {gadget.follows} before it"
        names.append(gadget.name)


@contextmanager
def _within(name: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{name}, {error}") from None


def _pipeline(nodes: list[Element], name: str, folder: Folder) -> Pipeline:
    """Where nodes differ on a setting of the whole chain, the first that sets it holds."""
    for node in nodes:
        _expect(node, "gadget", "property")
        if node.find("gadget") is None:
            raise _fault(node, "no <gadget> is named")
    stages = tuple(_stage(element, folder) for node in nodes for element in node.findall("gadget"))
    settings = ChainSettings.parse({})
    for node in reversed(nodes):
        settings = _overridden(settings, _settings(ChainSettings, node, folder).model_dump(exclude_unset=True))
    return Pipeline(name, settings, stages)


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


def _nodes(root: Element, ours_only: bool) -> list[Element]:
    """The elements whose children are our gadgets."""
    stream = root.find("stream")
    if stream is None:
        return [root]
    nodes = []
    for element in stream:
        if _is_ours(element):
            _expect(element, "execute", "connect", "configuration", "readers", "writers")
            nodes += element.findall("configuration")
        elif not ours_only:
            raise _fault(element, f"only Gadgetron can run this <{element.tag}>: it is no node of {LAUNCHER}")
    if not nodes:
        raise _fault(stream, "the stream has no <external> node with gadgets in its <configuration>")
    return nodes


def _is_ours(element: Element) -> bool:
    execute = element.find("execute")
    if execute is not None:
        return execute.get("name", "").strip() == LAUNCHER
    return element.tag == "external" and element.find("configuration/gadget") is not None


def _part(node: Element) -> str:
    part = node.get("part", WHOLE).strip()
    if part not in PARTS:
        raise _fault(node, f"part cannot be {part!r}{nearest(part, PARTS)}")
    return part


def _check_parts(nodes: list[Element]) -> None:
    due = [WHOLE] if len(nodes) == 1 else [FIRST, *[MIDDLE] * (len(nodes) - 2), LAST]
    for number, (node, part) in enumerate(zip(nodes, due, strict=True), 1):
        if _part(node) != part:
            raise _fault(node, f'node {number} of {len(nodes)} must have part="{part}"')


def _gadget(element: Element) -> type[Gadget]:
    name = _text(element, "name")
    if not (gadget := find_gadget(name)):
        raise _fault(element, f"unknown gadget {name!r}{nearest(name, gadget_names())}")
    return gadget


def _stage(element: Element, folder: Folder) -> tuple[type[Gadget], Settings]:
    gadget = _gadget(element)
    _expect(element, "name", "property")
    return gadget, _settings(gadget.settings_type, element, folder)


def _settings(group: type[S], parent: Element, folder: Folder) -> S:
    elements: dict[str, Element] = {}
    for element in parent.findall("property"):
        name = _text(element, "name")
        if elements.setdefault(name, element) is not element:
            raise _fault(element, f"{name} is set twice")
    with _located(elements):
        settings = group.parse({name: _text(element, "value") for name, element in elements.items()})
    locate = folder if callable(folder) else lambda path: folder / path.expanduser()
    paths = {name: locate(value) for name, value in settings if isinstance(value, Path)}
    return settings.model_copy(update=paths)


@contextmanager
def _located(elements: dict[str, Element]) -> Iterator[None]:
    try:
        yield
    except SettingError as error:
        homes = [name for name, gadget in GADGETS.items() if error.name in gadget.settings_type.model_fields]
        astray = homes and str(error).startswith("unknown")
        raise _fault(elements[error.name], f"{error.name} belongs to {homes[0]}" if astray else str(error)) from None


def _check_order(elements: list[Element]) -> None:
    for index, cause in misplaced([_gadget(element) for element in elements]):
        raise _fault(elements[index], cause)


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
