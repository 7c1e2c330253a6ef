"""Ways to spoil numbers, words, bytes, binary headers and XML."""

import copy
import ctypes
import math
from xml.etree import ElementTree

EDGES = [0, 1, 2, 3, 7, 127, 128, 255, 256, 257, 2047, 2048, 2049, 2**15 - 1, 2**15, 2**16 - 1, 2**16]
INTEGERS = [*EDGES, -1, -2, 2**24, 2**31 - 1, 2**31, -(2**31), 2**32 - 1, 2**63 - 1, 2**63, 2**64 - 1]
FLOATS = [0.0, -0.0, 0.5, -1.0, 1e-3, 1e-9, 1e-38, 1e-320, 9999.0, 1e9, 3e38, 1e308, math.inf, -math.inf, math.nan]
WORDS = [
    *("", " ", "True", "none", "1,5", "1.000", "1e999", "0x10", "٣", "²", "9" * 5000, "x" * 140_000),
    *("=1+1", "<b>", "Läsion, links", "肝", "a\nb", "a\\b", '"', '"a', "'", "`", ",", "%s{0}", "\u2028", "\ufeff1"),
    *("~nobody-at-all/x", "..", "a/" * 3000, "\x01", "\0", "\ufffe"),
]
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "latin-1", "cp1252", "shift_jis", "gb2312", "cp037"]
ODD_ENCODINGS = ["utf-7", "hex", "rot13", "idna", "punycode", "undefined", "zlib", "unknown", ""]
LAUGHS = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(10))


def times(rng):
    """How many changes to make: mostly few, so that the input gets past the first checks."""
    return range(rng.choice([0, 1, 1, 1, 1, 2, 2, 3, 6]))


def integer(rng, old=0):
    return rng.choice([rng.choice(INTEGERS), rng.choice(EDGES), old + rng.randint(-3, 3), old * 2, rng.randrange(64)])


def real(rng, old=1.0):
    return rng.choice([rng.choice(FLOATS), -old, old + rng.gauss(0, 3), old * 10 ** rng.uniform(-4, 4)])


def word(rng, old=""):
    try:
        number = float(old)
    except ValueError:
        return rng.choice([rng.choice(WORDS), old.upper(), f" {old}\t", old[1:], old + rng.choice(WORDS)])
    whole = int(number) if math.isfinite(number) else 0
    return rng.choice([rng.choice(WORDS), str(integer(rng, whole)), str(integer(rng, whole)), str(real(rng, number))])


def damaged(rng, data, chance=1.0):
    """Bytes flipped, overwritten with a telling number, dropped, repeated or cut off."""
    if rng.random() >= chance:
        return data
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 8])):
        at, size = rng.randrange(len(data) + 1), rng.choice([1, 2, 4, 8])
        match rng.randrange(6):
            case 0:
                data[at : at + 1] = bytes(byte ^ 1 << rng.randrange(8) for byte in data[at : at + 1])
            case 1:
                data[at : at + size] = rng.randbytes(size)
            case 2:
                data[at : at + size] = (rng.choice(INTEGERS) % 256**size).to_bytes(size, "little")
            case 3:
                del data[at : at + size]
            case 4:
                data[at:at] = data[at : at + 16 * size] * rng.choice([1, 2, 50])
            case _:
                del data[at:]
    return bytes(data)


def rearranged(rng, items):
    """Drop, repeat or swap one of a list's items, in place."""
    if len(items):
        one, other = rng.randrange(len(items)), rng.randrange(len(items))
        match rng.randrange(3):
            case 0:
                del items[one]
            case 1:
                items.insert(other, copy.deepcopy(items[one]))
            case _:
                items[one], items[other] = items[other], items[one]


def spoil_field(rng, head):
    """Change one field of a ctypes structure."""
    name = rng.choice(head._fields_)[0]
    value = getattr(head, name)
    if isinstance(value, ctypes.Structure):
        spoil_field(rng, value)
    elif isinstance(value, ctypes.Array):
        index = rng.randrange(len(value))
        value[index] = (real if isinstance(value[index], float) else integer)(rng, value[index])
    else:
        setattr(head, name, (real if isinstance(value, float) else integer)(rng, value))


def spoiled_xml(rng, root, vocabulary=()):
    """The bytes of a tree whose values, names, shape and encoding have been tampered with."""
    for _ in times(rng):
        _spoil_element(rng, root, list(vocabulary))
    text = ElementTree.tostring(root, "unicode")
    match rng.randrange(40):
        case 0:
            text = f'<!DOCTYPE a [<!ENTITY e0 "ha">{LAUGHS}]>' + text.replace("</", "&e10;</", 1)
        case 1:
            text = text.replace("</", "<a>" * 5000 + "</a>" * 5000 + "</", 1)
        case 2:
            text = text.replace("><", ">\r\n<!-- a remark --><?note?><")
    if rng.random() < 0.8:
        return damaged(rng, text.encode(), 0.15)
    encoding = rng.choice(ENCODINGS)
    declared = rng.choice([encoding, encoding, rng.choice(ENCODINGS), rng.choice(ODD_ENCODINGS)])
    text = rng.choice(["", "", "\r\n "]) + f'<?xml version="1.0" encoding="{declared}"?>\n{text}'
    return damaged(rng, text.encode(encoding, "xmlcharrefreplace"), 0.15)


def _spoil_element(rng, root, vocabulary):
    elements = list(root.iter())
    element, leaf = rng.choice(elements), rng.choice([each for each in elements if not len(each)])

    def other(old):
        return rng.choice(vocabulary) if vocabulary and rng.random() < 0.25 else word(rng, old)

    match rng.randrange(8):
        case 0:
            rearranged(rng, rng.choice([each for each in elements if len(each)] or [root]))
        case 1:
            element.tag = rng.choice(elements).tag
        case 2:
            element.append(copy.deepcopy(rng.choice(elements)))
        case 3:
            element.set(rng.choice(["name", "value", "part", "other"]), other(""))
        case _ if leaf.attrib:
            key = rng.choice([*leaf.attrib, [*leaf.attrib][-1]])
            leaf.set(key, other(leaf.get(key)))
        case _:
            leaf.text = other(leaf.text or "")
