"""However a scan is written and however it comes, the same spokes come out, at the same place and time."""

import socket
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import ismrmrd
import numpy as np
import pytest

from gadgets.gadget import Gadget
from gadgets.registry import GADGETS
from ksregnet_core.errors import InputError
from ksregnet_core.formats import wire
from ksregnet_core.formats.messages import Text
from ksregnet_core.formats.zeromq import ScannerEnd
from ksregnet_core.stream.spokes import Spokes
from pipelines.chain import Chain
from pipelines.hosts.file import FileHost
from pipelines.hosts.zeromq import ZeroMQHost
from pipelines.loader import parse_pipeline
from tests.scans import scanner
from tests.scans.scanner import AXES, DEGREES, POSITION, TR_MS, Scan, setting, with_column, with_others
from tests.support.servers import PATIENCE_S, config, serving
from tests.support.whole import read_messages, send_all

GOLDEN = {"unit": None, "settings": {"angles": "golden"}}
OBLONG = {"matrix": (48, 32), "pixel_mm": (3, 4.5)}
NARROW = {"matrix": (48, 40)}
STACK, STARS = {"kind": "slices", "planes": 3}, {"kind": "stars", "planes": 4}
BALL = {"kind": "ball", "planes": 4, "matrix": (16, 16), "pixel_mm": (5, 5), "prior_spokes": 60}
NO_DIRECTIONS = dict.fromkeys(("read_dir", "phase_dir", "slice_dir"), (0, 0, 0))
NOT_IMAGING = (20, 23, 24, 26, 27, 28, 29, 30, 31)  # MRD's flag numbers
HARMLESS = sum(1 << flag - 1 for flag in (*range(1, 19), 20, 21, 25, 57, 64))
REFERENCE = "<encoding><trajectory>cartesian</trajectory></encoding><encoding>"

