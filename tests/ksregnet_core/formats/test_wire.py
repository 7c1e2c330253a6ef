import io
import struct
import tracemalloc
from pathlib import Path

import ismrmrd
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ksregnet_core.errors import InputError
from ksregnet_core.formats import messages as m
from ksregnet_core.formats import wire
from ksregnet_core.formats.header import parse_header
from tests.support.whole import read_messages

RECORDED = {path.stem: path.read_bytes() for path in sorted(Path(__file__).with_name("transcripts").glob("*.bin"))}


def decoded(stream):
    return list(read_messages(io.BytesIO(stream).read))


@pytest.mark.parametrize("name", RECORDED)
@pytest.mark.parametrize("most", [1, 7, 10**6])
def test_recordings_encode_to_the_same_bytes_however_the_reads_are_split(name, most):
    stream = io.BytesIO(RECORDED[name])
    messages = read_messages(lambda size: stream.read(min(size, most)))
    assert b"".join(map(wire.encode, messages)) == RECORDED[name]


@pytest.mark.parametrize("name", ["client_to_server", "server_to_python"])
def test_recorded_spokes_are_the_point_source(name):
    config, header, noise, *spokes, close = decoded(RECORDED[name])
    assert b"<configuration" in config.xml and close == m.Close()
    assert parse_header(header.xml).recon.shape == (1, 16, 16)
    assert noise.head.flags == m.flag_mask(ismrmrd.ACQ_IS_NOISE_MEASUREMENT)
    assert spokes.pop(2).data.tolist() == [[0, 1, 2, 3], [4, 5, 6, 7]]
    assert [spoke.head.scan_counter for spoke in spokes] == list(range(1, 9))
    for index, spoke in enumerate(spokes):
        k = (np.arange(32) - 16) / 32 * np.exp(1j * np.radians(111.246 * index))
        np.testing.assert_allclose(spoke.trajectory @ [1, 1j], k, atol=1e-4)
        np.testing.assert_allclose(
            spoke.data, np.outer([1, 0.5j], np.exp(-2j * np.pi * (3 * k.real - 2 * k.imag))), atol=1e-3
        )


def test_recorded_images_have_the_same_meta_with_or_without_the_servers_nul():
    sent, forwarded = decoded(RECORDED["python_to_server"])[0], decoded(RECORDED["server_to_client"])[0]
    assert forwarded.attributes.endswith(b"\0")
    assert sent.meta == forwarded.meta and len(sent.meta) == 4
    assert np.unravel_index(forwarded.data.argmax(), forwarded.data.shape) == (0, 0, 6, 11)


def test_recorded_words():
    assert decoded(RECORDED["error_python_to_server"])[0] == m.Error("example failure in node")
    assert "example failure in node" in decoded(RECORDED["error_server_to_client"])[0].text
    query, response = decoded(RECORDED["query_client_to_server"])[0], decoded(RECORDED["query_server_to_client"])[0]
    assert query.text == "gadgetron::version" and response == m.Response(query.correlation_id, "4.7.2")


@given(st.integers(1, 5), st.integers(0, 40), st.integers(0, 4), st.integers(0, 2**32 - 1))
def test_readouts_match_ismrmrd(coils, samples, columns, counter):
    rng = np.random.default_rng(counter)
    data = (rng.normal(size=(samples, coils, 2)) @ [1, 1j]).T  # double precision, and strided
    trajectory = rng.normal(size=(samples, columns))
    theirs = ismrmrd.Acquisition.from_array(data, trajectory, scan_counter=counter, position=(1, 2, 3))
    theirs.idx.slice = counter % 2**16
    ours = m.Acquisition.of(data, trajectory, scan_counter=counter, position=np.array([1, 2, 3]), slice=counter)
    assert wire.encode(ours) == struct.pack("<H", 1008) + theirs.to_bytes()
    back = wire.decode(wire.encode(ours))
    assert np.array_equal(back.data, theirs.data) and np.array_equal(back.trajectory, theirs.traj)


