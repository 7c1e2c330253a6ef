from functools import partial

import numpy as np
import pytest

from ksregnet.benchmark.prior import gated_and_ungated, tumour_match
from ksregnet_core.geometry import Geometry
from ksregnet_core.prior.exhale import end_exhale
from ksregnet_core.prior.lead_in import split
from simulators.phantom import PhantomScan
from tests.ksregnet_core.prior.ellipsoids import (
    CUBE,
    FLAT,
    SLAB,
    STACK,
    Body,
    breathing,
    koosh_ball,
    slices,
    stack_of_stars,
)

AXIAL = Geometry(FLAT.shape, FLAT.spacing_mm)  # says nothing of where the head is
LEAD_INS = {
    "2d": (FLAT, slices(FLAT, 403, 20)),
    "2d axial": (AXIAL, slices(FLAT, 403, 20)),
    "slices in turn": (STACK, slices(STACK, 130, 20)),
    "slices in blocks": (STACK, slices(STACK, 208, 19, block=13, own_angles=True)),
    "partitions in turn": (SLAB, stack_of_stars(SLAB, 130, 20)),
    "partitions in blocks": (SLAB, stack_of_stars(SLAB, 208, 19, block=13, missing=2)),
    "koosh ball": (CUBE, koosh_ball(CUBE, 1500, 20)),
}


def kept_depths_mm(body, geometry, sampling):
    """How deep the breath was at each spoke that gating keeps, or None if it does not gate."""
    kept = end_exhale(split(body.kspace(geometry, *sampling), *sampling, geometry.shape[0]), geometry)
    return kept and body.breath(np.concatenate([star.times_s for star in kept.stars]))


@pytest.mark.parametrize("coils", [1, 4])
@pytest.mark.parametrize("name", LEAD_INS)
def test_end_exhale_is_found_past_heartbeat_and_settling(name, coils):
    body = Body(coils, breathing, heartbeat=0.1, settling=1, noise=0.5)
    limit_mm = 1.5 if (name, coils) == ("partitions in blocks", 1) else 0.6  # a limit that the docs state
    assert kept_depths_mm(body, *LEAD_INS[name]).mean() < limit_mm  # of 14 mm; 5 mm with no gating


@pytest.mark.parametrize("body", [Body(), Body(noise=1, settling=1), Body(heartbeat=0.15, noise=0.3)], ids=range(3))
@pytest.mark.parametrize("name", LEAD_INS)
def test_a_still_body_is_never_gated(name, body):
    assert kept_depths_mm(body, *LEAD_INS[name]) is None


@pytest.mark.parametrize("seconds", [5, 12, 36, 60])
def test_angle_effects_are_not_breathing(seconds):
    trajectory, times_s = slices(FLAT, 403, seconds)
    kspace = Body(1).kspace(FLAT, trajectory + 1.3 * (trajectory[:, 1:2] - trajectory[:, :1]), times_s)
    assert end_exhale(split(kspace, trajectory, times_s, 1), AXIAL) is None


def test_the_head_tells_exhale_when_the_patient_dwells_at_inhale():
    body = Body(breath=lambda times_s: 14 - breathing(times_s))
    assert kept_depths_mm(body, *LEAD_INS["2d"]).mean() < 2


@pytest.mark.parametrize(
    ("period_s", "geometry", "sampling"),
    [
        pytest.param(4, FLAT, slices(FLAT, 403, 1.2), id="too short"),
        pytest.param(9, AXIAL, slices(FLAT, 403, 4.6), id="half a slow breath"),
        pytest.param(4, FLAT, slices(FLAT, 45, 12), id="too few spokes"),
        pytest.param(4, STACK, slices(STACK, 130, 12, block=130), id="each slice once"),
        pytest.param(4, SLAB, stack_of_stars(SLAB, 130, 12, block=130), id="each partition once"),
    ],
)
def test_what_cannot_be_gated_is_not(period_s, geometry, sampling):
    body = Body(breath=partial(breathing, period_s=period_s, power=2))
    assert kept_depths_mm(body, geometry, sampling) is None


SMALL_3D = {"matrix": 80, "slices": 6, "slice_mm": 8, "coils": 4, "tr_ms": 12, "readout_oversampling": 1}


@pytest.mark.parametrize(
    "options",
    [
        {"tr_ms": 12.85},
        {**SMALL_3D, "prior_spokes": 208, "slice_loop": "outside"},
        {**SMALL_3D, "prior_spokes": 208, "acquisition": "stack-of-stars"},
        {**SMALL_3D, "prior_spokes": 1500, "acquisition": "koosh-ball"},
    ],
    ids=["2d", "slices", "stack-of-stars", "koosh ball"],
)
def test_gating_puts_the_phantoms_tumour_at_end_exhale(options):
    scan = PhantomScan(lead_in="free", **options)
    gated, ungated = gated_and_ungated(scan)
    assert (gated.gated, ungated.gated) == (True, False)
    (offset_mm, likeness), (ungated_offset_mm, ungated_likeness) = (tumour_match(scan, p) for p in (gated, ungated))
    assert abs(offset_mm) < 0.6
    assert ungated_offset_mm > 2
    assert 1 - likeness < (1 - ungated_likeness) / 2