HEADERS = {
    "clean": {},
    "a vendor's elements": {"edits": {"<encoding>": '<v:x xmlns:v="v"><TR>1</TR></v:x><wip/><encoding><mode>3</mode>'}},
    "no optional blocks": {"limits": {}, "edits": {"<sequenceParameters><TR>7.5</TR></sequenceParameters>": ""}},
    "no sizes that spokes do not need": {"encoded": (48, 0, 0, 144, 0, 0)},
    "the spoke count as the encoded y": {"encoded": (48, 100_000, 1, 144, 144, 5)},
    "Latin-1": {"text": "ISO-8859-1", "patient": "Müller"},
    "Shift JIS": {"text": "Shift_JIS", "patient": "山田"},
    "GB 18030": {"text": "GB18030", "patient": "王"},
    "Latin-1, undeclared": {"text": "latin-1", "patient": "Müller", "edits": {' encoding="latin-1"': ""}},
    "Latin-1 after a BOM": {"text": "latin-1", "patient": "Müller", "edits": {"<?xml": "\xef\xbb\xbf<?xml"}},
    "a reference scan's encoding first": {
        "edits": {"<encoding>": REFERENCE},
        "each": (setting(encoding_space_ref=1), with_others(20, 0, encoding_space_ref=0)),
    },
    "called Cartesian": {"trajectory": "cartesian"},
    "called Cartesian, with declared angles": GOLDEN | {"trajectory": "cartesian"},
    "counts for maxima": {"limits": {"slice": (0, 1, 0), "kspace_encoding_step_2": (0, 1, 0)}},
    "one slice cut from a stack": {"limits": {"slice": (0, 6, 0)}, "each": (setting(slice=4),)},
    "slices without limits": STACK | {"limits": {}},
    "slices with a count for a maximum": STACK | {"limits": {"slice": (0, 3, 0)}},
    "slices as the matrix's z": STACK | {"edits": {"<z>1</z>": "<z>3</z>", "<z>5.0</z>": "<z>15</z>"}},
    "partitions without limits": STARS | {"limits": {}},
    "partitions with a centre of 0": STARS | {"limits": {"kspace_encoding_step_2": (0, 3, 0)}},
    "partial Fourier that the limits leave out": STARS
    | {"first_partition": 1, "limits": {"kspace_encoding_step_2": (0, 3, 2)}},
    "a ball that counts in partitions": BALL
    | {"limits": {"kspace_encoding_step_2": (0, 9, 0)}, "each": (setting(kspace_encode_step_2=lambda n: n % 10),)},
}
UNITS = {
    "±π": {"unit": 3 * 2 * np.pi},
    "±N/2": {"unit": 144},
    "±N/2, oversampled": {"unit": 144, "oversampling": 2},
    "samples, oversampled": {"unit": 288, "oversampling": 2},
    "±1": {"unit": 6},
    "per metre": {"unit": 1000},
    "radians per metre": {"unit": 2000 * np.pi},
    "of its own": {"unit": 0.37},
    "±N/2 of the longer side": NARROW | {"unit": 144},
    "±N/2 of each side": NARROW | {"unit": (144, 120, 1)},
    "±N/2 of each encoded side": {"oversampling": 2, "unit": (288, 144, 1)},
    "per voxel, oblong": OBLONG,
    "per cm, oblong": OBLONG | {"unit": 10},
    "±N/2, oblong": OBLONG | {"unit": 144},
    "±N/2 of each side of a ball": BALL | {"unit": (80, 80, 20)},
    "measured": {"unit": 144, "measured": True, "delays": (0.4, 0.2)},
    "with weights": {"each": (with_column(lambda k: np.linalg.norm(k, axis=1)),)},
    "with kz, weights and times": {
        "kz_column": True,
        "each": (with_column(lambda k: abs(k[:, 0])), with_column(lambda k: np.arange(len(k)))),
    },
    "partitions with weights": STARS | {"each": (with_column(lambda k: np.linalg.norm(k, axis=1)),)},
    "partitions with kz": STARS | {"kz_column": True},
    "partitions numbered against their kz": STARS | {"kz_column": True, "descending": True},
    "partitions by kz alone": STARS | {"kz_column": True, "limits": {}, "each": (setting(kspace_encode_step_2=0),)},
    "none: golden": GOLDEN,
    "none: golden, oblong": GOLDEN | OBLONG,
    "none: golden, in partitions": GOLDEN | STARS,
    "none: only zeros": GOLDEN | {"unit": 0},
    "none: golden, by the header": {"unit": None, "identifier": "GoldenAngle"},
    "none: tiny golden": {"unit": None, "step": DEGREES["tiny-golden"], "identifier": "tiny_golden_angle"},
    "none: linear": {"unit": None, "step": 5, "settings": {"angles": "linear", "angle_step": 5}},
}
UNDECLARED = {"encoded": (48, 48, 1, 144, 144, 5)}
READOUTS = {
    "oversampled": {"oversampling": 2},
    "oversampled without saying so": UNDECLARED | {"oversampling": 2},
    "oversampled by half without saying so": UNDECLARED | {"oversampling": 1.5},
    "oversampled by a quarter without saying so": UNDECLARED | GOLDEN | {"oversampling": 1.25},
    "oversampled in the field of view alone": {"oversampling": 2, "encoded": (48, 48, 1, 288, 144, 5)},
    "oversampled in the matrix alone, as the user says": {
        "oversampling": 2,
        "encoded": (96, 48, 1, 144, 144, 5),
        "settings": {"readout_fov_mm": 288},
    },
    "asymmetric": {"missing": 14},
    "asymmetric, as long as the encoded matrix": {
        "oversampling": 2,
        "missing": 19,
        "encoded": (77, 48, 1, 288, 144, 5),
    },
    "asymmetric and oversampled without saying so": UNDECLARED | GOLDEN | {"oversampling": 2, "missing": 36},
    "asymmetric, with no center_sample": GOLDEN | {"missing": 14, "each": (setting(center_sample=0),)},
    "asymmetric, with the middle for center_sample": GOLDEN | {"missing": 14, "each": (setting(center_sample=17),)},
    "from the centre out": GOLDEN | {"missing": 24},
    "samples to discard": {"each": (scanner.with_discards,)},
    "samples to discard, with declared angles": GOLDEN | {"each": (scanner.with_discards,)},
    "reversed": {"each": (scanner.every_other_reversed,)},
    "reversed, with declared angles": GOLDEN | {"each": (scanner.every_other_reversed,)},
    "every harmless flag": {"each": (setting(flags=HARMLESS),)},
    "noise and other readouts": GOLDEN | {"each": (with_others(19, ismrmrd.ACQ_IS_NOISE_MEASUREMENT, *NOT_IMAGING),)},
    "navigators with a counter of their own": {
        "each": (setting(scan_counter=lambda n: 500 + n), with_others(20, 23, scan_counter=7)),
    },
    "a short readout that marks the end": {"each": (scanner.with_end_mark(52),)},
    "a second echo": GOLDEN | {"each": (scanner.with_second_echo,)},
    "waveforms": GOLDEN | {"each": (scanner.with_waveforms,)},
    "counters that wrap": GOLDEN
    | {
        "each": (
            setting(
                scan_counter=lambda n: (2**32 - 40 + n) % (2**32 - 1),
                kspace_encode_step_1=lambda n: (65_500 + n) % 2**16,
                acquisition_time_stamp=lambda n: (2**32 - 100 + 3 * n) % 2**32,
            ),
        )
    },
    "counters that restart, and no time stamps": GOLDEN
    | {"each": (setting(scan_counter=lambda n: 1 + n % 13, acquisition_time_stamp=0),)},
    "a counter that skips": GOLDEN | {"each": (setting(scan_counter=lambda n: 1 + 3 * n),)},
    "stamps in milliseconds, over midnight": {
        "each": (setting(acquisition_time_stamp=lambda n: (86_399_800 + int(n * TR_MS)) % 86_400_000),)
    },
    "stamps in microseconds": {"tick_ms": 0.001},
    "stamps in a unit that the user gives": {"tick_ms": 0.5, "settings": {"tick_ms": 0.5}},
    "stamps of the converter's own clock": {"each": (setting(acquisition_time_stamp=lambda n: 17 * 10**8 + n // 25),)},
    "no slice_dir": {"each": (setting(slice_dir=(0, 0, 0)),)},
}
QUIRKS = {f"{row}: {name}": quirk for row in ("HEADERS", "UNITS", "READOUTS") for name, quirk in globals()[row].items()}


def turned(angle):
    return lambda readout, n: [scanner.rebuilt(readout, trajectory=angle(readout.traj, n))]


SPIRAL = turned(
    lambda k, n: 0.5 * np.linspace(0, 1, 48)[:, None] * np.c_[np.cos(np.r_[n : n + 48]), np.sin(np.r_[n : n + 48])]
)
LINES = turned(lambda k, n: np.c_[np.arange(-24, 24), np.full(48, (-1) ** n * (n // 2 % 24))] / 48)


def cartesian(readout, n):
    k = np.c_[np.arange(-24, 24), np.full(48, n % 48 - 24), np.zeros(48)] / 144
    readout.data[:] = scanner.spectrum(k)


REFUSED = {
    "no encoding": ({"edits": {"<encoding>": "<other>", "</encoding>": "</other>"}}, "no `encoding` element"),
    "a field of view in metres": ({"edits": {"144.0": "0.144"}}, "in mm, not metres"),
    "a decimal comma": ({"edits": {"<z>5.0</z>": "<z>5,5</z>"}}, "fieldOfView_mm/z.* not a valid size"),
    "an absurd encoded space": ({"encoded": (48, 48, 1, 1e4, 144, 5)}, "encodedSpace is over 16 times"),
    "undeclared angles": ({"unit": None, "trajectory": "goldenangle"}, "--angles golden"),
    "linear angles of no step": ({"unit": None, "identifier": "linear"}, "angle_step"),
    "too short": ({"prior_spokes": 403, "spokes": 13, "after": 12}, "has 415 spokes.*needs 416"),
    "shorter than the first look": ({"prior_spokes": 9, "after": 0, "settings": {"prior_spokes": 99}}, "9 .*needs 104"),
    "Cartesian": ({"unit": None, "trajectory": "cartesian", "each": (cartesian,)}, "is Cartesian.*ksregnet simulate"),
    "Cartesian, with angles set": (GOLDEN | {"trajectory": "cartesian", "each": (cartesian,)}, "is Cartesian"),
    "Cartesian by its trajectory": ({"trajectory": "other", "each": (LINES,)}, "is Cartesian"),
    "spiral": ({"trajectory": "spiral"}, "is spiral.*radial sequence"),
    "spiral by its trajectory": ({"trajectory": "other", "each": (SPIRAL,)}, "is spiral"),
    "a ball in a 2D header": (BALL | {"edits": {"<z>4</z>": "<z>1</z>"}}, "run along kz"),
    "two slabs": (STARS | {"each": (setting(slice=lambda n: n // 4 % 2),)}, "2 3D slabs"),
}


class Recorder(Gadget):
    name, seen = "recorder", None

    def process(self, message):
        if isinstance(message, Spokes):
            Recorder.seen.append(message)
        yield message


def pipeline(scan):
    return config(("spoke_accumulator", scan.options()), ("recorder", {}), late_frames="keep")


def fed(host, scan):
    chain = Chain(parse_pipeline(pipeline(scan).xml, "test", None))
    with host:
        host.header()
        host.feed(chain, lambda _: None)
    return chain.facts()


def by_file(scan, folder, server):
    return fed(FileHost(scan.write(folder / "scan.h5")), scan)


def by_stream_file(scan, folder, server):
    (folder / "scan.mrd").write_bytes(b"".join(scan.stream()))
    return fed(FileHost(folder / "scan.mrd"), scan)


def by_zeromq(scan, folder, server):
    def play():
        with end:
            send_all(end, map(wire.decode, scan.stream()))

    with ThreadPoolExecutor(1) as pool:
        end = ScannerEnd("127.0.0.1:0")
        pool.submit(play)
        return fed(ZeroMQHost(end.address), scan)


def by_socket(scan, folder, server):
    host, _, port = server.address.removeprefix("mrd://").rpartition(":")
    with socket.create_connection((host, int(port)), PATIENCE_S) as client:
        client.sendall(wire.encode(pipeline(scan)) + b"".join(scan.stream()))
        for answer in read_messages(client.recv):
            if isinstance(answer, Text):
                raise InputError(answer.text)


@pytest.fixture(scope="module")
def server():
    with serving() as running:
        yield running


@pytest.fixture(params=[by_file, by_zeromq, by_socket], ids=["file", "ZeroMQ", "socket"])
def take(request, tmp_path, server, monkeypatch):
    """Gives the windows that a scan becomes, and the chain's facts where this way in shows them."""
    monkeypatch.setitem(GADGETS, Recorder.name, Recorder)
    monkeypatch.setattr(Recorder, "seen", [])
    return lambda scan: (Recorder.seen, request.param(scan, tmp_path, server))


def assert_true(scan, windows):
    lead_in, *frames = windows
    assert [(frame.timing.frame, frame.timing.lost) for frame in frames] == [(0, 0), (1, 0), (2, 0)]
    grid, lanes = lead_in.geometry, len(scan.lanes)
    assert (grid.shape, grid.spacing_mm) == (
        (scan.planes, *scan.matrix[::-1]),
        pytest.approx(scan.voxel_mm[::-1], 1e-5),
    )
    np.testing.assert_allclose([grid.position, *grid.axes.T], [POSITION, *AXES.T[::-1]], atol=1e-4)
    first, last = scan.prior_spokes + 2 * scan.spokes, frames[2]
    assert last.timing.time_s == pytest.approx(((first + scan.spokes / 2) * lanes - 0.5) * TR_MS / 1000, abs=1e-3)

    k = np.zeros((*last.trajectory.shape[:-1], 3))
    k[..., : last.trajectory.shape[-1]] = last.trajectory
    k /= scan.voxel_mm
    assert k.shape[1] >= (scan.samples - scan.missing) * scan.pixel_mm[0] / scan.pixel_mm[1] - 2
    found, true = last.kspace.reshape(-1, *k.shape[:2])[0], scanner.spectrum(k)
    gain = abs(np.vdot(true, found) / np.vdot(true, true))  # of the whitening
    assert np.linalg.norm(found / gain - true) < (0.08 if scan.measured else 1e-3) * np.linalg.norm(true)
    step = scan.k(first, 0)[1]
    assert np.linalg.norm((k[0, -1] - k[0, 0]) / (k.shape[1] - 1) - step) < 2e-3 * np.linalg.norm(step)


@pytest.mark.parametrize("quirk", QUIRKS)
def test_the_spokes_are_the_true_ones(quirk, take):
    scan = Scan(**QUIRKS[quirk])
    assert_true(scan, take(scan)[0])


@pytest.mark.parametrize("fault", REFUSED)
def test_a_refusal_says_why(fault, take):
    switches, words = REFUSED[fault]
    with pytest.raises(InputError, match=words) as refusal:
        take(Scan(**switches))
    assert "Doe" not in str(refusal.value)


def test_64_spokes_make_4_frames_of_13_and_leave_12_over(take):
    windows, facts = take(Scan(spokes=13, after=64))
    assert [window.timing.frame for window in windows] == [None, 0, 1, 2, 3]
    assert facts is None or facts["spokes_left_over"] == 12


@pytest.mark.parametrize("take", [by_file], indirect=True)
@pytest.mark.parametrize(
    "counters", [{"kspace_encode_step_1": lambda n: n % 13}, {"scan_counter": lambda n: (65_497 + n) % 2**16}]
)
def test_a_loss_across_a_counters_wrap_keeps_the_angles(take, counters):
    scan = Scan(**GOLDEN, each=(setting(scan_counter=lambda n: 1 + n), setting(**counters)))
    windows, facts = take(replace(scan, each=(*scan.each, lambda readout, n: [] if n == 39 else None)))
    assert (facts["lost_readouts"], windows[1].timing.lost) == (1, 1)
    np.testing.assert_allclose(windows[3].trajectory[0], 3 * scan.k(46, 0)[0][:, :2], atol=1e-5)


@pytest.mark.parametrize("take", [by_stream_file], indirect=True)
def test_a_stored_stream_is_a_file_too(take, tmp_path):
    assert_true(Scan(), take(Scan())[0])
    (tmp_path / "cut.mrd").write_bytes((tmp_path / "scan.mrd").read_bytes()[:-999])
    with pytest.raises(InputError, match=r"cut\.mrd is cut off"):
        fed(FileHost(tmp_path / "cut.mrd"), Scan())
