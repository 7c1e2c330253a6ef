"""A node as gadgetron-python launches it, against recordings of Gadgetron 4.7.2; and the warm node."""

import io
import logging
import select
import socket
import sys
import time
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from gadgetron.external import Connection as Launched

import ksregnet_node
from gadgets.gadget import Gadget
from gadgets.messages import Gridded, Motion, Tracked
from gadgets.registry import GADGETS
from ksregnet_core.errors import InputError
from ksregnet_core.formats import tcp, wire
from ksregnet_core.formats.messages import Acquisition, Close, Config, Error, Image
from ksregnet_core.stream.spokes import Spokes, Timing
from pipelines.chain import Chain, flow
from pipelines.hosts.backlog import Backlog
from pipelines.hosts.catalogue import Catalogue
from pipelines.hosts.start_up import LateConnection, Queued
from pipelines.hosts.warm_node import WarmNode
from pipelines.installation.install import filled_in
from pipelines.loader import SHIPPED, load_pipeline, parse_pipeline
from tests.support.node_scans import COUNTS, example, node_configs, scan
from tests.support.whole import read_messages

RECORDINGS = Path(__file__).parents[2] / "ksregnet_core" / "formats" / "transcripts"
RECORDED = (RECORDINGS / "server_to_python.bin").read_bytes()
KEEP = COUNTS | {"late_frames": "keep"}


@pytest.fixture(autouse=True)
def process_settings(monkeypatch):
    """The launcher sets these for a process of its own."""
    monkeypatch.setenv("OMP_WAIT_POLICY", "PASSIVE")
    monkeypatch.setattr(logging.getLogger(), "level", logging.getLogger().level)


def socket_pair():
    with tcp.listen(port=0) as listener:
        return socket.create_connection(listener.getsockname()), listener.accept()[0]


def launch(stream, target=ksregnet_node.run):
    """The bytes with which a node answers, started as `python -m gadgetron` starts it."""
    ours, theirs = socket_pair()

    def node():
        with Launched(theirs) as connection:
            target(connection)

    with ThreadPoolExecutor(2) as pool, ours, theirs, ours.makefile("rb") as answer:
        ours.settimeout(120)
        jobs = [pool.submit(node), pool.submit(ours.sendall, stream)]
        reply = answer.read()  # a node that left input unread would reset the connection
        for job in jobs:
            job.result()
    return reply


def decoded(stream):
    return list(read_messages(io.BytesIO(stream).read))


def encoded(*messages):
    return b"".join(map(wire.encode, messages))


def recorded_with(gadgets):
    return encoded(Config(f"<configuration>{gadgets}</configuration>".encode()), *decoded(RECORDED)[1:])


def register(monkeypatch, process):
    monkeypatch.setitem(GADGETS, "mine", type("Mine", (Gadget,), {"name": "mine", "process": process}))


def test_the_recorded_input_and_output_pass_byte_for_byte(monkeypatch):
    answer = (RECORDINGS / "python_to_server.bin").read_bytes()
    register(monkeypatch, lambda _, message: decoded(answer) if isinstance(message, Close) else [message])
    assert launch(recorded_with('<gadget name="mine"/>')) == RECORDED[1549:-2] + answer


def test_a_failure_is_reported_as_in_the_recording(monkeypatch):
    def fail(_, message):
        if isinstance(message, Acquisition):
            raise InputError("example failure in node")
        yield message

    register(monkeypatch, fail)
    assert launch(recorded_with('<gadget name="mine"/>')) == (RECORDINGS / "error_python_to_server.bin").read_bytes()


