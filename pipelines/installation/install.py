"""Write the shipped pipelines, with a site's settings filled in, into Gadgetron's home."""

import re
from collections.abc import Mapping
from inspect import getfile
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import ksregnet_node
from ksregnet_core.errors import InputError
from ksregnet_core.formats.tcp import NODE_PORT, SCHEME, host_and_port
from pipelines.installation.home import Home
from pipelines.loader import SHIPPED, load_pipeline, parse_pipeline

PREFIX = "ksregnet"


def install(
    home: Home, settings: Mapping[str, Any], connect: str | None = None, prefix: str = PREFIX, overwrite: bool = False
) -> list[Path]:
    """Returns the files. If one is there already and differs, none is written unless `overwrite` is set."""
    if not re.fullmatch(r"\w[\w.-]*", prefix):
        raise InputError(f"{prefix!r} cannot begin a file's name: use letters, digits, _, . and -")
    files = {
        home.config / path.name.replace(PREFIX, prefix, 1): filled_in(path, settings, connect)
        for path in sorted(SHIPPED.glob("*.xml"))
    }
    launcher = Path(getfile(ksregnet_node))
    files[home.python / launcher.name] = launcher.read_bytes()
    changed = [path for path, content in files.items() if not (path.exists() and path.read_bytes() == content)]
    if not overwrite and (taken := [str(path) for path in changed if path.exists()]):
        raise InputError(
            f"nothing was installed, since other versions of these are there: {', '.join(taken)}. "
            "Replace them with --overwrite, or give the pipelines other names with --prefix"
        )
    for path in changed:
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(files[path])
    return list(files)


def filled_in(path: Path, settings: Mapping[str, Any], connect: str | None = None) -> bytes:
    """The pipeline with `settings` as its properties, and with its nodes at `connect` if that is given."""
    if not settings and not connect:
        return path.read_bytes()
    pipeline = load_pipeline(path).overridden(settings)
    parser = ElementTree.XMLParser(target=ElementTree.TreeBuilder(insert_comments=True))
    root = ElementTree.parse(path, parser).getroot()
    for node in root.iterfind("stream/external/configuration"):
        _set(node, settings, dict(pipeline.settings), here=True)
    for element, (_, group) in zip(root.iter("gadget"), pipeline.stages, strict=True):
        _set(element, settings, dict(group), here=not connect)
    if connect:
        host, port = host_and_port(SCHEME + connect.removeprefix(SCHEME), NODE_PORT)
        for element in root.findall("stream/external/execute"):
            element.tag, element.attrib = "connect", {"address": host, "port": str(port)}
    ElementTree.indent(root)
    xml = ElementTree.tostring(root, "UTF-8", xml_declaration=True) + b"\n"
    parse_pipeline(xml, path.name, SHIPPED)  # a value may hold what XML cannot
    return xml


def _set(owner: Element, typed: Mapping[str, Any], parsed: Mapping[str, Any], here: bool) -> None:
    """Files are named in full if the node runs `here`. A warm node looks for them in its own folders."""
    for name in sorted(typed.keys() & parsed.keys(), reverse=True):
        text = str(typed[name])
        if here and isinstance(parsed[name], Path):
            text = str(parsed[name].expanduser().absolute())
            if not Path(text).exists():
                raise InputError(f"{name}: there is no file {text}")
        element = owner.find(f"property[@name='{name}']")
        if element is None:
            owner.insert(0, element := Element("property", name=name))
        element.set("value", text)
