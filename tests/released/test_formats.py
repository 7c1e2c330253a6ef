"""Files as the first release wrote them, which must open whole for ever. Never write them again.

run_v1.zip is a run folder of five frames of the phantom. weights_v1.json is the header of a weights file.
"""

import json
import struct
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pytest

from ksregnet.exports.frame import export_frame
from ksregnet.report import conclude
from ksregnet.report.run import Run
from ksregnet_core import Tracker, weights
from ksregnet_core.encoding.trajectories import golden_angle
from ksregnet_core.formats.contours import read_contours
from ksregnet_core.formats.mrd_file import image_series
from ksregnet_core.formats.nrrd import read_nrrd

HERE, NAME = Path(__file__).parent, "Läsion, links"


@pytest.fixture
def folder(tmp_path):
    with ZipFile(HERE / "run_v1.zip") as archive:
        archive.extractall(tmp_path)
    return tmp_path


def test_a_run_gives_its_positions_decisions_and_report(folder):
    run = Run.read(folder)
    assert (run.target.name, run.frames.tolist(), run.trusted.all()) == (NAME, [0, 1, 2, 3, 4], True)
    assert run.target.tracked[-1].tolist() == [-72.166, 0, 0.827]
    assert run.duty_cycle == pytest.approx((3.5184 - 2.9) / (3.55 - 2.25), abs=1e-3)
    assert "Tracked 5 frames" in conclude(folder)
    assert NAME in (folder / "report.html").read_text(encoding="utf-8") and (folder / "animation.gif").exists()


def test_a_runs_frame_is_exported_with_its_contour_and_field(folder):
    assert [image_series(folder / "images.h5")[series] for series in (0, 1, 2)] == [1, 5, 5]
    assert export_frame(folder, 4, folder / "frame")
    structure = read_contours(folder / "frame/dicom")[NAME]
    centre = structure.affine @ [*np.argwhere(structure.mask).mean(0), 1]
    np.testing.assert_allclose(centre[:3], [-72.166, 0, 0.827], atol=4.8)  # half a pixel
    field = read_nrrd(folder / "frame/field.nrrd")
    voxel = np.linalg.solve(field.affine, [-72.166, 0, 0.827, 1])[:3].round().astype(int)
    np.testing.assert_allclose(field.values[:, *voxel], [0.166, 0, 4.8 - 0.827], atol=1)


def test_weights_are_read_and_run(tmp_path):
    header = (HERE / "weights_v1.json").read_bytes()
    layout = {name: entry for name, entry in json.loads(header).items() if name != "__metadata__"}
    count = max(entry["data_offsets"][1] for entry in layout.values()) // 4
    values = np.random.default_rng(0).normal(0, 0.01, count).astype("<f4")
    (path := tmp_path / "mine.safetensors").write_bytes(struct.pack("<Q", len(header)) + header + values.tobytes())

    tensors, notes = weights.read(path, "iterated")
    assert tensors.keys() == layout.keys() and notes["step"] == "25000"
    np.testing.assert_array_equal(tensors["at16.bias"], values[:96])

    prior = np.pad(np.ones((1, 20, 24)), [(0, 0), (14, 14), (12, 12)])
    spokes = np.ones((1, 1, 13, 48), complex), golden_angle(np.arange(13), 48)
    frame = Tracker(prior, (5, 4, 4), weights=path, device="cpu").step(*spokes)
    assert frame.image.shape == prior.shape and not frame.trusted  # they have learnt nothing
