"""Slips that a newcomer makes are refused early, and in words."""

import logging
import signal

import numpy as np
import pytest
from scipy import ndimage
from typer.testing import CliRunner

from ksregnet.cli import app
from ksregnet.commands.serve import Nameless
from ksregnet.interrupts import insistent_ctrl_c
from ksregnet_core.errors import InputError
from ksregnet_core.formats.contours import read_contours
from ksregnet_core.formats.nifti import write_nifti
from ksregnet_core.gating.decision import reason_for
from pipelines.chain import Chains
from simulators.exports import write_image
from simulators.phantom import PhantomScan


@pytest.fixture(scope="module", params=[(48, 1), (192, 1), (64, 8)], ids=str)
def scan(request):
    matrix, slices = request.param
    return PhantomScan(matrix=matrix, slices=slices, coils=1)


def test_an_image_is_not_taken_for_contours(scan, tmp_path):
    write_image(scan, tmp_path / "image.nii")
    image = abs(scan.image())
    write_nifti(tmp_path / "scaled.nii", image / image.max(), scan.geometry)
    for name in ("image.nii", "scaled.nii"):
        with pytest.raises(InputError, match="looks like an image"):
            read_contours(tmp_path / name)


@pytest.mark.parametrize(("radius_mm", "blur_mm", "peak"), [(12, 3, 1), (20, 8, 1), (90, 5, 1), (90, 3, 0.7)])
def test_a_probability_map_is(scan, tmp_path, radius_mm, blur_mm, peak):
    grid = scan.geometry
    axes = zip(np.indices(grid.shape), grid.shape, grid.spacing_mm, strict=True)
    ball = sum(((index - n // 2) * mm) ** 2 for index, n, mm in axes) < radius_mm**2
    soft = peak * ndimage.gaussian_filter(ball * 1.0, blur_mm / np.array(grid.spacing_mm))
    soft = (soft + np.random.default_rng(0).uniform(0, 0.04, grid.shape)).astype(np.float32)
    write_nifti(tmp_path / "gtv.nii", soft, grid)
    assert read_contours(tmp_path / "gtv.nii")["gtv"].mask.sum() == (soft >= 0.5).sum()


def test_the_gates_names_are_checked_before_the_scan(tmp_path):
    scan = PhantomScan(matrix=48, coils=1)
    write_nifti(tmp_path / "roi.nii", scan.mask() + np.uint8(2) * np.roll(scan.mask(), 9, -1), scan.geometry)
    settings = {"contours": tmp_path / "roi.nii", "structures": "roi_1", "sphere": "0,0,0,5"}
    Chains(None, settings | {"target": "ROI_1", "gate_structure": "Sphere"})
    with pytest.raises(InputError, match=r"target cannot be `roi_3`: no such.*`roi_1`, `sphere`$"):
        Chains(None, settings | {"target": "roi_3"})
    with pytest.raises(InputError, match="gate_structure cannot be `ROI_2`: it is in the file, but not selected"):
        Chains(None, settings | {"gate_structure": "ROI_2"})


@pytest.mark.parametrize(
    ("words", "cause"), [("report .", "holds no run"), ("track mrd://127.0.0.1:1 --out run", "ksregnet serve")]
)
def test_the_wrong_argument(tmp_path, monkeypatch, words, cause):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=cause):
        CliRunner().invoke(app, words, catch_exceptions=False)


def test_sigterm_is_one_ctrl_c():
    closed = []
    with pytest.raises(KeyboardInterrupt) as stop, insistent_ctrl_c():
        try:
            signal.raise_signal(signal.SIGTERM)
        finally:
            signal.raise_signal(signal.SIGTERM)
            closed.append(True)
    assert closed and reason_for(stop.value) == reason_for(KeyboardInterrupt())


def test_the_servers_log_names_no_structure():
    record = logging.makeLogRecord({"msg": "structure `%s` lies off the scan", "args": ("Doe_gtv",)})
    assert Nameless().format(record) == "structure `...` lies off the scan"
