"""A target 20 mm long, on an oblique grid: with the default gate, 10% of it is outside once it has moved 5 mm."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from ksregnet_core.errors import InputError
from ksregnet_core.gating import decision as why
from ksregnet_core.gating.keeper import Gatekeeper
from ksregnet_core.gating.scoring import score, truly_outside
from ksregnet_core.gating.settings import GateSettings
from ksregnet_core.geometry import Geometry
from ksregnet_core.stream.spokes import Timing
from simulators.phantom.motion import BREATH_MM, BREATH_S, Rhythm

READ, PHASE, NORMAL = Rotation.from_euler("xyz", [50, -20, 110], degrees=True).as_matrix().T
GRID = Geometry((1, 41, 31), (5, 2, 3), (30, -45, 12), tuple(READ), tuple(PHASE), tuple(NORMAL))
GTV, PTV = np.zeros((2, *GRID.shape), bool)
GTV[0, 16:26, 12:19] = PTV[0, 12:30, 10:21] = True
PLANNED = GRID.position + PHASE
STEP_S = 0.04


def centre(shifts_mm):
    return PLANNED + np.multiply.outer(shifts_mm, PHASE)


def decisions(shifts_mm, masks=None, holds=None, step_s=STEP_S, late_s=0.0, faults=None, **settings):
    masks = {"gtv": GTV} if masks is None else masks
    keeper = Gatekeeper(GateSettings(**settings), GRID, masks, dict.fromkeys(masks, "") | (holds or {}))
    found = []
    for frame, shift_mm in enumerate(shifts_mm):
        fault = {"lost": 0, "doubt": "", "mask": None} | (faults or {}).get(frame, {})
        timing = Timing(frame, frame * step_s, (frame + 0.5) * step_s, 0, fault["lost"], readouts=13)
        centres = dict.fromkeys(masks, centre(shift_mm))
        found.append(keeper.decide(timing, timing.end_s + late_s, centres, fault["doubt"], fault["mask"]))
    return found


@pytest.mark.parametrize(("shift_mm", "reason"), [(0, ""), (-4.3, ""), (4.95, why.UNSURE), (-5.1, why.OUTSIDE)])
def test_a_still_target(shift_mm, reason):
    first, *_, last = decisions([shift_mm] * 4)
    assert (first.beam, first.reason, first.valid_s) == (False, why.NO_COURSE, 0)
    assert (last.beam, last.reason, last.target, last.in_plane) == (not reason, reason, "gtv", True)
    assert last.outside == pytest.approx(max(abs(shift_mm) - 3, 0) / 20, abs=1e-3)
    assert (STEP_S < last.valid_s < 3 * STEP_S) == last.beam


def test_slow_frames_get_shorter_beams_until_a_breath_has_been_followed():
    found = decisions([2] * 30, step_s=0.25, late_s=0.15)
    assert 0 < found[10].valid_s < found[-1].valid_s - 0.05


def test_hysteresis_only_ever_delays_the_beam():
    shifts_mm = np.r_[np.linspace(3, 6, 100), np.linspace(6, 3, 100)]
    on = np.array([decision.beam for decision in decisions(shifts_mm, gate_hysteresis=4)])
    assert np.count_nonzero(np.diff(on[2:])) == 2
    assert 4.6 < shifts_mm[:100][on[:100]].max() < 5
    assert 3.7 < shifts_mm[100:][on[100:]].max() < 4.2


def test_it_decides_on_the_prediction_and_lapses_before_the_target_leaves(monkeypatch):
    monkeypatch.setattr("ksregnet_core.gating.keeper.SURPRISE_MM_S2", 0)  # which would end it sooner still
    times_s = np.arange(60) * 0.2
    found = decisions(times_s * 4 - 40, step_s=0.2, late_s=0.1, beam_delay_ms=50)
    last_on = [decision for decision in found if decision.beam][-1]
    np.testing.assert_allclose(last_on.predicted["gtv"], centre((last_on.time_s + 0.05) * 4 - 40), atol=0.05)
    assert last_on.lapse == why.LEAVING
    assert 4.6 < (last_on.until_s + 0.05) * 4 - 40 < 5


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"faults": {5: {"doubt": "no signal"}}}, "no signal"),
        ({"faults": {5: {"lost": 2}}}, why.LOST_SPOKES),
        ({"faults": {5: {"lost": 1}}}, ""),
        ({"faults": {5: {"mask": PTV}}}, why.OUTSIDE),
        ({"late_s": 0.49}, why.STALE),
        ({"late_s": 0.2, "beam_delay_ms": 300}, why.STALE),
        ({"holds": {"gtv": "may not fit"}}, "may not fit"),
        ({"masks": {}}, why.NO_TARGET),
        ({"masks": {}, "target": "gtv"}, why.NO_TARGET),
        ({"masks": {"gtv": GTV & False}}, why.NOT_IN_SCAN),
        ({"masks": {"ptv": PTV, "gtv": GTV}}, why.WHICH_TARGET),
        ({"masks": {"ptv": PTV, "gtv": GTV}, "target": "gtv", "holds": {"ptv": "unfit"}}, ""),
        ({"masks": {"p": PTV, "g": GTV}, "target": "g", "gate_structure": "p", "holds": {"p": "unfit"}}, "unfit"),
    ],
)
def test_reasons_to_hold(options, reason):
    last = decisions([0] * 6, **options)[-1]
    assert (last.beam, last.reason) == (not reason, reason)


def test_a_bad_frame_does_not_bend_the_next_prediction():
    *_, wild, lost, after = decisions([0, 0, 0, 0, 90, np.nan, 0], faults={4: {"doubt": "spike"}})
    assert (wild.beam, lost.reason, after.beam) == (False, why.NO_POSITION, True)
    np.testing.assert_allclose(after.predicted["gtv"], PLANNED, atol=1e-6)


def test_another_structure_as_the_gate_and_a_misspelt_name():
    masks = {"ptv": PTV, "gtv": GTV}
    assert decisions([9] * 3, masks, target="GTV", gate_structure=" Ptv")[-1].outside == pytest.approx(0.05, abs=1e-3)
    with pytest.raises(InputError, match=r"target cannot be `GTV1`.*`ptv`, `gtv`"):
        decisions([0], masks, target="GTV1")


@pytest.mark.parametrize(("step_s", "least_on"), [(0.0364, 0.9), (0.224, 0.75)])
def test_irregular_breathing_in_continuous_time(step_s, least_on):
    rng = np.random.default_rng(7)
    breath, times_s = Rhythm(rng, BREATH_S, BREATH_MM, 0), np.arange(0, 40, step_s)
    found = decisions(breath(times_s) + rng.normal(0, 0.15, len(times_s)), step_s=step_s, late_s=step_s / 4)
    figures = score(found, lambda times_s: breath(times_s) > 5)
    assert figures.on_while_outside < 0.01
    assert figures.on_while_inside > least_on
    by_the_gate = score(found, truly_outside(lambda times_s: centre(breath(times_s)), GTV, GRID, 3, 0.1))
    assert by_the_gate.on_while_inside == pytest.approx(figures.on_while_inside, abs=1e-3)
