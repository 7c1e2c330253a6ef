import ctypes
import re
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import zmq

from ksregnet_core import limits
from ksregnet_core.errors import InputError
from ksregnet_core.formats import wire, zeromq
from ksregnet_core.formats.messages import Acquisition, Close, Header
from ksregnet_core.formats.zeromq import ScannerEnd, StreamBroken, TrackerEnd
from tests.support.servers import reserved_port
from tests.support.whole import send_all

HEADER = Header(b"<x/>")
PATIENCE_S = 30


def scan(count, samples=64):
    yield HEADER
    for counter in range(count):
        yield Acquisition.of(np.full((2, samples), counter), scan_counter=counter)


def counters(messages):
    header, *readouts, close = messages
    assert (header, close) == (HEADER, Close())
    return [readout.head.scan_counter for readout in readouts]


def play(scanner, messages):
    with scanner:
        send_all(scanner, messages)


def joined(scanner, tracker):
    """Shake hands from one thread."""
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(scanner.wait_for_tracker)
        while not waiting.done():
            assert tracker.receive(0.01) == []
        waiting.result()


@pytest.fixture
def pool():
    with ThreadPoolExecutor() as pool:
        yield pool


@pytest.fixture
def scanner():
    with ScannerEnd("0", PATIENCE_S) as scanner:
        yield scanner


@pytest.fixture
def port():
    with reserved_port() as port:
        yield str(port)


@pytest.fixture
def quick_heartbeats(monkeypatch):
    monkeypatch.setattr(zeromq, "HEARTBEAT_MS", 100)
    monkeypatch.setattr(zeromq, "SILENCE_MS", 2000)


@contextmanager
def process(script, *arguments):
    prelude = (
        "import sys, time\nfrom ksregnet_core.formats.zeromq import *\nfrom ksregnet_core.formats.messages import *\n"
    )
    with subprocess.Popen(
        [sys.executable, "-uc", prelude + script, *arguments], stdout=subprocess.PIPE, text=True
    ) as child:
        try:
            yield child
        finally:
            child.kill()


def test_a_star_picks_a_free_port():
    with ScannerEnd("tcp://localhost:*") as scanner:
        assert re.fullmatch(r"tcp://127\.0\.0\.1:[1-9]\d+", scanner.address)


def test_a_late_tracker_gets_everything(pool, scanner):
    assert re.fullmatch(r"tcp://127\.0\.0\.1:[1-9]\d+", scanner.address)
    playing = pool.submit(play, scanner, scan(50))
    time.sleep(0.1)
    with TrackerEnd(scanner.address) as tracker:
        assert counters(tracker) == list(range(50))
        assert tracker.finished and tracker.receive() == []
    playing.result()


def test_the_tracker_may_start_first(pool, port):
    with ScannerEnd(f"tcp://localhost:{port}") as placeholder:
        tracker = TrackerEnd(placeholder.address)
        assert tracker.receive(0.1) == []  # its greeting goes to a scanner that never serves
    with tracker:
        assert tracker.receive(0.1) == []
        playing = pool.submit(play, ScannerEnd(tracker.address), scan(50))
        assert counters(tracker) == list(range(50))
    playing.result()


def test_a_slow_tracker_holds_the_scanner_back_and_loses_nothing(pool, scanner, monkeypatch):
    monkeypatch.setattr(zeromq, "WINDOW_BYTES", 2 * wire.MIB)
    playing = pool.submit(play, scanner, scan(20_000))
    batches = []
    with TrackerEnd(scanner.address) as tracker:
        while not tracker.finished:
            batches.append(tracker.receive())
            time.sleep(0.6 if len(batches) == 1 else 0.02)
    playing.result()
    assert counters(message for batch in batches for message in batch) == list(range(20_000))
    size = len(wire.encode(batches[-2][-1]))
    assert 1 < max(map(len, batches)) <= zeromq.WINDOW_BYTES / size + 2


def test_the_scanner_returns_only_once_the_end_is_taken(pool, scanner):
    playing = pool.submit(play, scanner, scan(2))
    with TrackerEnd(scanner.address) as tracker:
        assert [len(tracker.receive(limit=1)) for _ in range(3)] == [1, 1, 1]
        time.sleep(0.3)
        assert not playing.done()
        assert tracker.receive() == [Close()]
    playing.result()


def test_a_scanner_that_nobody_joins_gives_up_and_frees_its_port(port):
    with pytest.raises(StreamBroken, match=r"no tracker joined .* within 0\.1 s"), ScannerEnd(port, 0.1) as scanner:
        scanner.send(HEADER)
    with ScannerEnd(scanner.address) as again:
        assert again.address == scanner.address
        with pytest.raises(InputError, match=r"cannot listen .* in use"):
            ScannerEnd(scanner.address)


def test_a_tracker_with_no_scanner_gives_up(port):
    with TrackerEnd(port, 0.1) as tracker, pytest.raises(StreamBroken, match="no scanner"):
        list(tracker)


def test_a_tracker_that_gave_up_does_not_take_the_scan(pool, scanner):
    with TrackerEnd(scanner.address, 0.2) as early, pytest.raises(StreamBroken, match="no scanner"):
        list(early)
    with zmq.Context() as context, context.socket(zmq.DEALER) as later:
        later.immediate, later.linger = True, 0
        later.connect(scanner.address)
        assert later.poll(1000 * PATIENCE_S, zmq.POLLOUT)  # the thread that shook hands has seen the first one leave
    playing = pool.submit(play, scanner, scan(5))
    with TrackerEnd(scanner.address, PATIENCE_S) as tracker:
        assert counters(tracker) == list(range(5))
    playing.result()