def test_the_recorded_spokes_give_a_prior_of_their_point_source():
    accumulator = '<gadget name="spoke_accumulator"><property name="prior_spokes" value="8"/></gadget>'
    stream = recorded_with(accumulator + '<gadget name="inverse_nufft"/>')
    config, *rest = decoded(stream)
    first = Config(config.xml.replace(b"<configuration>", b'<configuration part="first">'))
    spokes = [message for message in rest if isinstance(message, Acquisition)][1:]
    for number, spoke in enumerate(again := decoded(encoded(*spokes * 2, Close()))[:-1], 9):
        spoke.head.scan_counter, spoke.head.acquisition_time_stamp = (
            number,
            spokes[-1].head.acquisition_time_stamp + number,
        )
    answer = decoded(launch(encoded(first, *rest[:-1], *again, Close())))
    (prior,) = [each for each in answer if isinstance(each, Image) and each.meta.get("part") == "Prior.image"]
    size = np.array(prior.data.shape[2:])
    assert (np.unravel_index(abs(prior.data).argmax(), size) - size // 2).tolist() == [-2, 3]


@pytest.mark.parametrize(
    ("stream", "words"),
    [
        (RECORDED, "the node's configuration, line 2: no <gadget> is named"),
        (recorded_with('<gadget name="os"/>'), "unknown gadget 'os'"),
        (recorded_with('<gadget name="spoke_accumulator"/>'), "the scan is too short: it has 8 spokes"),
        (encoded(Config(b'<?xml version="1.0"?>'), *decoded(RECORDED)[1:]), "not XML"),
    ],
    ids=["no gadget", "unknown gadget", "short scan", "no configuration"],
)
@pytest.mark.filterwarnings("ignore::DeprecationWarning:gadgetron")
def test_a_bad_configuration_or_scan_is_named(stream, words):
    *_, error, _ = decoded(launch(stream))
    assert isinstance(error, Error)
    assert words in error.text


def test_a_failed_import_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "pipelines.hosts.gadgetron", None)
    error, _ = decoded(launch(RECORDED))
    assert f"ksregnet cannot start in {sys.executable}: ModuleNotFoundError" in error.text


def test_frames_that_were_queued_while_the_node_started_count_as_old():
    def transit_s():
        spokes = Spokes(*[np.zeros(1)] * 3, Timing(0, 0.0, 0.0, time.monotonic()), None, None)
        return next(queued.process(spokes)).timing.transit_s

    ours, theirs = socket_pair()
    with ours, LateConnection(theirs, time.monotonic() - 5) as connection:
        queued = Queued(connection)
        ours.sendall(encoded(*decoded(RECORDED)[2:4]))
        select.select([theirs], [], [], 60)
        assert connection.is_live()
        assert [connection.receive().head.scan_counter for _ in range(2)] == [0, 1]
        assert transit_s() >= 5
        assert not connection.poll(0)
        assert transit_s() == 0


@pytest.mark.parametrize("ending", ["closed", "an hour of scan"])
def test_a_queue_that_holds_more_than_a_scanner_could_have_sent_is_a_file(ending):
    spoke, data = decoded(RECORDED)[3], np.ones((1, 4))
    spoke.head.acquisition_time_stamp = 1
    last = Close() if ending == "closed" else Acquisition.of(data, acquisition_time_stamp=400 * 3600)
    ours, theirs = socket_pair()
    with ours, LateConnection(theirs, time.monotonic() - 5) as connection:
        ours.sendall(encoded(spoke, last))
        select.select([theirs], [], [], 60)
        assert not connection.is_live()
        assert [type(connection.receive()) for _ in range(2)] == [Acquisition, type(last)]


def test_later_nodes_skip_late_frames_too():
    chain = Chain(parse_pipeline(b'<configuration><gadget name="spoke_accumulator"/></configuration>', "", SHIPPED))
    backlog, frames = Backlog(chain), [Gridded(np.zeros(1), np.zeros(1), None, None) for _ in range(2)]
    for message in (*frames, *(motions := [Motion(None, frame) for frame in frames])):
        backlog.put(message)
    assert (backlog.get(), chain.host_facts["frames_skipped"]) == (motions[-1], 3)


