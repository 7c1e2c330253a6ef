import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import h5py
import numpy as np
import pytest

from ksregnet_core.errors import InputError
from simulators.ocmr.download import fetch
from simulators.ocmr.reader import read_ocmr
from simulators.sources import open_source
from tests.simulators.exact import exact_spoke, relative_error
from tests.simulators.ocmr_like import beating, write_ocmr

QUIRKS = {
    "clean": {},
    "averages": {"averages": 2},
    "pilot tone": {"pilot_tone": True},
    "asymmetric echo": {"missing_echo": 0.21},
    "ky padding": {"missing_lines": 6, "extra_rows": 3},
    "doubled y": {"doubled_y": True, "missing_lines": 4},
    "noise scans": {"noise_scans": 32},
    "no limits": {"limits": False, "averages": 2},
    "ecg, gated": {"ecg": True, "gated_order": True},
}
QUIRKS["all"] = {name: value for quirk in QUIRKS.values() for name, value in quirk.items()} | {"limits": True}
QUIRKS["all"] |= {"missing_echo": 0.1}  # the pilot tone takes three more samples of this short readout


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fs_0001_1_5T.h5"


@pytest.mark.parametrize("quirk", QUIRKS)
def test_each_quirk_gives_the_clean_images_with_square_pixels(path, quirk):
    written = write_ocmr(path, beating(), **QUIRKS[quirk])
    cine = read_ocmr(path)
    assert relative_error(cine.images, written.coil_images) < 0.01
    assert np.allclose(cine.geometry.affine, written.affine, atol=1e-4)
    assert cine.frame_s == 0.04


def test_a_stack_is_a_volume_in_order_of_position_and_a_slice_keeps_its_place(path):
    written = write_ocmr(path, beating(slices=3), gap_mm=2)
    stack, first = read_ocmr(path), read_ocmr(path, only_slice=0)
    assert relative_error(stack.images, written.coil_images) < 1e-4
    assert np.allclose(stack.geometry.affine, written.affine, atol=1e-4)
    assert stack.thickness_mm == 6
    assert np.array_equal(first.images[:, :, 0], stack.images[:, :, 2])
    assert np.allclose(first.geometry.affine[:, 3], written.affine @ [2, 0, 0, 1], atol=1e-4)
    with pytest.raises(InputError, match=r"no slice 3, only \[0, 1, 2\]"):
        read_ocmr(path, only_slice=3)


LAST_PARAMETER = "<userParameterLong><name>PilotTone</name><value>1</value></userParameterLong>"
AVERAGES = "<average><minimum>0</minimum><maximum>{}</maximum><center>0</center></average></encodingLimits>"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("</encodingLimits>", AVERAGES.format(1)),
        ("</encodingLimits>", AVERAGES.format(0)),
        (LAST_PARAMETER, LAST_PARAMETER.replace("Long", "Double").replace(">1<", ">1.000000<")),
        (LAST_PARAMETER, LAST_PARAMETER.replace("Long", "String")),
        (LAST_PARAMETER, "".join(LAST_PARAMETER.replace("PilotTone", name) for name in (*"abcd", "PilotTone", "e"))),
        ("<maximum>22</maximum>", "<maximum>26</maximum>"),  # the limits count lines that were not measured
        ("<center>11</center>", "<center>0</center>"),
        ("<x>64</x><y>27</y>", "<x>64</x><y>23</y>"),  # the encoded matrix counts only those that were
    ],
    ids=range(8),
)
def test_other_headers_for_the_same_lines(path, old, new):
    written = write_ocmr(path, beating(), averages=2, pilot_tone=True, missing_lines=4)
    with h5py.File(path, "r+") as file:
        xml = file["dataset/xml"][0].decode()
        assert old in xml
        file["dataset/xml"][0] = xml.replace(old, new).encode()
    cine = read_ocmr(path)
    assert relative_error(cine.images, written.coil_images) < 0.01
    assert np.allclose(cine.geometry.affine, written.affine, atol=1e-4)


def edit(path, change):
    with h5py.File(path, "r+") as file:
        records = change(file["dataset/data"][:])
        file["dataset/data"].resize((len(records),))
        file["dataset/data"][:] = records