@pytest.mark.parametrize("address", ["", "tcp://127.0.0.1", "127.0.0.1:65536", "tcp://127.0.0.1:-1", "scan.h5"])
@pytest.mark.parametrize("end", [ScannerEnd, TrackerEnd])
def test_a_mistyped_address_is_refused(end, address):
    with pytest.raises(InputError, match="not an address"):
        end(address)


def test_a_second_tracker_is_turned_away(pool, scanner):
    playing = pool.submit(play, scanner, scan(100))
    with TrackerEnd(scanner.address) as first:
        start = first.receive(limit=1)
        with TrackerEnd(scanner.address) as second, pytest.raises(StreamBroken, match="another tracker"):
            second.receive()
        assert counters([*start, *first]) == list(range(100))
    playing.result()


@pytest.mark.parametrize(
    ("error", "words"),
    [
        (KeyboardInterrupt(), "interrupted"),
        (InputError("bad\nfile"), "bad file"),
        (KeyError("x"), "failed with KeyError"),
    ],
)
def test_either_end_learns_why_the_other_stopped(error, words):
    with ScannerEnd("0") as scanner, TrackerEnd(scanner.address) as tracker:
        joined(scanner, tracker)
        for message in scan(9):
            scanner.send(message)
        scanner.close(error)
        time.sleep(0.1)
        with pytest.raises(StreamBroken, match=f"scanner stopped.*{words}"):
            list(tracker)
        assert not tracker.finished
    with ScannerEnd("0") as scanner, TrackerEnd(scanner.address) as tracker:
        joined(scanner, tracker)
        tracker.close(error)
        with pytest.raises(StreamBroken, match=f"tracker stopped.*{words}"):
            send_all(scanner, scan(9))


def test_a_scanner_that_fails_before_its_first_message_tells_the_tracker(pool, scanner):
    def failing():
        raise InputError("no such phantom")
        yield

    playing = pool.submit(play, scanner, failing())
    with TrackerEnd(scanner.address) as tracker, pytest.raises(StreamBroken, match="no such phantom"):
        list(tracker)
    assert isinstance(playing.exception(), InputError)


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP])
def test_a_dead_or_frozen_scanner_is_noticed(how, quick_heartbeats):
    script = "end = ScannerEnd('0'); print(end.address); end.send(Header(b'<x/>')); time.sleep(60)"
    with process(script) as child, TrackerEnd(child.stdout.readline()) as tracker:
        assert tracker.receive() == [HEADER]
        child.send_signal(how)
        with pytest.raises(StreamBroken, match="scanner went away"):
            tracker.receive(PATIENCE_S)


def test_a_killed_tracker_is_noticed(scanner):
    with process("end = TrackerEnd(sys.argv[1]); print(len(end.receive())); time.sleep(60)", scanner.address) as child:
        scanner.send(HEADER)
        assert child.stdout.readline() == "1\n"
        child.kill()
        with pytest.raises(StreamBroken, match="tracker went away"):
            scanner.send(Close())


def test_a_busy_tracker_is_not_taken_for_dead(pool, quick_heartbeats, monkeypatch):
    monkeypatch.setattr(zeromq, "WINDOW_BYTES", 2 * wire.MIB)
    scanner = ScannerEnd("0")
    playing = pool.submit(play, scanner, scan(2000, 256))
    with TrackerEnd(scanner.address) as tracker:
        start = tracker.receive(limit=1)
        time.sleep(0.3)
        ctypes.PyDLL(None).sleep(4)  # holds the interpreter's lock: no Python thread runs
        assert counters([*start, *tracker]) == list(range(2000))
    playing.result()


def test_the_documented_scanner_feeds_the_tracker(pool, port):
    page = (Path(__file__).parents[3] / "docs" / "zeromq.md").read_text()
    example = {}
    exec(re.search(r"```python\n(.*?)```", page, re.S)[1], example)
    address = f"tcp://127.0.0.1:{port}"
    feeding = pool.submit(example["feed"], address, map(wire.encode, [*scan(3000), Close()]), 2 * wire.MIB)
    with TrackerEnd(address) as tracker:
        assert counters(tracker) == list(range(3000))
    feeding.result()


def test_ctrl_c_between_the_frames_of_a_message_is_still_an_interruption(scanner, monkeypatch):
    send = zmq.Socket.send

    def interrupted(socket, frame, *args, **options):
        send(socket, frame, *args, **options)
        if frame == b"MRD":
            raise KeyboardInterrupt

    with TrackerEnd(scanner.address) as tracker:
        joined(scanner, tracker)
        monkeypatch.setattr(zmq.Socket, "send", interrupted)
        with pytest.raises(KeyboardInterrupt):
            play(scanner, scan(1))
        with pytest.raises(StreamBroken, match="it was interrupted"):
            list(tracker)


def test_a_message_past_the_limit_is_refused_by_the_scanner_and_the_tracker_learns_why(monkeypatch):
    monkeypatch.setattr(limits, "FRAME_BYTES", replace(limits.FRAME_BYTES, most=limits.MIB))
    with ScannerEnd("0") as scanner, TrackerEnd(scanner.address) as tracker:
        joined(scanner, tracker)
        with pytest.raises(InputError, match="too large"):
            play(scanner, [HEADER, Acquisition.of(np.ones((64, 4096)))])
        with pytest.raises(StreamBroken, match="the limit is 1 MiB"):
            list(tracker)


def test_ipv6(pool):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    scanner = ScannerEnd("tcp://[::1]:0", PATIENCE_S)
    playing = pool.submit(play, scanner, scan(3))
    with TrackerEnd(scanner.address) as tracker:
        assert counters(tracker) == [0, 1, 2]
    playing.result()
