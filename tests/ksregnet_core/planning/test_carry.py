from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from nibabel.affines import from_matvec
from scipy import ndimage
from scipy.spatial.transform import Rotation

from ksregnet_core.geometry import Geometry
from ksregnet_core.metrics import dice
from ksregnet_core.planning.carry import carry_contours
from ksregnet_core.planning.structures import Structure, Volume, sphere
from ksregnet_core.prior.reconstruction import reconstruct_prior
from simulators.phantom import PhantomScan
from tests.support.planned_scans import (
    CONTRASTS,
    beside_the_wall,
    breath,
    heart,
    phantom,
    planned_in_3d,
    planning_image,
)


def carried(arguments):
    return carry_contours(*arguments)["gtv"]


def error_mm(found, truth):
    assert found.trusted, found.reason
    return np.linalg.norm(found.centre_lps - truth)


@pytest.mark.parametrize("contrast", CONTRASTS)
@pytest.mark.parametrize(("slices", "plane"), [(1, "coronal"), (1, "sagittal"), (16, "coronal")])
@pytest.mark.parametrize("seed", range(3))
def test_planned_at_exhale_and_a_prior_at_inhale(seed, slices, plane, contrast):
    arguments, truth = breath(seed, contrast, slices, plane)
    found, (scan, inhale) = carried(arguments), phantom(seed, slices, plane)
    assert np.linalg.norm(truth - scan.truth(0)) > 10
    assert error_mm(found, truth) < 0.4
    assert dice(found.mask, scan.mask(inhale)) > (0.93 if slices == 1 else 0.9)  # slices are 6 mm thick
    assert np.array_equal(found.planned_mask, scan.mask())
    np.testing.assert_allclose(found.planned_centre_lps, scan.truth(0), atol=1e-3)


@pytest.mark.parametrize("slices", [1, 12])
@pytest.mark.parametrize(("seed", "plane"), [(0, "sagittal"), (2, "coronal")])
def test_an_axial_planning_volume(seed, plane, slices):
    arguments, truth = planned_in_3d(seed, "shuffled", plane, slices)
    assert error_mm(carried(arguments), truth) < 0.4


def test_a_prior_reconstructed_from_spokes():
    scan = PhantomScan(seed=2, coils=4)
    prior = reconstruct_prior(*scan.lead_in(), scan.geometry, scan.geometry.shape)
    times = np.arange(0, 8, 0.05)
    inhale = times[scan.body.breath_mm(times).argmax()]
    planning = planning_image(scan.image(inhale), scan.geometry, "inverted", np.random.default_rng(0))
    structures = {"gtv": Structure(scan.mask(inhale), scan.geometry.affine)}
    assert error_mm(carried((structures, planning, prior.image, prior.geometry)), scan.truth(0)) < 0.5


@pytest.mark.parametrize("single", [True, False])
def test_real_anatomy_under_a_known_field(data_dir, single):
    files = sorted(data_dir.glob("train/cine_*.npz"))
    cases = [
        heart(file, seed, contrast, single) for seed, (file, contrast) in enumerate(zip(files, CONTRASTS, strict=True))
    ]
    errors = [error_mm(carried(arguments), truth) for arguments, truth in cases]
    assert np.mean(errors) < 0.4 and max(errors) < 0.8


def test_another_patient_is_not_believed(data_dir):
    first, second = (heart(file, 0, "same", True)[0] for file in sorted(data_dir.glob("train/cine_*.npz"))[:2])
    assert "do not look alike" in carried((*first[:2], *second[2:])).reason


@pytest.mark.parametrize(("brighter", "fewest"), [(0, 1), (0.35, 7)])
def test_a_target_that_slides_along_the_wall_is_right_or_not_believed(brighter, fewest):
    cases = [beside_the_wall(seed, "inverted", left, -20, brighter) for seed in range(3) for left in (-120, -127, -131)]
    results = [(carried(arguments), truth) for arguments, truth in cases]
    errors = [error_mm(found, truth) for found, truth in results if found.trusted]
    assert len(errors) >= fewest and max(errors) < 1.2


def test_a_plain_target_between_tissues_that_moved_apart_is_not_believed():
    rng, geometry = np.random.default_rng(0), Geometry((1, 120, 120), (5.0, 1.5, 1.5))
    image = ndimage.gaussian_filter(rng.standard_normal(geometry.shape), 1)
    image[..., 50:59] = 0
    prior = image.copy()
    prior[..., :59] = 0.25 * np.roll(image, 9, 1)[..., :59]
    planning = Volume(image * np.where(np.arange(120) < 59, 0.25, 1), geometry.affine)
    found = carried(({"gtv": sphere([-7, 0, 0], 4)}, planning, prior + 1, geometry))
    assert "has not moved alike" in found.reason


