"""Rings with awkward names, on a tilted plane of odd size and oblong pixels, by every way in."""

import csv
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from ksregnet_core.errors import InputError
from ksregnet_core.formats import wire
from ksregnet_core.formats.messages import ConfigName, Text
from ksregnet_core.formats.mrd_file import read_images
from ksregnet_core.formats.zeromq import ScannerEnd
from pipelines.run import run_scan
from tests.fuzzing.dicom_files import dicom, outlined
from tests.scans.scanner import AXES, POSITION, TARGET_MM, Scan
from tests.support.servers import converse, serving
from tests.support.whole import send_all

NAMES = ["=1+1", "<b>", "Läsion, links"]
SHIFT_MM = (6.0, 3.0, 0.0)  # two pixels each way
SCAN = Scan(
    matrix=(65, 87), pixel_mm=(3, 1.5), oversampling=2, prior_spokes=104, spokes=13, after=39, shift_mm=SHIFT_MM
)


def rings(path, off_mm=0):
    turn = np.linspace(0, 2 * np.pi, 90, endpoint=False)
    circle = np.column_stack([np.cos(turn), np.sin(turn), 0 * turn])
    outer, inner = (POSITION + (radius * circle + TARGET_MM + [0, 0, off_mm]) @ AXES.T for radius in (20, 12))
    dataset = outlined(np.round([[outer, inner], [outer, inner[::-1]], [inner[::-1], outer[::-1]]], 3))
    for roi, name in zip(dataset["StructureSetROISequence"], NAMES, strict=True):
        roi["ROIName"] = [name]
    path.write_bytes(dicom(dataset))
    return SCAN.options() | {"contours": path, "late_frames": "keep", "threads": 1}


def by_file(settings, folder):
    run_scan(SCAN.write(folder / "scan.h5"), folder / "run", settings)
    return folder / "run"


def by_zeromq(settings, folder):
    with ScannerEnd("0") as scanner, ThreadPoolExecutor(1) as pool:
        pool.submit(send_all, scanner, map(wire.decode, SCAN.stream()))
        run_scan(scanner.address, folder / "run", settings)
    return folder / "run"


def by_socket(settings, folder):
    with serving(settings, out=folder / "runs") as server:
        for answer in converse(server, [ConfigName("ksregnet_2d"), *map(wire.decode, SCAN.stream())]):
            if isinstance(answer, Text):
                raise InputError(answer.text)
    return next((folder / "runs").iterdir())


@pytest.mark.parametrize("way", [by_file, by_zeromq, by_socket])
def test_area_place_and_names(way, tmp_path):
    run = way(rings(tmp_path / "RS.dcm"), tmp_path)
    with (run / "track.csv").open(newline="", encoding="utf-8") as file:
        last = list(csv.DictReader(file))[-3:]
    assert [row["structure"] for row in last] == ["'=1+1", "<b>", "Läsion, links"]
    found = np.array([[float(row[f"{axis}_mm"]) for axis in "xyz"] for row in last])
    np.testing.assert_allclose((found - POSITION) @ AXES - TARGET_MM, [SHIFT_MM] * 3, atol=0.5)
    *_, masks = read_images(run / "images.h5", 2)
    assert masks.meta["structures"] == NAMES and masks.data.shape == (3, 1, 87, 65)
    assert masks.data.sum((1, 2, 3)) * 3 * 1.5 == pytest.approx([804] * 3, rel=0.03)


@pytest.mark.parametrize("way", [by_file, by_zeromq, by_socket])
def test_a_ring_off_the_plane_is_reported(way, tmp_path):
    with pytest.raises(InputError, match=r"`=1\+1` lies off the scan.* 20.0 mm"):
        way(rings(tmp_path / "RS.dcm", 20), tmp_path)
