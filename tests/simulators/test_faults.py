from collections import Counter

import numpy as np
import pytest
from scipy import ndimage

from ksregnet_core.formats import wire
from ksregnet_core.formats.messages import Acquisition, Close
from simulators.faults import with_faults
from simulators.messages import scan_messages
from simulators.phantom import PhantomScan
from simulators.settings import FaultSettings
from tests.scans.scanner import Scan, setting, with_others
from tests.simulators.exact import exact_spoke, relative_error

SMALL = {"matrix": 96, "coils": 2, "prior_spokes": 50, "duration": 4, "snr": 1e9}
EVENTS = {"cough_at": 0.3, "shift_at": 2, "no_signal_at": 3, "no_signal_seconds": 0.5}


@pytest.fixture(scope="module")
def quiet():
    return PhantomScan(**SMALL)


@pytest.fixture(scope="module")
def restless():
    return PhantomScan(**SMALL | EVENTS)


@pytest.fixture(scope="module")
def clean():
    return list(scan_messages(PhantomScan(matrix=32, coils=1, prior_spokes=50, duration=2)))


def spoke(scan, after_s):
    number = scan.sampler.lead_in_readouts + round(after_s / scan.sampler.tr_s)
    ((readouts, data),) = scan.blocks(number, number + 1)
    return readouts.times_s[0], readouts.trajectory[0], data[0]


@pytest.mark.parametrize("after_s", [0.5, 0.8, 2.25, 2.8])
def test_spokes_and_truth_follow_a_cough_and_a_shift(quiet, restless, after_s):
    time_s, trajectory, data = spoke(restless, after_s)
    exact = exact_spoke(restless.image(time_s)[:, None] * restless.coil_maps, trajectory)
    assert relative_error(data, exact) < 0.01 < 0.03 < relative_error(spoke(quiet, after_s)[2], exact)
    bright = np.clip(restless.image(time_s) - 0.45, 0, 0.3) * ndimage.binary_dilation(restless.mask(time_s))
    seen = restless.geometry.to_lps(np.multiply(ndimage.center_of_mass(bright), restless.geometry.spacing_mm))
    assert np.linalg.norm(seen - restless.truth(time_s)) < 1 < 3 < np.linalg.norm(seen - quiet.truth(time_s))


def test_a_cough_passes_and_a_shift_stays(quiet, restless):
    times_s = restless.sampler.lead_in_s + np.array([0.2, 1.6, 2.6, 3.9])
    apart_mm = np.linalg.norm(restless.truth(times_s) - quiet.truth(times_s), axis=1)
    assert apart_mm == pytest.approx([0, 0, 10, 10])
    assert not restless.events.under_way(times_s).any()
    assert restless.events.under_way(restless.sampler.lead_in_s + np.array([0.4, 2.1, 3.4])).all()


def test_a_spell_without_signal_holds_only_noise(restless):
    before, during, after = (abs(spoke(restless, after_s)[2]).max() for after_s in (2.95, 3.25, 3.55))
    assert 0 < during < 1e-6 * min(before, after)


def counters(messages):
    return [message.head.scan_counter for _, message in messages if isinstance(message, Acquisition)]


def spoilt(clean, **faults):
    return list(with_faults(clean, FaultSettings.parse(faults), lead_in_s=0.14))


def test_dropped_and_repeated_spokes_spare_the_lead_in_and_follow_the_seed(clean):
    faulty = counters(spoilt(clean, drop=0.1, repeat=0.1))
    times = Counter(Counter(faulty)[counter] for counter in counters(clean))
    assert 45 < times[0] < 100 and 45 < times[2] < 100
    assert faulty[:82] == counters(clean)[:82]
    assert faulty == counters(spoilt(clean, drop=0.1, repeat=0.1))
    assert faulty != counters(spoilt(clean, drop=0.1, repeat=0.1, fault_seed=1))


def test_faults_hit_the_encoding_that_is_tracked_and_spare_a_reference_scans():
    reference_first = {"<encoding>": "<encoding><trajectory>cartesian</trajectory></encoding><encoding>"}
    scan = Scan(edits=reference_first, each=(setting(encoding_space_ref=1), with_others(20, 0, encoding_space_ref=0)))
    _, *readouts, _ = spoilt([(1, wire.decode(each)) for each in scan.stream()], drop=1)
    assert [readout.head.encoding_space_ref for _, readout in readouts] == [0] * 3


def test_late_spokes_are_overtaken_but_all_come_before_the_close(clean):
    faulty = spoilt(clean, late=0.2)
    assert sorted(counters(faulty)) == counters(clean) != counters(faulty)
    assert isinstance(faulty[-1][1], Close)
    assert (np.diff([due_s for due_s, _ in faulty]) >= 0).all()


def test_a_spike_changes_one_sample_of_a_copy(clean):
    pairs = zip(clean[1:-1], spoilt(clean, spike=0.1)[1:-1], strict=True)
    changed = Counter(int((before.data != after.data).sum()) for (_, before), (_, after) in pairs)
    assert set(changed) == {0, 1} and 45 < changed[1] < 100


def test_a_pause_holds_messages_back_and_a_cut_leaves_no_close(clean):
    faulty = spoilt(clean, pause_at=0.2, pause_seconds=0.5, cut_at=1)
    assert counters(faulty) == counters(pair for pair in clean if pair[0] < 1.14)
    assert not [due_s for due_s, _ in faulty if 0.3401 < due_s < 0.8399]
    assert isinstance(faulty[-1][1], Acquisition)
