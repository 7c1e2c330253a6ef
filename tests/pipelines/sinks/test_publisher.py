import json
import socket
import time
from contextlib import closing

import numpy as np
import pyigtl
import pytest
import zmq

from ksregnet_core.errors import InputError
from ksregnet_core.formats import openigtlink
from ksregnet_core.formats.messages import Close
from ksregnet_core.gating import decision as why
from ksregnet_core.gating.decision import RECORDED
from pipelines.sinks.publisher import SEVERAL_SCANS, Publisher
from tests.support.decided_frames import decided

PATIENCE_S = 30


@pytest.fixture
def publisher():
    with Publisher("0", "0") as publisher:
        yield publisher


@pytest.fixture
def hear(publisher):
    """Waits for a message with the given values, from a subscriber that has had its first heartbeat."""

    def hear(**wanted):
        deadline = time.monotonic() + PATIENCE_S
        while time.monotonic() < deadline:
            if (state := subscriber.recv_json()).items() >= wanted.items():
                return state
        raise AssertionError(f"never heard {wanted}")

    with zmq.Context() as context, context.socket(zmq.SUB) as subscriber:
        subscriber.rcvtimeo, subscriber.linger = 1000 * PATIENCE_S, 0
        subscriber.subscribe(b"")
        subscriber.connect(publisher.addresses["zeromq"])
        hear(format="ksregnet-beam-1", beam=False, hold_reason=why.NO_SCAN)
        yield hear


def port_of(publisher):
    return int(publisher.addresses["openigtlink"].removeprefix("tcp://127.0.0.1:"))


def test_nothing_listens_unasked_and_a_taken_port_is_refused(publisher):
    with Publisher() as silent, silent.scan() as publish:
        publish(decided())
    assert silent.addresses == {}
    assert all(address.startswith("tcp://127.0.0.1:") for address in publisher.addresses.values())
    with pytest.raises(InputError, match="cannot publish on"):
        Publisher("0", publisher.addresses["zeromq"])


def test_a_node_that_gadgetron_starts_is_asked_through_its_environment(monkeypatch):
    monkeypatch.setenv("KSREGNET_PUBLISH_OPENIGTLINK", "0")
    monkeypatch.delenv("KSREGNET_PUBLISH_ZEROMQ", raising=False)
    with Publisher.from_environment() as publisher:
        assert list(publisher.addresses) == ["openigtlink"]


def test_a_decision_is_repeated_but_never_prolonged_and_ends_with_the_stream(publisher, hear):
    with publisher.scan() as publish:
        publish(decided(7))
        first, again = hear(beam=True), hear(beam=True)
        publish(Close())
        ended = hear(hold_reason=why.ENDED)
    assert (first["frame"], first["target"], first["in_plane_only"], first["outside_percent"]) == (7, "=Läsion", 1, 4)
    assert first["structures"]["=Läsion"] == {"position_mm": [1, -2, 3], "predicted_mm": [1.5, -1.5, 3.5]}
    assert (again["sequence"], again["frame"]) == (first["sequence"] + 1, 7)
    assert first["valid_until"] - first["sent_at"] > again["valid_until"] - again["sent_at"] > 500
    assert (ended["beam"], ended["valid_until"], ended.keys()) == (False, ended["sent_at"], first.keys())


def test_the_heartbeat_turns_to_hold_by_itself(publisher, hear):
    with publisher.scan() as publish:
        publish(decided(3, valid_s=0.05))
        assert not hear(frame=3, hold_reason=why.SILENT)["beam"]


@pytest.mark.parametrize(("error", "reason"), [(OSError("/Doe"), why.FAILED), (KeyboardInterrupt(), why.STOPPED)])
def test_any_error_holds(publisher, hear, error, reason):
    with pytest.raises(type(error)), publisher.scan() as publish:
        publish(decided())
        raise error
    assert not hear(hold_reason=reason)["beam"]


def test_a_file_or_a_second_scan_never_turns_a_beam_on(publisher, hear):
    with publisher.scan() as publish:
        publish(decided(0, offline=True))
        assert hear(frame=0)["hold_reason"] == RECORDED
        with publisher.scan() as other:
            other(decided(1))
            publish(decided(2))
            assert [hear(frame=None)["hold_reason"] for _ in range(3)] == [SEVERAL_SCANS] * 3
        assert hear(frame=2)["beam"]


def test_pyigtl_reads_the_decision_and_the_target(publisher):
    with (
        socket.create_connection(("127.0.0.1", port_of(publisher)), PATIENCE_S) as client,
        client.makefile("rb") as file,
    ):

        def read():
            header = pyigtl.MessageBase.parse_header(file.read(pyigtl.MessageBase.IGTL_HEADER_SIZE))
            message = pyigtl.MessageBase.create_message(header["message_type"])
            message.unpack(header, file.read(header["body_size"]))
            return message

        assert json.loads(read().string)["hold_reason"] == why.NO_SCAN
        client.sendall(pyigtl.StringMessage("hello", device_name="client").pack())
        with publisher.scan() as publish:
            publish(decided(0, trusted=False))
            publish(decided(1))
        messages = [read()]
        while messages[-1].device_name != "TargetPredicted":
            messages.append(read())
    *strings, target, predicted = messages
    assert {message.device_name for message in strings} == {"BeamDecision"}
    state = json.loads(strings[-1].string)
    assert (state["beam"], state["frame"], list(state["structures"])) == (True, 1, ["=Läsion"])
    np.testing.assert_array_equal([target.matrix[:3, 3], predicted.matrix[:3, 3]], [[-1, 2, 3], [-1.5, 1.5, 3.5]])
    assert predicted.timestamp - target.timestamp == pytest.approx(state["age_ms"] / 1000, abs=1e-4)


def test_our_bytes_are_pyigtls_checksum_included():
    matrix = np.eye(4)
    matrix[:3, 3] = -1, -2, 3
    assert openigtlink.translation("T", 9.0, (1, 2, 3)) == pyigtl.TransformMessage(matrix, 9.0, "T").pack()
    assert openigtlink.string("S", 9.0, "hold") == pyigtl.StringMessage("hold", 9.0, "S").pack()


def test_clients_that_never_read_or_vanish_stop_nothing(publisher, hear):
    stuck, gone = (socket.create_connection(("127.0.0.1", port_of(publisher)), PATIENCE_S) for _ in range(2))
    with closing(stuck), publisher.scan() as publish:
        with gone:
            assert stuck.recv(1)
            assert gone.recv(1)
        for frame in range(1500):
            publish(decided(frame))
    assert not hear(hold_reason=why.ENDED)["beam"]