def test_each_structure_moves_in_its_own_way():
    (structures, *images), truth = breath(0, "inverted")
    found = carry_contours({**structures, "spine": sphere([0, 0, -110], 14)}, *images)
    assert error_mm(found["gtv"], truth) < 0.4 and error_mm(found["spine"], [0, 0, -110]) < 0.4


@pytest.mark.parametrize("fault", ["blank plan", "blank prior", "noise", "far", "elsewhere", "mirrored", "enlarged"])
def test_what_cannot_be_matched_stays_where_it_was_planned_and_says_so(fault):
    (structures, planning, prior, geometry), _ = breath(0, "same")
    centre = geometry.from_lps(phantom(0, 1, "coronal")[0].truth(0)) / geometry.spacing_mm
    enlarged = ndimage.affine_transform(abs(prior), np.diag([1, 0.6, 0.6]), 0.4 * centre)
    planning, prior = {
        "blank plan": (replace(planning, values=0 * planning.values), prior),
        "blank prior": (planning, 0 * prior),
        "noise": (planning, np.random.default_rng(0).random(prior.shape)),
        "far": (planning, np.roll(prior, 30, 1)),
        "elsewhere": (replace(planning, affine=from_matvec(np.eye(3), [0, 30, 0]) @ planning.affine), prior),
        "mirrored": (planning, prior[..., ::-1]),
        "enlarged": (planning, enlarged),
    }[fault]
    found = carried((structures, planning, prior, geometry))
    assert not found.trusted and found.reason.startswith("`gtv` cannot be carried")
    assert np.array_equal(found.mask, found.planned_mask)


def test_a_pattern_that_repeats_is_ambiguous():
    geometry = Geometry((1, 100, 100), (5.0, 1.5, 1.5))
    image = np.tile(ndimage.gaussian_filter(np.random.default_rng(0).random((1, 20, 20)), 1.5, mode="wrap"), (5, 5))
    found = carried(({"gtv": sphere([0, 0, 0], 10)}, Volume(image, geometry.affine), np.roll(image, 12, 1), geometry))
    assert "more than one place" in found.reason


TEXTURE = ndimage.gaussian_filter(np.random.default_rng(0).standard_normal((90, 90, 90)), 3)


def textured(geometry, shift):
    """Tissue on a grid, moved by `shift` (LPS)."""
    to_texture = from_matvec(np.eye(3) / 2, 45 - np.divide(shift, 2)) @ geometry.affine
    return 1 + ndimage.affine_transform(TEXTURE, to_texture, output_shape=geometry.shape, order=1, mode="mirror")


@settings(max_examples=12)
@given(st.integers(0, 9999), st.sampled_from([1, 12]))
def test_a_shift_is_found_between_any_two_grids(seed, slices):
    rng = np.random.default_rng(seed)
    own, theirs = (Rotation.random(None, rng).as_matrix() * [1, 1, rng.choice([-1, 1])] for _ in range(2))
    geometry = Geometry((slices, 41, 50), (4.0, 2.5, 2.0), (0, 0, 0), *map(tuple, own.T))
    planned = Geometry((45, 50, 60), (3.0, 2.6, 2.2), (3, -2, 1), *map(tuple, theirs.T))
    shift = own @ rng.uniform([-15, -15, -4], [15, 15, 4])
    planning = Volume(-textured(planned, [0, 0, 0]), planned.affine)
    found = carried(({"gtv": sphere([0, 0, 0], 12)}, planning, textured(geometry, shift), geometry))
    assert error_mm(found, shift - (slices == 1) * (shift @ own[:, 2]) * own[:, 2]) < 0.4


def test_a_target_that_has_left_the_slice_is_not_believed():
    geometry, planned = Geometry((1, 60, 60), (4.0, 2.0, 2.0)), Geometry((40, 60, 60), (2.0, 2.0, 2.0))
    planning = Volume(textured(planned, [0, 0, 0]), planned.affine)
    found = carried(({"gtv": sphere([0, 0, 0], 12)}, planning, textured(geometry, [3, 0, 9]), geometry))
    assert "9 mm across the slice" in found.reason
