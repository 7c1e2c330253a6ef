import re

import ismrmrd
import numpy as np
import pytest

from ksregnet_core.errors import InputError
from ksregnet_core.formats.header import Limit, ScanHeader, Space, header_xml, parse_header

XML = """<?xml version="1.0" encoding="UTF-8"?>
<ismrmrdHeader xmlns="http://www.ismrm.org/ISMRMRD">
<subjectInformation><patientName>SECRET</patientName></subjectInformation>
<encoding>
<encodedSpace><matrixSize><x>384</x><y>160</y><z>1</z></matrixSize>
<fieldOfView_mm><x>720</x><y>300</y><z>8</z></fieldOfView_mm></encodedSpace>
<reconSpace><matrixSize><x>192</x><y>156</y><z>1</z></matrixSize>
<fieldOfView_mm><x>360</x><y>312</y><z>8</z></fieldOfView_mm></reconSpace>
<encodingLimits><slice><minimum>0</minimum><maximum>10</maximum><center>5</center></slice><set/></encodingLimits>
<trajectory>radial</trajectory>
<trajectoryDescription><identifier>golden</identifier>
<userParameterDouble><name>step</name><value>111.25</value></userParameterDouble></trajectoryDescription>
</encoding>
<sequenceParameters><TR>49.32</TR><TR>7</TR><echo_spacing>2.74</echo_spacing></sequenceParameters>
<userParameters><userParameterLong><name>PilotTone</name><value>1</value></userParameterLong>
<userParameterString><name>note</name><value>Läsion &lt;b&gt;</value></userParameterString></userParameters>
</ismrmrdHeader>"""
EXPECTED = ScanHeader(
    Space((1, 160, 384), (8, 300, 720)),
    Space((1, 156, 192), (8, 312, 360)),
    "radial",
    {"slice": Limit(0, 10, 5)},
    tr_ms=49.32,
    echo_spacing_ms=2.74,
    trajectory_identifier="golden",
    trajectory_parameters={"step": 111.25},
    user_parameters={"PilotTone": 1, "note": "Läsion <b>"},
)


@pytest.mark.parametrize(
    "xml",
    [
        XML.encode(),
        XML.encode() + b"\0",
        XML.encode() + b"\0the rest of a buffer\x07",
        XML.replace("\n", "\r\n").encode("utf-8-sig"),
        b"\n  " + XML.encode(),
        XML.replace("UTF-8", "ISO-8859-1").encode("latin-1"),
        XML.replace("UTF-8", "Shift_JIS").replace("SECRET", "山田").replace("ä", "&#228;").encode("shift_jis"),
        XML.replace("UTF-8", "UTF-16").encode("utf-16"),
        XML.replace(' xmlns="http://www.ismrm.org/ISMRMRD"', "").encode(),
        XML.replace("<encoding>", '<v:note xmlns:v="v"><TR>1</TR></v:note><!-- x --><encoding><odd/>').encode(),
        XML.replace("<z>1</z>", "").replace(">radial<", "> Radial\n<").replace(">384<", "> 384.0 <").encode(),
    ],
    ids=range(11),
)
def test_headers_as_scanners_write_them(xml):
    header = parse_header(xml)
    assert header == EXPECTED
    assert header.recon.spacing_mm == (8, 2, 1.875) and header.limits["slice"].count == 11
    assert "SECRET" not in repr(header)


def test_optional_blocks_may_be_missing():
    bare = re.sub(
        r"<(sequenceParameters|userParameters|encodingLimits|trajectoryDescription)>.*</\1>", "", XML, flags=re.S
    )
    assert parse_header(bare.encode()) == ScanHeader(EXPECTED.encoded, EXPECTED.recon, "radial")


@pytest.mark.parametrize(
    ("xml", "words"),
    [
        (re.sub("<encoding>.*</encoding>", "", XML, flags=re.S), "`encoding`"),
        (XML.replace("<x>192</x>", "<x>0</x>"), "reconSpace/matrixSize/x"),
        (XML.replace("<x>192</x>", "<x>1e12</x>"), "reconSpace/matrixSize/x"),
        (XML.replace("<x>720</x>", "<x>nan</x>"), "encodedSpace/fieldOfView_mm/x"),
        (XML.replace("</patientName>", ""), "not readable XML"),
        (XML.replace("UTF-8", "no-such"), "not readable XML"),
        ("", "not readable XML"),
    ],
    ids=range(7),
)
def test_bad_headers_are_refused_by_name(xml, words):
    with pytest.raises(InputError, match=words) as caught:
        parse_header(xml.encode())
    assert "SECRET" not in str(caught.value)


def test_ismrmrd_reads_what_we_write():
    xml = header_xml(EXPECTED)
    theirs = ismrmrd.xsd.CreateFromDocument(xml)
    space = theirs.encoding[0].reconSpace
    assert (space.matrixSize.x, space.matrixSize.y, space.fieldOfView_mm.x) == (192, 156, 360)
    assert theirs.encoding[0].encodingLimits.slice.maximum == 10 and theirs.sequenceParameters.TR == [49.32]
    assert theirs.userParameters.userParameterString[0].value == "Läsion <b>"
    assert parse_header(xml) == EXPECTED


def test_numpy_numbers_are_written_as_numbers():
    space = Space(tuple(np.array([1, 8, 8])), tuple(np.array([5.0, 16, 16])))
    parameters = {"a": np.int64(3), "b": np.float32(0.5)}
    header = ScanHeader(
        space, space, "goldenangle", coils=np.int64(4), field_strength_t=np.float64(1.5), user_parameters=parameters
    )
    assert parse_header(header_xml(header)) == header
