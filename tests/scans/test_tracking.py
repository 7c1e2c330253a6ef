"""From a converter's file to true positions and images."""

import ismrmrd
import numpy as np
import pytest

from gadgets.inverse_nufft import InverseNufft
from gadgets.spoke_accumulator import SpokeAccumulator
from ksregnet_core.formats import wire
from ksregnet_core.settings import AccumulatorSettings, Settings
from pipelines.chain import flow
from pipelines.run import run_scan
from tests.scans import scanner
from tests.scans.scanner import AXES, POSITION, TARGET_MM, Scan, setting, with_others
from tests.support.whole import read_track

TRACKED = {"prior_spokes": 104, "spokes": 13, "after": 52, "tick_ms": 2.5}
SHIFT_MM = (4.0, -3.0, 0.0)
DELAYS = (0.8, 0.3)
DECLARED = {"unit": None, "settings": {"angles": "golden"}}
CONVERTERS = {
    "siemens_to_ismrmrd": DECLARED
    | {
        "oversampling": 2,
        "missing": 12,
        "delays": DELAYS,
        "encoded": (48, 156, 1, 144, 144, 5),
        "each": (scanner.with_discards, with_others(999, ismrmrd.ACQ_IS_NOISE_MEASUREMENT), scanner.with_waveforms),
    },
    "philips_to_ismrmrd": DECLARED
    | {
        "oversampling": 2,
        "missing": 20,
        "trajectory": "cartesian",
        "each": (setting(center_sample=38, acquisition_time_stamp=0, scan_counter=lambda n: (65_420 + n) % 2**16),),
    },
    "ge_to_ismrmrd": DECLARED
    | {
        "trajectory": "cartesian",
        "each": (setting(acquisition_time_stamp=lambda n: 17 * 10**8 + n // 60, scan_counter=lambda n: n),),
    },
    "a Pulseq script": {
        "oversampling": 2,
        "unit": 288,
        "kz_column": True,
        "trajectory": "other",
        "encoded": (96, 96, 1, 288, 144, 5),
        "limits": {"slice": (0, 1, 0), "kspace_encoding_step_2": (0, 1, 0)},
        "tick_ms": 1,
    },
}


def errors_mm(scan, folder):
    """Of each frame's position, against the truth."""
    sphere = (*(POSITION + AXES @ TARGET_MM), 12)
    run_scan(scan.write(folder / "scan.h5"), folder / "run", scan.options() | {"sphere": sphere, "threads": 1})
    rows = read_track(folder / "run" / "track.csv")
    assert [float(row["time_s"]) for row in rows] == pytest.approx(0.0075 * (110 + 13 * np.arange(4)), abs=2e-3)
    found = np.array([[float(row[f"{axis}_mm"]) for axis in "xyz"] for row in rows])
    return np.linalg.norm(found - POSITION - AXES @ (TARGET_MM + scan.shift_mm), axis=1)


def gridded(scan):
    """The prior, and the frames."""
    gadgets = [SpokeAccumulator(AccumulatorSettings.parse(scan.options())), InverseNufft(Settings())]
    _, prior, *frames, _ = (output for message in scan.stream() for output in flow(gadgets, wire.decode(message)))
    return prior, frames


@pytest.mark.parametrize("converter", CONVERTERS)
def test_a_shift_of_5_mm_is_found(converter, tmp_path):
    assert errors_mm(Scan(**TRACKED | CONVERTERS[converter], shift_mm=SHIFT_MM), tmp_path).mean() < 1


def test_gradient_delays_leave_a_still_body_still(tmp_path):
    assert errors_mm(Scan(**TRACKED, delays=DELAYS), tmp_path).max() < 0.5


def test_gradient_delays_are_corrected_once_and_the_prior_is_sharper(monkeypatch):
    scan = Scan(**TRACKED, delays=DELAYS, oversampling=2)
    clean = gridded(Scan(**TRACKED, oversampling=2))[0]
    prior, frames = gridded(scan)
    np.testing.assert_allclose(prior.delays, np.diag(DELAYS), atol=0.02)
    nominal, step = scan.k(104, 0)
    np.testing.assert_allclose(frames[0].trajectory[0], 3 * (nominal + step * [*DELAYS, 0])[:, :2], atol=0.03 / 96)
    monkeypatch.setattr("ksregnet_core.prior.reconstruction.estimate_delays", lambda _: None)
    corrected, left = (
        abs(abs(one.image[one.shown]) - abs(clean.image[clean.shown])) for one in (prior, gridded(scan)[0])
    )
    assert corrected.mean() < 0.01 * abs(clean.image).mean() and left.mean() > 5 * corrected.mean()


def test_a_trajectory_that_holds_its_delays_is_not_corrected_again():
    prior, _ = gridded(Scan(**TRACKED, delays=DELAYS, oversampling=2, measured=True))
    assert prior.delays is None


@pytest.mark.parametrize("spokes", [5, 13, 403])
def test_a_disc_of_value_1_is_as_bright_from_any_number_of_spokes(spokes):
    disc = (1 / 3**2, 40, (0, 0, 0))  # 1 in each pixel of 3 mm
    prior, (frame,) = gridded(Scan(prior_spokes=104, spokes=spokes, after=spokes, oversampling=2, discs=[disc]))
    for image in (prior.image, prior.grid(frame.kspace, frame.trajectory)):
        assert abs(image[prior.shown][0, 18:31, 18:31]).mean() == pytest.approx(1, abs=0.03)
