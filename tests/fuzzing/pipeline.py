"""Pipeline XML, which is also the file of settings, as `track`, the server and a Gadgetron node read it."""

import json
from functools import partial
from xml.etree import ElementTree

from gadgets.registry import GADGETS
from ksregnet_core.formats.messages import Config
from ksregnet_core.settings import ChainSettings
from pipelines.hosts.catalogue import Catalogue
from pipelines.loader import PARTS, SHIPPED, parse_node, parse_pipeline
from tests.fuzzing.mutations import spoiled_xml, word

GROUPS = {None: ChainSettings} | {name: gadget.settings_type for name, gadget in GADGETS.items()}
VOCABULARY = [*GADGETS, *PARTS, *(name for group in GROUPS.values() for name in group.model_fields)]
SEEDS = [path.read_bytes() for path in sorted(SHIPPED.glob("*.xml"))]
VALUES = {
    "angles": "golden",
    "conjugate": "true",
    "contours_fit": "false",
    "device": "cuda:0",
    "extra_images": "field, coil_maps",
    "late_frames": "keep",
    "method": "iterated",
    "sphere": "-70,10,5,8",
    "structures": '"Läsion, links",PTV',
}
CATALOGUE = Catalogue({"threads": 1, "prior_spokes": 55})


def case(rng, folder):
    root = ElementTree.fromstring(rng.choice(SEEDS))
    nodes = root.findall("stream/external/configuration")
    for _ in range(rng.randrange(5)):
        node = rng.choice(nodes)
        _set_something(rng, rng.choice([node, *node.findall("gadget")]))
    xml = spoiled_xml(rng, rng.choice([root, root, rng.choice(nodes)]), VOCABULARY)
    return partial(_read, rng.randrange(4), xml, folder)


def _set_something(rng, parent):
    name = rng.choice(list(GROUPS[parent.get("name")].model_fields) or ["spokes"])
    if parent.find(f"property[@name='{name}']") is not None:
        return
    value = VALUES.get(name, "21")
    parts = {"name": name, "value": word(rng, value) if rng.random() < 0.2 else value}
    if rng.random() < 0.8:
        ElementTree.SubElement(parent, "property", parts)
        return
    element = ElementTree.SubElement(parent, "property")
    for tag, text in parts.items():
        ElementTree.SubElement(element, tag).text = text


def _read(way, xml, folder):
    if way == 0:
        pipeline, _ = parse_node(xml, "a node", folder)
    elif way == 1:
        pipeline = CATALOGUE.pipeline(Config(xml))
    else:
        pipeline = parse_pipeline(xml, "mine.xml", folder, ours_only=way == 2)
    assert pipeline.stages
    assert pipeline.overridden({}) == pipeline
    json.dumps(pipeline.values(), allow_nan=False)  # as run.json holds them
