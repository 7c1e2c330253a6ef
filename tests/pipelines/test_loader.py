from pathlib import Path
from xml.etree import ElementTree

import pytest

from ksregnet_core.errors import InputError
from pipelines.loader import SHIPPED, load_pipeline, parse_pipeline

XML = """<?xml version="1.0" encoding="UTF-8"?>
<configuration>
  <property name="late_frames" value="keep"/>
  <gadget name="spoke_accumulator">
    <property name="spokes" value="5"/>
    <property name="conjugate" value="true"/>
  </gadget>
  <gadget name="inverse_nufft"/>
  <gadget name="ksregnet_registration"><property name="method" value="iterated"/></gadget>
  <gadget name="contour_propagation"><property name="contours" value="gtv.nii"/></gadget>
</configuration>
"""


def parsed(text):
    return parse_pipeline(text.encode(), "mine.xml", Path("site"))


@pytest.mark.parametrize("name", ["ksregnet_2d.xml", "ksregnet_3d.xml"])
def test_shipped_pipelines_name_each_gadget_inside_one_external_node(name):
    gadgets = ["spoke_accumulator", "inverse_nufft", "ksregnet_registration", "contour_propagation", "gate"]
    assert [gadget.name for gadget, _ in load_pipeline(name).stages] == gadgets
    root = ElementTree.parse(SHIPPED / name)
    assert root.findtext("version") == "2"
    inner = ElementTree.tostring(root.find("stream/external/configuration"))
    assert parse_pipeline(inner, name, SHIPPED) == load_pipeline(name)


def test_properties_reach_their_gadgets_and_flags_override_them():
    values = parsed(XML).overridden({"spokes": "9", "extra_images": "field, undersampled"}).values()
    assert (values["spokes"], values["conjugate"], values["late_frames"]) == (9, True, "keep")
    assert (values["contours"], values["extra_images"]) == (str(Path("site/gtv.nii")), ["field", "undersampled"])
    with pytest.raises(InputError, match="spokes cannot be 'many'"):
        parsed(XML).overridden({"spokes": "many"})


def test_as_people_type_it():
    typed = XML.replace('"true"', '" True "').replace('"spokes"', '" spokes"').replace("\n", "\r\n")
    typed = typed.replace(
        '<property name="method" value="iterated"/>',
        "<property><name>method</name>\n<value> iterated\n</value></property>",
    )
    typed = typed.replace('"keep"', '"Keep"').replace(" iterated", "Iterated").replace('"5"', "'5.0\u00a0'")
    assert parsed("\ufeff\r\n " + typed) == parsed(XML)
    assert parsed(XML + "\0") == parsed(XML)  # as some clients send it
    assert parsed(XML).overridden({"angles": " Tiny-Golden ", "device": "CPU"}).values()["angles"] == "tiny-golden"


@pytest.mark.parametrize("encoding", ["UTF-16", "windows-1252", "ISO-8859-1"])
def test_the_encoding_that_it_declares(encoding):
    text = XML.replace("gtv", "Läsion")
    assert parse_pipeline(text.replace("UTF-8", encoding).encode(encoding), "mine.xml", Path("site")) == parsed(text)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("<stream>", '<property name="threads" value="2"/><stream>', "this <property> would do nothing"),
        ("</stream>", "</stream><stream/>", "this <stream> would do nothing"),
        ("</external>", "<configuration/></external>", "<external> has a second <configuration>"),
    ],
)
def test_what_gadgetron_would_pass_over_is_refused(old, new, words):
    with pytest.raises(InputError, match=rf"line \d+: {words}"):
        parsed((SHIPPED / "ksregnet_2d.xml").read_text().replace(old, new))


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"spokes"', '"spoke"', "mine.xml, line 5: unknown property 'spoke'; the nearest is 'spokes'"),
        ('"5"', '"0"', "line 5: spokes cannot be '0': .* greater than or equal to 1"),
        ('"5"', '""', "line 5: <property> has no value"),
        ('"5"', '"10.000"', "line 5: spokes cannot be '10.000': write a whole number"),
        ('"5"', '"1,5"', "line 5: spokes cannot be '1,5'"),
        ('value="5"', 'vaule="5"', "line 5: <property> has no attribute 'vaule'; the nearest is 'value'"),
        ('value="5"/>', 'value="5"><value>9</value></property>', "line 5: <property> has more than one value"),
        ('"spoke_accumulator"', '"spoke_accumulator" stride="2"', "line 4: .*'stride'; a setting is a <property>"),
        ('value="5"/>', 'value="5"/> stride=2', "line 5: stray text 'stride=2'"),
        ('"gtv.nii"', '"~no-such-user/gtv.nii"', "line 10: there is no home folder '~no-such-user'"),
        ("UTF-8", "Shift_JIS", "line 1: .*save it as UTF-8"),
        ('"keep"', '"kep"', "line 3: .*'skip' or 'keep'; the nearest is 'keep'"),
        ('"iterated"', '"iterate"', "line 9: .*the nearest is 'iterated'"),
        ('"conjugate"', '"spokes"', "line 6: spokes is set twice"),
        ('"conjugate"', '"device"', "line 6: device belongs to ksregnet_registration"),
        ('"inverse_nufft"', '"InverseNUFFT"', "line 8: unknown gadget .*nearest is 'inverse_nufft'"),
        ('<gadget name="inverse_nufft"/>', "", "line 9: ksregnet_registration needs inverse_nufft before it"),
        ('<property name="spokes"', '<proprety name="spokes"', "line 5: unexpected <proprety>; the nearest is"),
        ("  </gadget>\n", "", "line 10: not XML: mismatched tag"),
        ("<configuration>", '<!DOCTYPE a [<!ENTITY b "c">]><configuration>', "line 2: a pipeline has no DOCTYPE"),
    ],
)
def test_a_fault_is_given_with_its_line(old, new, words):
    with pytest.raises(InputError, match=words):
        parsed(XML.replace(old, new))


def test_a_misspelt_pipeline():
    with pytest.raises(InputError, match=r"nearest is 'ksregnet_3d.xml'"):
        load_pipeline("ksregnet3d")
