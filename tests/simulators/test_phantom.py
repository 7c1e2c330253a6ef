import numpy as np
import pytest
from scipy import ndimage

from simulators.phantom import PhantomScan
from tests.simulators.exact import exact_spoke, relative_error

SMALL = {"matrix": 64, "coils": 3, "prior_spokes": 8, "lead_in": "free", "duration": 6, "snr": 1e9}


@pytest.fixture(scope="module")
def plane():
    return PhantomScan(duration=60)


@pytest.fixture(scope="module")
def volume():
    return PhantomScan(matrix=96, slices=12, slice_mm=5, duration=10, coils=1)


def deepest(scan):
    times = np.arange(0, 10, 0.02)
    return times[scan.truth(times)[:, 2].argmin()]


def lps_centre(scan, weights):
    return scan.geometry.to_lps(np.multiply(ndimage.center_of_mass(weights), scan.geometry.spacing_mm))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"matrix": 75, "plane": "sagittal", "coils": 1, "readout_oversampling": 1},
        {"slices": 2, "gap_mm": 2, "slice_order": "descending", "slice_angles": "own"},
        {"slices": 5, "acquisition": "stack-of-stars", "slice_oversampling": 0.4, "partial_fourier": 0.75},
        {"slices": 4, "acquisition": "koosh-ball"},
    ],
    ids=str,
)
def test_each_spoke_is_the_dft_of_the_true_image_at_its_own_instant(options):
    scan = PhantomScan(**SMALL | options)
    maps = scan.subject.coils.maps(scan.subject.geometry.shape)
    found, exact, frozen = [], [], []
    for readouts, data in scan.blocks(500, 800):
        for row in (0, 7):
            planes = slice(None) if scan.sampler.volumetric else readouts.planes[row, None]
            found.append(data[row])
            for spokes, time_s in ((exact, readouts.times_s[row]), (frozen, readouts.times_s[0] - 0.1)):
                coil_images = scan.subject.image(time_s)[:, None] * maps
                spokes.append(exact_spoke(coil_images[planes], readouts.trajectory[row]))
    found, exact, frozen = np.array([found, exact, frozen])
    outer = np.s_[..., : scan.sampler.samples // 3]
    assert relative_error(found, exact) < 0.004
    assert relative_error(found[outer], exact[outer]) < 0.01 < 0.03 < relative_error(found[outer], frozen[outer])


@pytest.mark.parametrize("name", ["plane", "volume"])
def test_the_truth_follows_the_bright_tumour_in_the_image(name, request):
    scan = request.getfixturevalue(name)
    assert np.allclose(scan.truth(0), lps_centre(scan, scan.mask()), atol=1e-6)
    at_rest = lps_centre(scan, scan.body.tumour(0))
    for time_s in deepest(scan) + np.array([0, -0.4, -0.7]):
        moved = scan.truth(time_s) - scan.truth(0)
        assert np.linalg.norm(moved) > 2
        assert np.allclose(lps_centre(scan, scan.body.tumour(time_s)) - at_rest, moved, atol=0.1)
        around = ndimage.binary_dilation(scan.mask(time_s))
        seen = lps_centre(scan, np.clip(scan.image(time_s) - 0.45, 0, 0.3) * around)
        assert np.allclose(seen, scan.truth(time_s), atol=0.6)


def test_breathing_is_irregular_and_rests_at_end_exhale(plane):
    depth = plane.truth(0)[2] - plane.truth(np.arange(0, 60, 0.02))[:, 2]
    peaks = np.flatnonzero((depth[1:-1] > depth[:-2]) & (depth[1:-1] >= depth[2:]))
    assert 9.5 < depth[peaks].min() < depth[peaks].max() - 4 < 16.5
    assert np.ptp(np.diff(peaks)) * 0.02 > 0.5
    assert depth.min() == pytest.approx(0, abs=1e-6)
    assert np.mean(depth < 2) > 0.35


def test_the_lead_in_is_held_in_2d_and_free_in_3d(plane, volume):
    assert np.array_equal(plane.image(plane.sampler.lead_in_s), plane.image(0))
    assert np.ptp(plane.truth(plane.sampler.frame_times_s)[:, 1]) == 0  # nothing leaves a single slice
    assert (np.ptp(volume.truth(np.linspace(0, volume.sampler.lead_in_s, 200)), axis=0) > [1.5, 2.5, 10]).all()


def test_the_tumour_deforms_while_the_wall_stays_still(plane):
    voxels, time_s = np.argwhere(plane.mask()), deepest(plane)
    ends = [voxels[[voxels[:, axis].argmin()]] for axis in (1, 2)] + [voxels[[voxels[:, 2].argmax()]]]
    moves = [plane.body.centre(end, time_s) - plane.body.centre(end, 0) for end in ends]
    assert (np.ptp(moves, axis=0)[[0, 2]] > [0.4, 1.3]).all()
    change = abs(plane.image(time_s) - plane.image(0))[0]
    assert change[:, :22].max() < 0.01 < 0.2 < change[:, 30:40].max()


def test_the_heart_beats_between_breaths(plane):
    times = plane.sampler.lead_in_s + np.array([0, 0.42])
    assert np.linalg.norm(np.diff(plane.truth(times), axis=0)) < 0.5
    diastole, systole = ((plane.image(time_s)[0, 40:75, 105:135] > 0.75).sum() for time_s in times)
    assert systole < 0.7 * diastole


def test_noise_is_seeded_correlated_and_as_the_noise_readouts_say():
    clean, noisy, again, other = (
        PhantomScan(**SMALL | {"snr": snr, "seed": seed}) for snr, seed in ((1e9, 0), (20, 0), (20, 0), (20, 1))
    )
    assert np.array_equal(noisy.frame(3)[0], again.frame(3)[0])
    assert not np.allclose(noisy.truth(2), other.truth(2), atol=0.01)
    noise = np.concatenate([noisy.frame(n)[0] - clean.frame(n)[0] for n in range(8)], 2).reshape(3, -1)
    covariance = np.cov(noise)
    assert relative_error(np.cov(np.hstack(noisy.noise_readouts())), covariance) < 0.08
    assert abs(covariance[0, 1]) > 0.2 * covariance[0, 0].real
    tissue = clean.image()[clean.image() > 0.1].mean()
    assert tissue / (noise.std() / np.sqrt(128 * 64)) == pytest.approx(20, rel=0.05)


def test_frames_come_as_the_tracker_takes_them():
    scan = PhantomScan(**SMALL | {"slices": 3, "slice_order": "interleaved", "lead_in": "held", "slice_angles": "own"})
    kspace, trajectory, times_s = scan.lead_in()
    assert (kspace.shape, times_s.shape, scan.frame(0)[0].shape) == ((3, 3, 8, 128), (3, 8), (3, 3, 13, 128))
    for z in range(3):
        exact = exact_spoke((scan.image()[:, None] * scan.coil_maps)[z, None], trajectory[z, 5])
        assert relative_error(kspace[z, :, 5], exact) < 0.004
