"""The MRD header, read and then put to use on the readouts that it was written for."""

from functools import partial
from xml.etree import ElementTree

from tests.fuzzing.mutations import spoiled_xml
from tests.fuzzing.scans import HEADERS, KINDS, accumulate, scan

VOCABULARY = ["cartesian", "spiral", "other", "goldenangle", "tiny-golden", "linear", "angle_step", "first_angle"]


def case(rng, _folder):
    kind = rng.choice(KINDS)
    root = ElementTree.fromstring(HEADERS[kind if rng.random() < 0.9 else rng.choice(KINDS)])
    xml = spoiled_xml(rng, root, VOCABULARY) + rng.choice([b"", b"", b"\0", b"\n\0\0"])
    return partial(accumulate, scan(kind, xml))