@pytest.fixture
def dial(tmp_path):
    """Plays Gadgetron's side of one connection to a warm node."""

    def answer(config, messages):
        with tcp.connect(node.address, 120) as connection:
            sending = pool.submit(connection.write, encoded(Config(config), *messages))
            return [*connection, sending.result()][:-1]

    (tmp_path / "plans").mkdir()
    with ThreadPoolExecutor(2) as pool, WarmNode(Catalogue(KEEP, [tmp_path / "plans"]), port=0) as node:
        serving = pool.submit(node.serve)
        yield answer
        node.stop()
        serving.result()


def positions(messages):
    return [each.meta["centres_mm"] for each in messages if isinstance(each, Image) and "centres_mm" in each.meta]


def test_warm_nodes_with_the_docs_node_between_them_give_what_one_started_node_gives(dial):
    phantom, (header, *leg) = scan("slice")
    (whole,) = node_configs(filled_in(SHIPPED / "ksregnet_2d.xml", KEEP))
    expected = positions(decoded(launch(encoded(Config(whole), header, *leg))))
    exec(example("preview.py"), preview := {})
    for config in node_configs("ksregnet_2d_nodes.xml"):
        leg = dial(config, [header, *leg])
        if b"inverse_nufft" in config:
            leg = decoded(launch(encoded(Config(b"<configuration/>"), header, *leg), preview["run"]))
    frames = phantom.sampler.frames
    assert (positions(leg), len(expected)) == (expected, frames)
    assert sorted(image.head.image_series_index for image in leg[:-1]) == [
        0,
        *[1] * frames,
        *[2] * frames,
        *[100] * frames,
    ]


def test_a_warm_node_opens_only_files_in_its_folders(dial, tmp_path):
    (tmp_path / "other.nii").touch()
    for name in (tmp_path / "other.nii", "../other.nii"):
        (config,) = node_configs(filled_in(SHIPPED / "ksregnet_2d.xml", {"contours": name}, connect="127.0.0.1"))
        error, _ = dial(config, decoded(RECORDED)[1:])
        assert isinstance(error, Error)
        assert "is not in a folder that the server's operator has named" in error.text


@pytest.fixture
def install_gadget(tmp_path, monkeypatch):
    """Leaves what pip leaves of the page's package."""

    def install(source):
        project = tomllib.loads(example("pyproject.toml"))["project"]
        ((group, points),) = project["entry-points"].items()
        (info := tmp_path / "jump_guard-1.0.dist-info").mkdir()
        (info / "METADATA").write_text(f"Name: {project['name']}\nVersion: {project['version']}\n")
        (info / "entry_points.txt").write_text("\n".join([f"[{group}]", *map(" = ".join, points.items())]))
        (tmp_path / "jump_guard.py").write_text(source)
        monkeypatch.syspath_prepend(tmp_path)
        gate = '<gadget name="gate"/>'
        (tmp_path / "mine.xml").write_text(
            (SHIPPED / "ksregnet_2d.xml").read_text().replace(gate, example("the gadget") + gate)
        )
        return tmp_path / "mine.xml"

    yield install
    sys.modules.pop("jump_guard", None)


def test_the_docs_gadget_is_registered_and_holds_the_beam(install_gadget):
    pipeline = load_pipeline(install_gadget(example("jump_guard.py"))).overridden(COUNTS)
    assert pipeline.values()["jump_mm"] == 4
    gadgets = Chain(pipeline.overridden({"jump_mm": 0.001, "contours_fit": True})).gadgets
    first, *later = [out for each in scan("slice")[1] for out in flow(gadgets, each) if isinstance(out, Tracked)]
    assert "jumped" not in first.reason
    assert {(each.reason, each.beam) for each in later} == {("a structure jumped", False)}


@pytest.mark.parametrize(
    ("source", "words"),
    [("import not_there", "cannot be loaded: ModuleNotFoundError"), ("JumpGuard = 1", "is not a Gadget of that name")],
)
def test_a_broken_gadget_is_named_and_troubles_no_other_pipeline(install_gadget, source, words):
    with pytest.raises(InputError, match=f"jump_guard.*{words}"):
        load_pipeline(install_gadget(source))
    assert load_pipeline("ksregnet_2d.xml").stages
