"""A reader who follows one section of the manual in an empty folder, on small inputs.

Whatever a command would talk to is either started by the same section or stood in for, always on a free loopback port.
"""

import ast
import logging
import re
import runpy
import shlex
import sys
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path

import pytest

from ksregnet_core.formats.messages import Close
from ksregnet_core.formats.zeromq import ScannerEnd, TrackerEnd
from pipelines.hosts.server import Server
from pipelines.sinks.publisher import Publisher
from pipelines.sinks.run_folder import read_record
from tests.docs.inputs import INPUTS, PHANTOM
from tests.docs.parsing import command_of, parse, program
from tests.support.decided_frames import decided
from tests.support.servers import PATIENCE_S, reserved_port, serving

ADDRESS = re.compile(r"\b(tcp|mrd)://([^/\s\"]+):(\d+)")
OUTPUTS = ("--out", "--to", "--mask", "--truth", "--image")
TRAINING = {"steps": 1, "slices": 1, "abdomens": 1}
# Flags that are added last, and so win. The manual's own values have been checked by then.
SMALLER = {
    "simulate phantom": PHANTOM | {"matrix": 48},
    "simulate": {"duration": PHANTOM["duration"]},
    "train": TRAINING,
    "evaluate": TRAINING | {"phantoms": 1, "frames": 1},
}
VOLUME = {"slices": 3, "prior_spokes": 34}
SOONER = {"times[0] + 60": "times[0] + 0.2"}  # in Python, for scans that were cut short


class Reader(ExitStack):
    def __init__(self, monkeypatch):
        super().__init__()
        self._patch, self._pool = monkeypatch, self.enter_context(ThreadPoolExecutor())
        self._port = cache(lambda documented: self.enter_context(reserved_port()))
        self._scanners, self._servers = {}, set()  # at work in the background, by address
        self.callback(self._take_scans)

    def type(self, words):
        if words[:2] == ["python", "-m"]:
            return self._module(*words[2:])
        assert words[0] == "ksregnet", f"{words[0]} is neither run nor listed in NOT_RUN"
        name, values = self.prepare(words)
        sizes = SMALLER.get(f"{name} {values.get('source')}") or SMALLER.get(name, {})
        words = [*map(self._moved, words[1:]), *flags(sizes)]
        words += flags({key: 0 for key, value in values.items() if key.startswith("publish") and value})
        how = {"simulate": self._simulate, "track": self._track, "serve": self._serve, "gadgetron node": self._serve}
        return how[name](words, values) if name in how else ksregnet(words)

    def prepare(self, words):
        """Make the files that a `ksregnet` command reads, and parse it."""
        rest = command_of(words[1:])[2]
        self._supply(word for before, word in zip(["", *rest], rest, strict=False) if before not in OUTPUTS)
        return parse(words[1:])

    def run(self, code):
        constants = (node.value for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Constant))
        self._supply(value for value in constants if isinstance(value, str))
        for long, short in SOONER.items():
            code = code.replace(long, short)
        code, names = self._moved(code), {}
        address = (found := ADDRESS.search(code)) and found[0]
        if "zmq.SUB" in code:
            return subscribe(code, address)
        tracker = self._pool.submit(take_scan, address) if address else None
        exec(code, names)
        return tracker and tracker.result()

    def _supply(self, paths):
        for name in (Path(path).parts[0] for path in paths if Path(path).parts):
            if name in INPUTS and not Path(name).exists():
                make = INPUTS[name]
                make(Path(name)) if callable(make) else self.type(shlex.split(make))

    def _moved(self, words):
        """With a free port in place of each of the manual's."""

        def moved(found):
            assert found[2] == "127.0.0.1", "examples stay on this machine"
            return f"{found[1]}://127.0.0.1:{self._port(int(found[3]))}"

        return ADDRESS.sub(moved, words)

    def _simulate(self, words, values):
        to = self._moved(values["to"])
        words += flags({"to": to})
        if values["slices"]:
            words += flags(VOLUME)
        if to.startswith("tcp://"):
            self._play(words, to)
        elif to.startswith("mrd://"):
            if to not in self._servers:
                to = self.enter_context(serving()).address
            patience = {"max_latency_ms": 1000 * PATIENCE_S, "max_error_mm": 4}  # for a busy machine, and 8 mm pixels
            ksregnet([*words, "--flat-out", *flags({"to": to} | patience)])
        else:
            ksregnet(words)

    def _play(self, words, address):
        self._scanners[address] = self._start([*words, "--flat-out"], ScannerEnd, "wait_for_tracker")[0]

    def _track(self, words, values):
        source = self._moved(values["source"])
        if source.startswith("tcp://") and source not in self._scanners:
            assert not self._scanners, "the simulator is waiting at another address"
            self._supply(["scan.h5"])
            self._play(["simulate", "scan.h5", "--to", source], source)
        ksregnet([*words, "--no-report", "--late-frames", "keep", "--threads", "1"])
        if source in self._scanners:
            self._scanners.pop(source).result()
        record = read_record(Path(values["out"]))
        assert record["outcome"] == "complete" and record["scan"]["frames_tracked"]
        if values["contours_fit"] or values["planning_image"] or values["prior"]:
            assert not record["scan"]["contour_holds"], record["scan"]["contour_holds"]
            assert record["scan"]["gate_target"], "the gate has no target"

    def _serve(self, words, values):
        running, server = self._start([*words, *flags({"port": self._port(values["port"])})], Server, "serve")
        self._servers.add(server.address)
        self.callback(running.result)
        self.callback(server.stop)
        if not server.node:  # Gadgetron's client is not run, so the simulator sends its file
            self._supply(["scan.h5"])
            ksregnet(["simulate", "scan.h5", "--flat-out", "--to", server.address])

    def _start(self, words, kind, waiting):
        """Run a command until it calls the method in which it waits for the other end. Gives it, and that object."""
        ready, method = Future(), getattr(kind, waiting)

        def announced(end):
            if not ready.done():
                ready.set_result(end)
            return method(end)

        self._patch.setattr(kind, waiting, announced)
        running = self._pool.submit(ksregnet, words)
        running.add_done_callback(lambda _: ready.done() or ready.set_exception(running.exception()))
        return running, ready.result()

    def _take_scans(self):
        for address, running in self._scanners.items():
            take_scan(address)
            running.result()

    def _module(self, name, *words):
        assert name == "tests.fuzzing", f"{name} is neither run nor listed in NOT_RUN"
        self._patch.setattr(sys, "argv", [name, *words, "--case", "0"])
        self.callback(logging.disable, logging.NOTSET)
        with pytest.raises(SystemExit, match="False"):
            runpy.run_module(name)


def ksregnet(words):
    assert not program().main(words, "ksregnet", standalone_mode=False), "its exit status is not 0"


def flags(values):
    return [f"--{name.replace('_', '-')}={value}" for name, value in values.items()]


def take_scan(address):
    with TrackerEnd(address) as tracker:
        assert isinstance(list(tracker)[-1], Close)


def subscribe(code, address):
    """The example prints the beam's state for ever. It must say on, and after the scan's end hold."""

    def hear(expected, publish, deadline, state):
        assert time.monotonic() < deadline, f"it never said {expected[0]}"
        if state == expected[0]:
            publish(Close())
            del expected[0]
        if not expected:
            raise KeyboardInterrupt

    with Publisher(address.removeprefix("tcp://")) as publisher, publisher.scan() as publish:
        publish(decided())
        with pytest.raises(KeyboardInterrupt):
            exec(code, {"print": partial(hear, ["on", "hold"], publish, time.monotonic() + PATIENCE_S)})
