"""`ksregnet inspect`, and how `track` refuses a file."""

import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest

from ksregnet_core.errors import InputError
from ksregnet_core.formats.images import to_image
from ksregnet_core.formats.mrd_file import read_heads, read_scan
from ksregnet_core.formats.mrd_writers import ImageWriter
from ksregnet_core.geometry import Geometry
from simulators.sources import open_source
from tests.scans.scanner import Scan, setting, with_others
from tests.simulators.ocmr_like import beating, write_ocmr
from tests.support.commands import ksregnet

COUNTS = ("--prior-spokes", 36, "--spokes", 5)


def inspect(*words):
    return {
        label: said.strip()
        for label, said in (line.split("  ", 1) for line in ksregnet("inspect", *words).splitlines())
    }


def test_a_radial_scan(tmp_path):
    scan = Scan(kind="slices", planes=3, oversampling=2, unit=1000, each=(with_others(100, 19, 23),))
    assert inspect(scan.write(tmp_path / "scan.h5"), *COUNTS) == {
        "Holds": "a radial scan: slice stack",
        "Image": "48 × 48 × 1, over 144 × 144 × 5 mm",
        "Encoded": "96 × 48 × 1, over 288 × 144 × 5 mm",
        "Readouts": "159 imaging, 2 noise, 2 navigator",
        "Coils": "1",
        "Samples": "96 a readout",
        "Loops": "3 slices",
        "Duration": "1.19 s, at 7.5 ms an imaging readout",
        "Trajectory": "stored, in cycles per m; a spoke's field of view is 288 mm",
        "Can be tracked": "yes: a lead-in of 108 spokes, then 3 frames of 15 spokes; 6 left over",
    }


@pytest.mark.parametrize(
    ("switches", "words"),
    [
        ({"unit": None}, "--angles golden"),
        ({"after": 3}, "has 39 spokes"),
        ({"each": (setting(position=lambda n: (0, 0, n // 52)),)}, "position or orientation changes"),
    ],
)
def test_it_refuses_in_the_words_of_track(tmp_path, switches, words):
    path = Scan(**switches).write(tmp_path / "scan.h5")
    rows = inspect(path, *COUNTS)
    with pytest.raises(InputError, match=words) as refusal:
        ksregnet("track", path, *COUNTS, "--out", tmp_path / "run")
    assert str(refusal.value) == rows["Can be tracked"].removeprefix("no: ") + ". `ksregnet inspect` describes the file"
    assert rows["Holds"] == "a radial scan"


@pytest.mark.parametrize(
    ("name", "kind", "coils"), [("siemens_cartesian_r3", "Cartesian", "14"), ("simulated_spiral", "spiral", "1")]
)
@pytest.mark.parametrize("flags", [(), ("--angles", "golden")])
def test_other_programs_cartesian_and_spiral_files(data_dir, tmp_path, name, kind, coils, flags):
    path = data_dir / "files" / f"{name}.h5"
    rows = inspect(path, *flags)
    assert rows["Holds"].startswith(f"a {kind}") and rows["Coils"] == coils
    with pytest.raises(InputError, match=f"is {kind}.*needs radial spokes.*ksregnet inspect"):
        ksregnet("track", path, *flags, "--out", tmp_path / "run")
    assert not list(tmp_path.iterdir())


def test_ocmr_files(tmp_path):
    write_ocmr(tmp_path / "fs_0017_3T.h5", beating(), averages=2, pilot_tone=True)
    write_ocmr(tmp_path / "us_0001_3T.h5", beating(), keep_every=3)
    full, undersampled = (inspect(path) for path in sorted(tmp_path.iterdir()))
    assert full["Holds"] == "a Cartesian scan: an OCMR cine, with a pilot tone"
    assert (full["Loops"], full["Can be replayed"][:3]) == ("4 phases, 2 averages", "yes")
    assert undersampled["Can be replayed"].startswith("no: us_0001_3T.h5 is one of OCMR's undersampled")


def test_a_radial_scan_that_is_called_cartesian_is_replayed_as_it_is(tmp_path):
    path = Scan(trajectory="cartesian").write(tmp_path / "scan.h5")
    assert open_source(str(path), {}) == path


def test_a_saved_prior_and_a_runs_images(tmp_path):
    prior = inspect(Path(__file__).parents[2] / "ksregnet_core/formats/prior_v1.h5")
    assert (prior["Holds"], prior["Image"][:9]) == ("a saved prior, at end-exhale", "5 × 4 × 1")
    with ImageWriter(tmp_path / "images.h5") as writer:
        for series in (0, 1, 1):
            writer.write(to_image(np.ones((1, 3, 4)), Geometry((1, 3, 4), (5, 2, 1)), series))
    assert inspect(tmp_path / "images.h5")["Series 1 (deformed)"] == "2 of 4 × 3 × 1, over 4 × 6 × 5 mm"
    with pytest.raises(InputError, match=r"images\.h5 is HDF5 but not an MRD scan"):
        ksregnet("track", tmp_path / "images.h5", "--out", tmp_path / "run")


@pytest.mark.parametrize("command", [("inspect",), ("track", "--out", "run"), ("prior", "--out", "run")])
def test_bad_files_are_refused_by_name_and_nothing_is_created(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    whole = Scan().write(Scan().write(Path("two.h5"), "dataset_1"), "dataset_2").read_bytes()
    Path("cut.h5").write_bytes(whole[:-999])
    Path("twix.dat").write_bytes(bytes(9999))
    h5py.File("empty.h5", "w").close()
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    causes = {
        "two.h5": "--group",
        "cut.h5": "cut off",
        "twix.dat": "converted",
        "empty.h5": "not an MRD",
        "x.h5": "no such",
    }
    for name, words in causes.items():
        with pytest.raises(InputError, match=f"{name}.*{words}"):
            ksregnet(*command, name)
    assert inspect("two.h5", "--group", "dataset_2")["Readouts"] == "53 imaging"
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_an_address_without_its_scheme_gets_a_hint(tmp_path):
    with pytest.raises(InputError, match=r"write tcp://127\.0\.0\.1:5555"):
        ksregnet("track", "127.0.0.1:5555", "--out", tmp_path / "run")


@pytest.mark.parametrize("storage", [{}, {"chunks": (1,)}, {"chunks": (7,)}, {"compression": "gzip"}])
def test_headers_alone_are_read_from_any_storage(tmp_path, storage):
    path = Scan().write(tmp_path / "scan.h5")
    with h5py.File(path, "r+") as file:
        file.create_dataset("dataset/data", data=file["dataset"].pop("data")[:], **storage)
    _, *readouts, _ = read_scan(path)
    assert [bytes(head) for head in read_heads(path)] == [bytes(readout.head) for readout in readouts]


def test_it_shows_no_patient_and_loads_no_torch(tmp_path):
    path = Scan(identifier="Doe", trajectory="Doe").write(tmp_path / "Doe.h5", "Doe")
    done = subprocess.run([sys.executable, "-X", "importtime", "-m", "ksregnet", "inspect", path], capture_output=True)
    assert b"53 imaging" in done.stdout and b"doe" not in done.stdout.lower()
    assert b"h5py" in done.stderr and b"torch" not in done.stderr
