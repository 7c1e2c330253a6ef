"""XML that a person typed, as elements that know their lines. Nothing in it is passed over without a word."""

from collections.abc import Collection
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from ksregnet_core import limits
from ksregnet_core.errors import InputError, nearest, quoted

LINE = " line"  # the attribute in which an element keeps its line number; no XML name can clash with it


def parse_tree(xml: bytes) -> Element:
    limits.PIPELINE_BYTES.check(len(xml), "the XML")
    builder, parser = TreeBuilder(), expat.ParserCreate()
    body = xml.removeprefix(b"\xef\xbb\xbf").lstrip()
    blank = xml[: len(xml) - len(body)].count(b"\n")
    if b"\0" not in body[:4]:  # some clients send a C string's end too; in UTF-16 it would be half a character
        body = body.rstrip(b"\0")

    def start(tag: str, attributes: dict[str, str]) -> None:
        builder.start(tag, attributes | {LINE: str(blank + parser.CurrentLineNumber)})

    def refuse_doctype(*_: object) -> None:
        raise InputError(f"line {blank + parser.CurrentLineNumber}: a pipeline has no DOCTYPE")

    parser.StartElementHandler, parser.EndElementHandler = start, builder.end
    parser.CharacterDataHandler, parser.StartDoctypeDeclHandler = builder.data, refuse_doctype
    try:
        parser.Parse(body, True)
    except InputError:
        raise
    except expat.ExpatError as error:
        raise InputError(f"line {blank + error.lineno}: not XML: {expat.ErrorString(error.code)}") from None
    except (LookupError, ValueError):
        raise InputError(f"line {blank + 1}: its encoding cannot be read: save it as UTF-8") from None
    return builder.close()


def expect(parent: Element, *tags: str, once: Collection[str] = (), attributes: Collection[str] = ()) -> None:
    """Refuse children but `tags` and at most one of each of `once`, other attributes, and loose text."""
    known, seen = [*tags, *once], set()
    for child in parent:
        if child.tag not in known:
            raise fault(child, f"unexpected <{child.tag}>{nearest(child.tag, known)}")
        if child.tag in once and child.tag in seen:
            raise fault(child, f"<{parent.tag}> has a second <{child.tag}>")
        seen.add(child.tag)
    for name in parent.attrib:
        if name not in (LINE, *attributes) and not name.startswith(("xmlns", "xsi:", "xml:")):
            advice = "; a setting is a <property>" if "property" in tags else nearest(name, attributes)
            raise fault(parent, f"<{parent.tag}> has no attribute {quoted(name)}{advice}")
    for before, text in [(parent, parent.text), *((child, child.tail) for child in parent)]:
        if text and text.strip():
            raise fault(before, f"stray text {quoted(text.strip())} follows <{before.tag}>")


def text_of(element: Element, key: str) -> str:
    """Gadgetron takes a name or value as an attribute or as a child element, and not as both."""
    child = element.find(key)
    if child is not None and (key in element.attrib or len(child)):
        raise fault(element, f"<{element.tag}> has more than one {key}")
    if not (text := (element.get(key) or element.findtext(key) or "").strip()):
        raise fault(element, f"<{element.tag}> has no {key}")
    return text


def fault(element: Element, cause: str) -> InputError:
    return InputError(f"line {element.get(LINE)}: {cause}")
