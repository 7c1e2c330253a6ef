"""Read a pipeline: the gadgets that a Gadgetron configuration names, in order, with their settings."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar
from xml.etree.ElementTree import Element

from gadgets.gadget import Gadget
from gadgets.registry import GADGETS, find_gadget, gadget_names
from ksregnet_core import limits
from ksregnet_core.errors import InputError, nearest, printable, quoted
from ksregnet_core.settings import ChainSettings, SettingError, Settings
from pipelines.xml_tree import expect, fault, parse_tree, text_of

SHIPPED = Path(__file__).parent
LAUNCHER = "ksregnet_node"  # the module that Gadgetron is told to execute
WHOLE, FIRST, MIDDLE, LAST = PARTS = ("whole", "first", "middle", "last")  # of the chain, that one node runs
Folder = Path | Callable[[Path], Path]  # what paths are relative to, or a function that finds or refuses each
KEYS = ("name", "value")  # of a property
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
    return parse_pipeline(read_xml(path), path.name, path.parent)


def read_xml(path: Path) -> bytes:
    limits.PIPELINE_BYTES.check(path.stat().st_size, path.name)
    return path.read_bytes()


def parse_pipeline(xml: bytes, name: str, folder: Folder, ours_only: bool = False) -> Pipeline:
    """From a whole configuration, whose nodes become one chain, or from an inner one. Paths are relative to `folder`.

    Other people's nodes, which only Gadgetron can run, are refused, or with `ours_only` passed over.
    """
    with _within(name):
        nodes = _nodes(parse_tree(xml), ours_only)
        pipeline = _pipeline(nodes, name, folder)
        _check_order([element for node in nodes for element in node.findall("gadget")])
        _check_parts(nodes)
        return pipeline


def parse_node(xml: bytes, name: str, folder: Folder) -> tuple[Pipeline, str]:
    """From the inner configuration that Gadgetron hands to a node: its gadgets, and which of `PARTS` they are."""
    with _within(name):
        node = parse_tree(xml)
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
        raise InputError(printable(f"{name}, {error}")) from None


def _pipeline(nodes: list[Element], name: str, folder: Folder) -> Pipeline:
    """Where nodes differ on a setting of the whole chain, the first that sets it holds."""
    for node in nodes:
        expect(node, "gadget", "property", attributes=["part"])
        if node.find("gadget") is None:
            raise fault(node, "no <gadget> is named")
    stages = tuple(_stage(element, folder) for node in nodes for element in node.findall("gadget"))
    settings = ChainSettings.parse({})
    for node in reversed(nodes):
        settings = _overridden(settings, _settings(ChainSettings, node, folder).model_dump(exclude_unset=True))
    return Pipeline(name, settings, stages)


def _overridden(settings: S, values: Mapping[str, Any]) -> S:
    own = {name: value for name, value in values.items() if name in type(settings).model_fields}
    return settings.parse(settings.model_dump(exclude_unset=True) | own)


def _nodes(root: Element, ours_only: bool) -> list[Element]:
    """The elements whose children are our gadgets."""
    stream = root.find("stream")
    if stream is None:
        return [root]
    for astray in (*root.findall("gadget"), *root.findall("property"), *root.findall("stream")[1:]):
        raise fault(astray, f"this <{astray.tag}> would do nothing: it belongs in a node's <configuration>")
    nodes = []
    for element in stream:
        if _is_ours(element):
            expect(
                element, once=["execute", "connect", "configuration", "readers", "writers"], attributes=element.attrib
            )
            nodes += element.findall("configuration")
        elif not ours_only:
            raise fault(element, f"only Gadgetron can run this <{element.tag}>: it is no node of {LAUNCHER}")
    if not nodes:
        raise fault(stream, "the stream has no <external> node with gadgets in its <configuration>")
    return nodes


def _is_ours(element: Element) -> bool:
    execute = element.find("execute")
    if execute is not None:
        return execute.get("name", "").strip() == LAUNCHER
    return element.tag == "external" and element.find("configuration/gadget") is not None


def _part(node: Element) -> str:
    part = node.get("part", WHOLE).strip().lower()
    if part not in PARTS:
        raise fault(node, f"part cannot be {quoted(part)}{nearest(part, PARTS)}")
    return part


def _check_parts(nodes: list[Element]) -> None:
    due = [WHOLE] if len(nodes) == 1 else [FIRST, *[MIDDLE] * (len(nodes) - 2), LAST]
    for number, (node, part) in enumerate(zip(nodes, due, strict=True), 1):
        if _part(node) != part:
            raise fault(node, f'node {number} of {len(nodes)} must have part="{part}"')


def _gadget(element: Element) -> type[Gadget]:
    name = text_of(element, "name")
    if not (gadget := find_gadget(name)):
        raise fault(element, f"unknown gadget {quoted(name)}{nearest(name, gadget_names())}")
    return gadget


def _stage(element: Element, folder: Folder) -> tuple[type[Gadget], Settings]:
    gadget = _gadget(element)
    expect(element, "property", once=["name"], attributes=["name"])
    return gadget, _settings(gadget.settings_type, element, folder)


def _settings(group: type[S], parent: Element, folder: Folder) -> S:
    elements: dict[str, Element] = {}
    for element in parent.findall("property"):
        expect(element, once=KEYS, attributes=KEYS)
        name = text_of(element, "name")
        if elements.setdefault(name, element) is not element:
            raise fault(element, f"{name} is set twice")
    with _located(elements):
        settings = group.parse({name: text_of(element, "value") for name, element in elements.items()})
    paths = {name: value for name, value in settings if isinstance(value, Path)}
    paths = {name: _file(path, folder, elements.get(name, parent)) for name, path in paths.items()}
    return settings.model_copy(update=paths)


def _file(path: Path, folder: Folder, element: Element) -> Path:
    if callable(folder):
        return folder(path)
    try:
        return folder / path.expanduser()
    except RuntimeError:
        raise fault(element, f"there is no home folder {quoted(path.parts[0])}") from None


@contextmanager
def _located(elements: dict[str, Element]) -> Iterator[None]:
    try:
        yield
    except SettingError as error:
        homes = [name for name, gadget in GADGETS.items() if error.name in gadget.settings_type.model_fields]
        astray = homes and str(error).startswith("unknown")
        raise fault(elements[error.name], f"{error.name} belongs to {homes[0]}" if astray else str(error)) from None


def _check_order(elements: list[Element]) -> None:
    for index, cause in misplaced([_gadget(element) for element in elements]):
        raise fault(elements[index], cause)
