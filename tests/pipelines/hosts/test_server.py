"""The server's side of the protocol, with gadgets that cost nothing."""

import socket
import struct
import threading
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest

from gadgets.gadget import Gadget
from gadgets.messages import Pictures
from gadgets.registry import GADGETS
from ksregnet_core.formats import tcp, wire
from ksregnet_core.formats.header import Space, header_xml
from ksregnet_core.formats.images import to_image
from ksregnet_core.formats.messages import Close, ConfigName, Error, Header, Image, Query, Response, Text
from ksregnet_core.geometry import Geometry
from ksregnet_core.settings import Settings
from ksregnet_core.stream.spokes import Spokes
from pipelines.chain import Chain
from pipelines.hosts import server as server_module
from pipelines.hosts.mrd import Conversation
from pipelines.loader import parse_pipeline
from pipelines.worker import MOST_WAITING
from tests.support.labelled_scans import header, readouts
from tests.support.servers import PATIENCE_S, at_work, config, converse, dial, listening, serving

TRANSCRIPTS = Path(__file__).parents[2] / "ksregnet_core/formats/transcripts"
FRAMES = 10
HEADER, SPOKES = Header(header_xml(header())), list(readouts(12 + 4 * FRAMES))


class StampSettings(Settings):
    side: int = 2
    fail_at: int = -1
    first_index: int = 0


class Stamp(Gadget):
    """An image for each frame."""

    name, settings_type = "stamp", StampSettings

    def process(self, message):
        if isinstance(message, Spokes) and not message.is_lead_in:
            frame, shape = message.timing.frame, (1, self.settings.side, self.settings.side)
            if frame == self.settings.fail_at:
                raise ZeroDivisionError("no denominator")
            index, grid = self.settings.first_index + frame, Geometry(shape, (1, 1, 1))
            yield Pictures(lambda: [to_image(np.zeros(shape), grid, 1, {"frame": frame}, image_index=index)])
        yield message


def stamping(late_frames="keep", **properties):
    return config(
        ("spoke_accumulator", {"spokes": 4, "prior_spokes": 12}), ("stamp", properties), late_frames=late_frames
    )


def frames_in(answers):
    return [int(message.meta["frame"]) for message in answers if isinstance(message, Image)]


def complaint(answers):
    *_, text, close = answers
    assert isinstance(close, Close) and text.text.startswith("[ksregnet] ERROR: ")
    return text.text


def assert_serves(server):
    assert frames_in(converse(server, [stamping(), HEADER, *SPOKES, Close()])) == list(range(FRAMES))


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(GADGETS, Stamp.name, Stamp)


@pytest.fixture(scope="module")
def server():
    with serving() as running:
        yield running


@pytest.fixture
def impatient():
    """Its clients write before it is set to work, so that a slow machine is not taken for a stall."""
    with listening(idle_s=1, stall_s=1, most_scans=1) as server:
        yield server


def test_it_listens_on_loopback_and_answers_the_recorded_query(server):
    assert server.address.startswith("mrd://127.0.0.1:")
    recorded = (TRANSCRIPTS / "query_client_to_server.bin").read_bytes()
    with dial(server) as connection:
        connection.write(recorded)
        assert list(connection) == [Response(wire.decode(recorded[:-2]).correlation_id, version("ksregnet")), Close()]


def test_the_recorded_client_cannot_have_its_python_module_run(server):
    with dial(server) as connection:
        connection.write((TRANSCRIPTS / "client_to_server.bin").read_bytes())
        assert "only Gadgetron can run" in complaint(list(connection))


def test_queries_and_text_may_come_anywhere(server, caplog):
    first, later = Query(1, "ksregnet::pipelines"), Query(2, "what")
    said = [first, Text("Jane Doe"), stamping(), HEADER, *SPOKES[:20], later, Text("Jane Doe"), *SPOKES[20:], Close()]
    answers = converse(server, said)
    names, unknown = (message for message in answers if isinstance(message, Response))
    assert "ksregnet_2d.xml" in names.text.split() and unknown == Response(2, "Unknown query")
    assert frames_in(answers) == list(range(FRAMES)) and len(answers) == FRAMES + 3
    assert "Doe" not in caplog.text


def test_a_failing_gadget_is_named_after_the_frames_before_it(server):
    answers = converse(server, [stamping(fail_at=3), HEADER, *SPOKES, Close()])
    assert frames_in(answers) == [0, 1, 2]
    assert "stamp failed with ZeroDivisionError: no denominator" in complaint(answers)


def test_the_error_reaches_a_client_that_goes_on_sending(server):
    bulk = to_image(np.zeros((1, 1024, 1024)), Geometry((1, 1024, 1024), (1, 1, 1)))
    assert "The shipped pipelines are" in complaint(converse(server, [ConfigName("default.xml"), HEADER, *[bulk] * 8]))


def test_the_image_counter_wraps_and_the_frame_number_does_not(server):
    images = converse(server, [stamping(first_index=65_530), HEADER, *SPOKES, Close()])[:-1]
    assert [image.head.image_index for image in images] == [*range(65_530, 65_536), *range(4)]
    assert frames_in(images) == list(range(FRAMES))


