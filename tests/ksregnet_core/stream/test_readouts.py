"""Each way of writing the same spokes gives the same windows."""

import ismrmrd
import numpy as np
import pytest

from ksregnet_core.encoding.trajectories import golden_angle, planar, readout
from ksregnet_core.errors import InputError
from ksregnet_core.formats.header import Space
from ksregnet_core.formats.messages import Acquisition, Waveform, flag_mask
from tests.support.labelled_scans import COILS, PIXEL_MM, SAMPLES, SIDE, accumulate, header, numbers, readouts

SPOKES = golden_angle(np.arange(16, 20), SAMPLES)


def ramped(change=lambda _: None):
    """Samples that differ along the spoke, so that one put in the wrong place shows."""
    scan = readouts(20)
    for acquisition in scan:
        acquisition.data += 1j * np.arange(SAMPLES)
        change(acquisition)
    return scan


def assert_as_clean(scan, scan_header=None, samples=slice(None), **settings):
    found, clean = accumulate(scan, scan_header, **settings)[1][1], accumulate(ramped())[1][1]
    np.testing.assert_allclose(found.kspace, clean.kspace[..., samples])
    np.testing.assert_allclose(found.trajectory, SPOKES[:, samples], atol=1e-6)
    assert found.timing.time_s == pytest.approx(17.5 * 0.005)


def without_trajectory(acquisition):
    acquisition.trajectory = acquisition.trajectory[:, :0]


def cut(acquisition):
    acquisition.data, acquisition.trajectory = acquisition.data[:, 6:], acquisition.trajectory[6:]
    acquisition.head.number_of_samples, acquisition.head.center_sample = SAMPLES - 6, SAMPLES // 2 - 6


def padded(acquisition):
    acquisition.data = np.pad(acquisition.data, [(0, 0), (3, 2)], constant_values=1e6)
    acquisition.trajectory = np.pad(acquisition.trajectory, [(3, 2), (0, 0)])
    head = acquisition.head
    head.discard_pre, head.discard_post, head.number_of_samples, head.center_sample = 3, 2, SAMPLES + 5, 19


def alternating(acquisition):
    if acquisition.head.scan_counter % 2:
        acquisition.data, acquisition.trajectory = acquisition.data[:, ::-1], acquisition.trajectory[::-1]
        acquisition.head.flags = flag_mask(ismrmrd.ACQ_IS_REVERSE)


def weighted(acquisition):
    acquisition.trajectory = np.c_[acquisition.trajectory, np.linspace(5, 9, SAMPLES)]


@pytest.mark.parametrize("unit", [2 * np.pi, SIDE, SAMPLES, 1 / PIXEL_MM, 1000 / PIXEL_MM, 2, 0.37])
@pytest.mark.parametrize("asymmetric", [False, True])
def test_trajectory_units(unit, asymmetric):
    scan = ramped(cut) if asymmetric else ramped()
    for acquisition in scan:
        acquisition.trajectory = acquisition.trajectory * unit
    assert_as_clean(scan, samples=slice(6 * asymmetric, None))


def test_physical_units_on_oblong_pixels():
    scan = ramped(lambda a: setattr(a, "trajectory", a.trajectory * 1000 / [2, 1]))
    assert_as_clean(scan, header(recon=Space((1, SIDE, SIDE), (5, 16, 32))))


def test_oversampling_that_the_header_leaves_out():
    assert_as_clean(ramped(), header(encoded=header().recon))


def test_detail_finer_than_the_image_is_cut_off():
    _, frames, _ = accumulate(ramped(), header(recon=Space((1, 8, 8), (5, 32, 32))))
    np.testing.assert_allclose(frames[1].trajectory, 2 * SPOKES[:, 8:25], atol=1e-6)


@pytest.mark.parametrize("change", [padded, alternating, weighted])
@pytest.mark.parametrize("stored", [True, False])
def test_discards_reversal_and_extra_columns(change, stored):
    scan = ramped(change)
    for acquisition in [] if stored else scan:
        without_trajectory(acquisition)
    assert_as_clean(scan, angles="golden")


def test_conjugate():
    assert_as_clean(ramped(lambda a: setattr(a, "data", a.data.conj())), conjugate=True)


@pytest.mark.parametrize(
    ("settings", "degrees"),
    [
        ({"angles": "golden", "first_angle": 90}, 90 + 111.246118 * np.arange(16, 20)),
        ({"angles": "tiny-golden"}, 23.628143 * np.arange(16, 20)),
        ({"angles": "linear", "angle_step": -45}, -45.0 * np.arange(16, 20)),
    ],
)
def test_declared_angles(settings, degrees):
    parameters = {name: value for name, value in settings.items() if name != "angles"}
    declaring = header(trajectory_identifier=settings["angles"], trajectory_parameters=parameters)
    for frames in (
        accumulate(ramped(without_trajectory), **settings),
        accumulate(ramped(without_trajectory), declaring),
    ):
        np.testing.assert_allclose(frames[1][1].trajectory, planar(np.radians(degrees), readout(SAMPLES)), atol=1e-5)