def test_slices_of_a_shorter_beat_are_stretched(path):
    written = write_ocmr(path, beating(slices=2))
    edit(path, lambda rows: rows[(rows["head"]["idx"]["slice"] == 0) | (rows["head"]["idx"]["phase"] < 2)])
    assert relative_error(read_ocmr(path).images[:, :, 0], written.coil_images[[0, 0, 1, 1], :, 0]) < 1e-4


def test_slices_that_form_no_stack_need_a_choice(path):
    def turn_one(rows):
        rows["head"]["read_dir"][rows["head"]["idx"]["slice"] == 1] *= -1
        return rows

    write_ocmr(path, beating(slices=2))
    edit(path, turn_one)
    with pytest.raises(InputError, match="choose one with --slice"):
        read_ocmr(path)


def test_undersampled_files_are_refused_by_name_and_by_content(path):
    write_ocmr(path, beating(ny=28), keep_every=7)
    with pytest.raises(InputError, match="16 of a slice's 112 lines"):
        read_ocmr(path)
    with pytest.raises(InputError, match=r"us_0165_pt_1_5T\.h5 is one of OCMR's undersampled"):
        read_ocmr(path.rename(path.with_name("us_0165_pt_1_5T.h5")))


@pytest.mark.parametrize("acquisition", ["slices", "stack-of-stars", "koosh-ball"])
def test_the_replay_is_held_and_then_looped(path, acquisition):
    images = write_ocmr(path, beating(slices=2)).coil_images.swapaxes(1, 2)
    scan = open_source(str(path), {"acquisition": acquisition, "prior_spokes": 40, "tr_ms": 2, "snr": 1e9})
    lead_in = scan.sampler.lead_in_readouts  # after it, a phase lasts 20 readouts
    shown = {5: images[0], lead_in + 20: images[1], lead_in + 70: (images[3] + images[0]) / 2, lead_in + 120: images[2]}
    for number, expected in shown.items():
        ((readout, data),) = scan.blocks(number, number + 1)
        planes = readout.planes if acquisition == "slices" else slice(None)
        exact = exact_spoke(expected[planes], readout.trajectory[0])
        assert abs(data[0] - exact).max() < 0.005 * abs(expected[planes].sum((0, 2, 3))).max()


def test_added_noise_is_correlated_as_the_noise_scans_are(path):
    written = write_ocmr(path, beating(), noise_scans=32)
    found = np.cov(np.hstack(open_source(str(path), {}).noise_readouts()))
    assert relative_error(found / found.trace(), written.noise_covariance / written.noise_covariance.trace()) < 0.1


@pytest.fixture
def server(path, monkeypatch):
    write_ocmr(path, beating())
    content, asked = path.read_bytes(), []
    replies = {"/fs_0001_1_5T.h5": content, "/fs_0002_1_5T.h5": content[:5000], "/fs_0003_1_5T.h5": b"<" * len(content)}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_response_only(200 if self.path in replies else 404)
            self.send_header("Content-Length", str(len(content) if self.path in replies else 0))
            self.end_headers()
            self.wfile.write(replies.get(self.path, b""))

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as httpd:
        threading.Thread(target=httpd.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{httpd.server_port}", asked
        httpd.shutdown()


def test_a_name_is_fetched_once(path, server):
    (url, asked), cache = server, path.parent / "cache"
    assert fetch("fs_0001_1_5T", url, cache) == fetch("fs_0001_1_5T.h5", url, cache) == cache / path.name
    assert (cache / path.name).read_bytes() == path.read_bytes()
    assert asked == ["/fs_0001_1_5T.h5"]


@pytest.mark.parametrize(
    ("name", "words", "requests"),
    [
        ("fs_0002_1_5T", "could not be fetched", 1),
        ("fs_0003_1_5T", "not an HDF5 file", 1),
        ("fs_0004_1_5T", "404", 1),
        ("us_0001_3T", "undersampled", 0),
        ("heart", "not the name", 0),
    ],
)
def test_a_failed_fetch_leaves_nothing_in_the_cache(path, server, name, words, requests):
    (url, asked), cache = server, path.parent / "cache"
    with pytest.raises(InputError, match=words):
        fetch(name, url, cache)
    assert not list(cache.glob("*"))
    assert len(asked) == requests