HUGE = Space((1, 60_000, 60_000), (5, 300, 300))
FLAT = replace(header(), recon=Space(header().recon.shape, (5, 0.01, header().recon.fov_mm[2])))
OPENING = wire.encode(stamping()) + wire.encode(HEADER)
SPOKE = wire.encode(SPOKES[0])
BAD_STREAMS = {
    "unknown MRD message id 2000": OPENING + struct.pack("<H", 2000),
    "the limit is 16 MiB": struct.pack("<HI", 2, 2**32 - 1),
    "the limit is 64 MiB": OPENING + SPOKE[:36] + b"\xff" * 6 + SPOKE[42:] + bytes(2**19),
    "2,048 voxels a side": wire.encode(stamping()) + wire.encode(Header(header_xml(replace(header(), recon=HUGE)))),
    "in mm, not metres": b"".join(map(wire.encode, [stamping(), Header(header_xml(FLAT)), *SPOKES[:16]])),
    "does not begin with a pipeline": wire.encode(HEADER),
    "not followed by an MRD header": wire.encode(stamping()) + wire.encode(Close()),
    "not readable XML": wire.encode(stamping()) + wire.encode(Header(b"<a")),
    "a second pipeline": OPENING * 2,
    "no imaging readouts": OPENING + wire.encode(Close()),
}


@pytest.mark.parametrize("cause", BAD_STREAMS)
def test_a_bad_stream_ends_in_words_and_the_server_lives_on(server, cause):
    with dial(server) as connection:
        connection.write(BAD_STREAMS[cause])
        assert cause in complaint(list(connection))
    assert_serves(server)


def test_clients_that_stall_are_dropped(impatient):
    sent = {b"": "sent nothing for 1 s", OPENING[:50]: "in the middle of a message"}
    with dial(impatient) as first, dial(impatient) as second, dial(impatient) as scanning:
        for connection, start in zip((first, second, scanning), (*sent, OPENING + SPOKE), strict=True):
            connection.write(start)
        with at_work(impatient):
            for connection, cause in zip((first, second, scanning), (*sent.values(), "sent nothing"), strict=True):
                assert cause in complaint(list(connection))


@pytest.fixture
def failures(monkeypatch):
    """Waits for the next conversation to end, and gives its failure."""
    ended, causes = threading.Semaphore(0), []

    class Watched(Conversation):
        def __exit__(self, *exception):
            handled = super().__exit__(*exception)
            causes.append(self.failure)
            ended.release()
            return handled

    monkeypatch.setattr(server_module, "Conversation", Watched)
    return lambda: ended.acquire(timeout=PATIENCE_S) and causes.pop(0)


@pytest.mark.parametrize(("tail", "cause"), [(b"", "without its closing message"), (SPOKE[:100], "cut off")])
def test_a_client_that_vanishes_frees_its_place(failures, tail, cause):
    with serving(most_scans=1) as server:
        with dial(server) as connection:
            connection.write(OPENING + SPOKE + tail)
        assert cause in failures()
        assert_serves(server)


def test_a_client_that_never_reads_frees_its_place(impatient, failures):
    with dial(impatient) as connection:
        connection.write(b"".join(map(wire.encode, [stamping(side=1024), HEADER, *SPOKES, Close()])))
        with at_work(impatient):
            assert "has not read" in failures()
            impatient._idle_s = impatient._stall_s = PATIENCE_S
            assert_serves(impatient)


def test_scans_run_side_by_side_up_to_the_limit():
    with serving(most_scans=2) as server, dial(server) as first, dial(server) as second:
        for connection in (first, second):
            connection.write(b"".join(map(wire.encode, [stamping(), HEADER, *SPOKES[:16]])))
            assert frames_in([connection.receive()]) == [0]
        assert "at most 2 scans" in complaint(converse(server, [stamping(), HEADER]))
        assert converse(server, [Query(1, "gadgetron::info::python"), Close()])[0].text == "1"
        for connection in (second, first):
            connection.write(b"".join(map(wire.encode, [*SPOKES[16:], Close()])))
            assert frames_in(connection) == list(range(1, FRAMES))
        assert_serves(server)


@pytest.fixture
def ends():
    with (
        tcp.listen(port=0) as listener,
        tcp.connect(tcp.address_of(listener), PATIENCE_S) as peer,
        tcp.Connection(listener.accept()[0]) as ours,
    ):
        yield peer, ours


def test_every_connection_sends_at_once(ends):
    assert all(end._socket.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY) for end in ends)


def test_a_node_reports_an_error_as_gadgetron_needs_it(ends):
    peer, ours = ends
    peer.write((TRANSCRIPTS / "server_to_python.bin").read_bytes())
    with Conversation(ours, node=True) as conversation:
        conversation.opening()
        raise tcp.InputError("example failure in node")
    assert ours.finished
    assert b"".join(map(wire.encode, peer)) == (TRANSCRIPTS / "error_python_to_server.bin").read_bytes()
    assert wire.decode((TRANSCRIPTS / "error_python_to_server.bin").read_bytes()[:-2]) == Error(conversation.failure)


def test_slow_images_hold_back_no_frame_and_do_not_pile_up(ends, monkeypatch):
    (peer, ours), all_seen, seen = ends, threading.Event(), []
    monkeypatch.setattr(f"{__name__}.to_image", lambda *a, make=to_image, **k: all_seen.wait(60) and make(*a, **k))
    chain = Chain(parse_pipeline(stamping("skip").xml, "test", Path()))
    peer.write(OPENING + b"".join(map(wire.encode, SPOKES[:16])))

    def sink(message):
        if isinstance(message, Spokes) and not message.is_lead_in:
            seen.append(message.timing.frame)
            peer.write(b"".join(map(wire.encode, SPOKES[12 + 4 * len(seen) :][:4] or [Close()])))
        elif isinstance(message, Close):
            all_seen.set()

    with Conversation(ours, node=False) as conversation:
        conversation.opening()
        conversation.feed(chain, sink)
    assert seen == list(range(FRAMES))
    assert frames_in(peer) == list(range(MOST_WAITING))
    assert chain.facts()["frames_not_sent"] == FRAMES - MOST_WAITING