@pytest.mark.parametrize("lost", [0, 5])
def test_declared_angles_after_a_loss_are_right_or_refused(lost):
    scan = ramped(without_trajectory)
    del scan[lost]
    scan.insert(0, Acquisition.of(np.ones((1, 9)), flags=flag_mask(ismrmrd.ACQ_IS_DUMMYSCAN_DATA), scan_counter=99))
    frame = accumulate(scan, angles="golden")[1][0]
    np.testing.assert_allclose(frame.trajectory, golden_angle(numbers(frame)[0], SAMPLES), atol=1e-6)
    for acquisition in scan:
        acquisition.head.idx.kspace_encode_step_1 = 0
    with pytest.raises(InputError, match="angles of the spokes after them are unknown"):
        accumulate(scan, angles="golden")


def test_waveforms_and_unnumbered_readouts_are_no_loss():
    scan = ramped(lambda a: setattr(a.head, "scan_counter", a.head.scan_counter + (a.head.scan_counter >= 114)))
    scan.insert(14, Waveform(ismrmrd.WaveformHeader(scan_counter=114), np.zeros((1, 1), np.uint32)))
    navigator = flag_mask(ismrmrd.ACQ_IS_NAVIGATION_DATA)
    scan.insert(5, Acquisition.of(np.ones((1, 9)), flags=navigator, acquisition_time_stamp=1009))
    assert_as_clean(scan)
    assert accumulate(scan)[2]["lost_readouts"] == 0


def test_other_readouts_are_passed_over():
    flags = [ismrmrd.ACQ_IS_NAVIGATION_DATA, ismrmrd.ACQ_IS_DUMMYSCAN_DATA, ismrmrd.ACQ_IS_PARALLEL_CALIBRATION]
    others = [*({"flags": flag_mask(flag)} for flag in flags), {"encoding_space_ref": 1}, {"contrast": 1}]
    scan = ramped()
    scan[14:14] = [Acquisition.of(np.ones((1, 9)), **fields) for fields in others]
    for counter, acquisition in enumerate(scan):
        acquisition.head.scan_counter = (65_530 + counter) % 2**16
    assert_as_clean(scan)
    assert accumulate(scan)[2]["other_readouts"] == 5


@pytest.mark.parametrize(
    "stamp", [lambda n: 0, lambda n: (2**32 - 9 + 2 * n) % 2**32, lambda n: (34_560_000 - 9 + 2 * n) % 34_560_000]
)
def test_time_stamps_that_are_absent_or_wrap(stamp):
    assert_as_clean(ramped(lambda a: setattr(a.head, "acquisition_time_stamp", stamp(a.head.scan_counter - 100))))


def test_noise_scans_whiten_at_the_spokes_own_bandwidth():
    rng, mixing = np.random.default_rng(0), np.array([[3, 0], [2j, 1]]) * 1e-6

    def noise(samples):
        return mixing @ rng.standard_normal((COILS, 2 * samples)).view(complex) / np.sqrt(2)

    flags = flag_mask(ismrmrd.ACQ_IS_NOISE_MEASUREMENT)
    scan = [Acquisition.of(noise(256) / 2, flags=flags, sample_time_us=10, scan_counter=n) for n in range(68, 100)]
    for acquisition in readouts(304):
        acquisition.data = noise(SAMPLES).astype(np.complex64)
        scan.append(acquisition)
    white = accumulate(scan, prior_spokes=300)[0].kspace[0].reshape(COILS, -1)
    np.testing.assert_allclose(np.cov(white), np.eye(COILS), atol=0.06)


def test_a_bad_spoke_stays_out_of_the_lead_in():
    scan = ramped()
    scan[3].data[0, 0] = np.nan
    assert np.isfinite(accumulate(scan)[0].kspace).all()
    assert_as_clean(scan)


def spiral(acquisition):
    turn = np.linspace(0, 1, SAMPLES)
    acquisition.trajectory = np.c_[turn * np.cos(20 * turn), turn * np.sin(20 * turn)] / 2


def moved(acquisition):
    acquisition.head.position[1] = 5 * (acquisition.head.scan_counter > 115)


@pytest.mark.parametrize(
    ("change", "scan_header", "words"),
    [
        (without_trajectory, header(trajectory="goldenangle"), "--angles golden"),
        (without_trajectory, header(trajectory="cartesian"), "is Cartesian"),
        (spiral, header(trajectory="spiral"), "is spiral"),
        (spiral, header(trajectory="other"), "is spiral"),
        (moved, header(), "position or orientation changes"),
        (lambda a: a.head.scan_counter == 110 and cut(a), header(), "2 coils of 32 samples to 2 of 26"),
        (lambda a: setattr(a.head, "acquisition_time_stamp", 0), header(tr_ms=None), "tr_ms"),
        (lambda a: setattr(a.head, "read_dir", (0, 0, 1)), header(), "not perpendicular"),
        (lambda a: None, header(recon=Space((1, 60_000, 60_000), (1, 1, 1))), "limit is 2,048 voxels a side"),
    ],
)
def test_refusals(change, scan_header, words):
    with pytest.raises(InputError, match=words):
        accumulate(ramped(change), scan_header)
