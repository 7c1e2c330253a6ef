import gc
import tracemalloc
import weakref

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ksregnet_core.encoding.trajectories import golden_angle, golden_means
from ksregnet_core.errors import InputError
from ksregnet_core.formats.header import Limit, Space
from ksregnet_core.settings import AccumulatorSettings
from ksregnet_core.stream.accumulator import Accumulator
from tests.support.labelled_scans import SAMPLES, SIDE, accumulate, header, numbers, readouts


def volume_header(slices, partitions, **limits):
    return header(
        encoded=Space((partitions, SIDE, SAMPLES), (3 * partitions, 32, 64)),
        recon=Space((slices, SIDE, SIDE), (3 * slices, 32, 32)),
        limits=limits,
    )


def test_frames_follow_the_lead_in_and_the_rest_is_reported():
    lead_in, frames, facts = accumulate(readouts(403 + 64), spokes=13, prior_spokes=403)
    assert numbers(lead_in) == [list(range(403))]
    assert [numbers(frame) for frame in frames] == [[list(range(n, n + 13))] for n in (403, 416, 429, 442)]
    assert [frame.timing.frame for frame in frames] == [0, 1, 2, 3]
    assert frames[1].timing.time_s == pytest.approx(422 * 0.005)
    np.testing.assert_array_equal(frames[1].trajectory, golden_angle(np.arange(416, 429), SAMPLES))
    assert lead_in.encoded_shape == (1, 32, 32)
    assert facts["spokes_left_over"] == 12


@pytest.mark.parametrize(("stride", "starts"), [(1, [12, 13, 14, 15, 16, 17, 18]), (3, [12, 15, 18]), (6, [12, 18])])
def test_sliding_window(stride, starts):
    _, frames, _ = accumulate(readouts(22), stride=stride)
    assert [numbers(frame) for frame in frames] == [[list(range(n, n + 4))] for n in starts]


def test_a_short_scan_gives_both_counts():
    with pytest.raises(InputError, match=r"has 15 spokes.*needs 16"):
        accumulate(readouts(15))
    with pytest.raises(InputError, match="no imaging readouts"):
        accumulate([])


@pytest.mark.parametrize(("lanes", "burst", "expected"), [(1, 1, 21), (2, 1, 11), (2, 4, 12)])
def test_a_lead_in_in_seconds_ends_with_a_whole_pass(lanes, burst, expected):
    lead_in, frames, _ = accumulate(readouts(40, range(lanes), burst), header(lanes), prior_seconds=0.102)
    assert numbers(lead_in) == [list(range(expected))] * lanes
    assert numbers(frames[0]) == [list(range(expected, expected + 4))] * lanes


@given(st.permutations(range(5)), st.permutations(range(5)), st.sampled_from([1, 2, 4]))
def test_slices_are_sorted_by_position_whatever_their_numbers_and_order(order, ranks, burst):
    scan = readouts(20, order, burst, place=lambda lane: (7.0 * ranks[lane], 3, 4))
    lead_in, frames, _ = accumulate(scan, header(5))
    for window in (lead_in, *frames):
        assert window.kspace[:, 0, 0, 0].imag.tolist() == np.argsort(ranks).tolist()
    assert numbers(frames[1]) == [[16, 17, 18, 19]] * 5
    assert lead_in.geometry.spacing_mm == pytest.approx((7, 2, 2))
    np.testing.assert_allclose(lead_in.geometry.affine @ [0, 8, 8, 1], [0, 3, 4, 1], atol=1e-5)


def test_slices_keep_their_own_angles():
    scan = readouts(16, (0, 1))
    for readout in scan[1::2]:
        readout.trajectory = -readout.trajectory
    _, (frame,), _ = accumulate(scan, header(2))
    spokes = golden_angle(np.arange(12, 16), SAMPLES)
    np.testing.assert_array_equal(frame.trajectory, [spokes, -spokes])


@pytest.mark.parametrize("place", [lambda n: (n * n, 0, 0), lambda n: (0, 0, 0), lambda n: (n, n, 0)])
def test_slices_that_make_no_volume_are_refused(place):
    with pytest.raises(InputError, match="do not form a volume"):
        accumulate(readouts(16, range(3), place=place), header(3))


def test_slices_that_are_measured_one_after_the_other_are_refused():
    with pytest.raises(InputError, match="begins late in the scan"):
        accumulate(readouts(40, range(2), burst=40), header(2))