@pytest.mark.parametrize("dtype", ["u2", "i2", "u4", "f4", "f8", "c8", "c16"])
def test_images_match_ismrmrd(dtype):
    data = np.arange(120).reshape(2, 3, 4, 5).astype(dtype)
    theirs = ismrmrd.Image.from_array(data, transpose=False)
    theirs.meta = {"name": "Läsion <b>", "several": ["1", "2"]}
    stream = struct.pack("<H", 1022) + theirs.to_bytes()
    ours = wire.decode(stream)
    assert ours.data.dtype == dtype and np.array_equal(ours.data, data) and ours.meta == theirs.meta
    assert wire.encode(ours) == stream


def test_int32_images_take_four_bytes_a_pixel():
    head = ismrmrd.ImageHeader(data_type=ismrmrd.DATATYPE_INT, channels=1, matrix_size=(3, 1, 1))
    stream = struct.pack("<H", 1022) + bytes(head) + struct.pack("<Q3i", 0, -1, 0, 70000)
    assert wire.decode(stream).data.ravel().tolist() == [-1, 0, 70000]
    assert wire.encode(wire.decode(stream)) == stream


@given(st.text(st.characters(codec="utf-8", min_codepoint=1), max_size=50), st.integers(0, 2**64 - 1))
def test_words_survive(text, number):
    for message in m.ConfigName(text), m.Text(text), m.Error(text), m.Query(number, text), m.Response(number, text):
        assert wire.decode(wire.encode(message)) == message


def test_a_pipeline_name_is_padded_to_1024_bytes():
    assert wire.encode(m.ConfigName("a.xml")) == b"\1\0a.xml" + bytes(1019)
    with pytest.raises(InputError, match="limit"):
        wire.encode(m.ConfigName("a" * 1024))


@pytest.mark.parametrize("name", RECORDED)
def test_every_cut_is_refused(name):
    for length in range(0, len(RECORDED[name]), 1 + len(RECORDED[name]) // 200):
        with pytest.raises(InputError, match=r"cut off|without its closing"):
            decoded(RECORDED[name][:length])


@pytest.mark.parametrize(
    ("stream", "words"),
    [
        (struct.pack("<H", 2000), "unknown MRD message id 2000"),
        (struct.pack("<HI", 3, 2**32 - 1), "limit"),
        (struct.pack("<HQ", 8, 2**63), "limit"),
        (b"\xf0\3" + bytes(ismrmrd.AcquisitionHeader(number_of_samples=65535, active_channels=65535)), "limit"),
        (b"\xfe\3" + bytes(ismrmrd.ImageHeader(data_type=5, channels=9, matrix_size=(9999,) * 3)) + bytes(8), "limit"),
        (b"\xfe\3" + bytes(ismrmrd.ImageHeader(data_type=5, channels=1, matrix_size=(700,) * 3)) + bytes(8), "cut off"),
        (b"\xfe\3" + bytes(ismrmrd.ImageHeader(data_type=99)) + bytes(8), "data type 99"),
        (b"\4\0\4\0", "stray"),
        (struct.pack("<H", 1030), "1030 is a bare array"),
        (b"\xf0\3" + bytes(ismrmrd.AcquisitionHeader(flags=1 << 53)) + bytes(99), "compressed"),
    ],
    ids=range(10),
)
def test_absurd_messages_are_refused_without_taking_memory(stream, words):
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=words):
            wire.decode(stream)
        assert tracemalloc.get_traced_memory()[1] < 4 * wire.MIB
    finally:
        tracemalloc.stop()


def test_an_array_that_contradicts_its_header_is_not_sent():
    readout = m.Acquisition.of(np.ones((2, 8)))
    readout.data = readout.data[:1]
    with pytest.raises(InputError, match=r"\(1, 8\).*\(2, 8\)"):
        wire.encode(readout)
    with pytest.raises(InputError, match="65535"):
        m.Acquisition.of(np.ones((1, 2**16)))
