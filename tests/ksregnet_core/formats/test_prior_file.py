from dataclasses import asdict, replace
from pathlib import Path

import h5py
import numpy as np
import pytest

from ksregnet_core.errors import InputError
from ksregnet_core.formats.prior_file import Setup, load_prior, prior_series, save_prior
from ksregnet_core.geometry import Geometry, central
from ksregnet_core.prior.model import Prior


def ramp(*shape):
    return (np.arange(np.prod(shape)).reshape(shape) * (1 + 0.5j) - 3j).astype(np.complex64)


GRID = Geometry((1, 4, 5), (8.0, 60.0, 50.0), (1.0, -2.0, 3.0), (0.0, 1.0, 0.0), (0.0, 0.0, -1.0), (-1.0, 0.0, 0.0))
WHITENING = np.array([[2, 0.25j, 0], [-0.25j, 3, 0.5], [0, 0.5, 1]], np.complex64)
COMPRESSION = np.array([[0.6, 0.8j, 0], [0, 0, 1]], np.complex64)
SETUP = Setup(GRID, 3, WHITENING, False, "1.2.3")
PRIOR = Prior(
    ramp(1, 7, 6),
    ramp(1, 2, 7, 6),
    COMPRESSION,
    1.25,
    GRID.resized((1, 7, 6)),
    central(GRID.shape, (1, 7, 6)),
    True,
    np.diag([0.8, 0.3]),
)


def saved(folder, prior=PRIOR, setup=SETUP):
    save_prior(folder / "prior.h5", prior, setup)
    return load_prior(folder / "prior.h5")


@pytest.mark.parametrize("prior", [PRIOR, replace(PRIOR, coil_maps=None, delays=None, gated=False)])
def test_a_prior_comes_back_whole(tmp_path, prior):
    loaded = saved(tmp_path, prior)
    np.testing.assert_equal(asdict(loaded.prior), asdict(prior))
    np.testing.assert_equal(asdict(loaded.setup), asdict(SETUP))
    assert prior_series(loaded.for_scan(SETUP)) == prior_series(prior)
    with pytest.raises(InputError, match="already exists"):
        saved(tmp_path)


def test_the_first_released_format_still_opens():
    loaded = load_prior(Path(__file__).with_name("prior_v1.h5"))
    np.testing.assert_equal(asdict(loaded.prior), asdict(PRIOR))
    np.testing.assert_equal(asdict(loaded.setup), asdict(SETUP))
    assert (
        prior_series(loaded.prior).uid == "2.25.208846975261786249670574871786863897925"
    )  # contours drawn on it refer to this


@pytest.mark.parametrize("conjugate", [False, True])
@pytest.mark.parametrize("later", [None, WHITENING + np.complex64(0.2j) * np.eye(3, k=1), 2 * WHITENING])
def test_a_later_scan_gives_the_same_virtual_coils_however_it_is_whitened(tmp_path, later, conjugate):
    def cleaned(whitening):
        samples = np.tensordot(np.eye(3) if whitening is None else whitening, ramp(3, 2, 8) ** 2, 1)
        return samples.conj() if conjugate else samples

    setup = replace(SETUP, conjugate=conjugate)
    prior = saved(tmp_path, setup=setup).for_scan(replace(setup, whitening=later, frame_of_reference=None))
    np.testing.assert_allclose(prior.compress(cleaned(later)), PRIOR.compress(cleaned(WHITENING)), rtol=1e-4)


def test_a_quieter_scan_has_a_lower_noise_level(tmp_path):
    assert saved(tmp_path).for_scan(replace(SETUP, whitening=2 * WHITENING)).noise_level == pytest.approx(0.625)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"geometry": GRID.resized((1, 4, 6))}, r"matrix is \(1, 4, 5\)"),
        ({"geometry": replace(GRID, spacing_mm=(5, 60, 50))}, "voxels are 8 × 60 × 50 mm"),
        ({"geometry": replace(GRID, position=(1, -2, 5))}, "moved by 2.0 mm"),
        ({"geometry": replace(GRID, read_dir=(0, 1, 0.01), phase_dir=(0, 0.01, -1))}, "turned"),
        ({"coils": 4, "whitening": None}, "3 coils, and the scan 4"),
        ({"whitening": WHITENING[::-1, ::-1]}, "noise scans differ"),
        ({"conjugate": True}, "conjugate=False"),
        ({"frame_of_reference": "1.2.4"}, "frame of reference"),
    ],
)
def test_a_prior_that_no_longer_fits_is_refused(tmp_path, change, words):
    with pytest.raises(InputError, match=words):
        saved(tmp_path).for_scan(replace(SETUP, **change))


@pytest.mark.parametrize(
    ("harm", "words"),
    [
        (lambda file: file.attrs.modify("version", 2), "later release"),
        (lambda file: file.attrs.pop("format"), "not a saved prior"),
        (lambda file: file.pop("whitening"), "damaged"),
        (lambda file: file["image"].write_direct(ramp(1, 7, 6) + 1), "damaged"),
    ],
)
def test_a_changed_file_is_refused(tmp_path, harm, words):
    saved(tmp_path)
    with h5py.File(tmp_path / "prior.h5", "r+") as file:
        harm(file)
    with pytest.raises(InputError, match=words):
        load_prior(tmp_path / "prior.h5")


def test_a_cut_off_file_is_refused(tmp_path):
    (tmp_path / "cut.h5").write_bytes(Path(__file__).with_name("prior_v1.h5").read_bytes()[:-100])
    with pytest.raises(InputError, match="cut off"):
        load_prior(tmp_path / "cut.h5")