@pytest.mark.parametrize("burst", [1, 4])
def test_stack_of_stars_with_slice_oversampling_and_partial_fourier(burst):
    scan = readouts(16, range(2, 8), burst, "kspace_encode_step_2", lambda _: (1, 2, 3))
    lead_in, (frame,), _ = accumulate(scan, volume_header(6, 8, kspace_encoding_step_2=Limit(2, 7, 4)))
    labels = frame.kspace[0, :, 0]
    assert sorted((z.real, z.imag) for z in labels) == [(n, p) for n in range(12, 16) for p in range(2, 8)]
    np.testing.assert_allclose(frame.trajectory[..., :2], golden_angle(labels.real.astype(int), SAMPLES))
    np.testing.assert_allclose(frame.trajectory[:, 5, 2], (labels.imag - 4) / 8)
    assert (lead_in.geometry.shape, lead_in.encoded_shape) == ((6, 16, 16), (8, 32, 32))
    assert lead_in.kspace.base is not None, "the lead-in was copied"


def test_a_koosh_ball_counts_spokes_per_volume():
    scan = readouts(2 * (403 + 13))
    for number, readout in enumerate(scan):
        readout.trajectory = golden_means(number, SAMPLES) * 2 * np.pi
    lead_in, (frame,), _ = accumulate(scan, volume_header(2, 2), spokes=None, prior_spokes=None)
    assert lead_in.kspace.shape == (2, 806, SAMPLES)
    np.testing.assert_allclose(frame.trajectory, golden_means(np.arange(806, 832), SAMPLES), atol=1e-6)
    with pytest.raises(InputError, match=r"40 spokes is too short.*51 or more per volume"):
        accumulate(scan, volume_header(2, 2), prior_spokes=40)


@given(st.sampled_from([1, 4]), st.integers(1, 3 * 36), st.integers(1, 30))
def test_a_loss_is_counted_and_leaves_later_frames_in_step(burst, first, count):
    scan = readouts(72, range(3), burst)
    del scan[first : first + count]
    _, frames, facts = accumulate(scan, header(3), prior_spokes=36)
    assert facts["lost_readouts"] == count
    assert facts["frames_measured"] == len(frames)
    for frame in frames:
        assert frame.kspace[:, 0, :, 0].imag.tolist() == [[0] * 4, [1] * 4, [2] * 4]
        if not frame.timing.lost:
            assert (np.diff(np.sort(frame.times_s, None)) < 0.0051).all(), "a frame is one stretch of the scan"
    if count < 9:
        assert (frames[-1].timing.frame, numbers(frames[-1])) == (8, [[68, 69, 70, 71]] * 3)


def test_a_frame_bears_a_small_loss_and_is_dropped_after_a_large_one():
    scan = [readout for number, readout in enumerate(readouts(36)) if number not in (15, *range(21, 30))]
    _, frames, facts = accumulate(scan)
    assert [(frame.timing.frame, frame.timing.lost, numbers(frame)) for frame in frames] == [
        (0, 1, [[11, 12, 13, 14]]),
        (1, 0, [[16, 17, 18, 19]]),
        (5, 0, [[32, 33, 34, 35]]),
    ]
    assert (facts["lost_readouts"], facts["frames_incomplete"]) == (10, 3)


def test_a_slice_that_stops_coming_ends_the_frames():
    scan = [r for r in readouts(80, range(3)) if r.head.idx.slice or r.head.idx.kspace_encode_step_1 < 16]
    for readout in scan:
        readout.head.scan_counter = 0
    _, frames, facts = accumulate(scan, header(3))
    assert 1 <= len(frames) <= 3
    assert facts["frames_incomplete"] >= 8


def test_repeated_and_late_readouts_are_passed_over():
    scan = readouts(24)
    _, frames, facts = accumulate([*scan[:14], scan[13], *scan[14:17], scan[18], scan[17], *scan[19:]])
    assert [numbers(frame) for frame in frames] == [[[12, 13, 14, 15]], [[15, 16, 18, 19]], [[20, 21, 22, 23]]]
    assert (facts["repeated_readouts"], facts["lost_readouts"]) == (2, 1)


def test_the_lead_in_is_let_go_and_memory_stays_flat():
    scan = readouts(6000)
    accumulator = Accumulator(AccumulatorSettings(spokes=4, prior_spokes=12), header())
    held = [weakref.ref(window.kspace.base) for readout in scan[:12] for window in accumulator.add(readout)]
    assert [reference() for reference in held] == [None]
    frames, grown = 0, []
    for half in (scan[12:3000], scan[3000:]):  # a leak shows in both, and a table of Python's own grows in one
        tracemalloc.start()
        frames += sum(1 for readout in half for _ in accumulator.add(readout))
        gc.collect()
        grown.append(tracemalloc.get_traced_memory()[0])
        tracemalloc.stop()
    assert frames == 1497 and min(grown) < 20_000
