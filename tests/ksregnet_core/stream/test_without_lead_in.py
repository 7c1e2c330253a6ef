"""With a saved prior, the first frame alone must tell what a lead-in would have."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ksregnet_core.encoding.trajectories import golden_angle
from ksregnet_core.errors import InputError
from ksregnet_core.formats.header import Space
from ksregnet_core.formats.messages import Acquisition
from ksregnet_core.settings import AccumulatorSettings
from ksregnet_core.stream.accumulator import Accumulator
from simulators.messages import scan_header, scan_messages
from simulators.phantom import PhantomScan
from tests.support.labelled_scans import SAMPLES, SIDE, header, numbers, readouts

OBLONG = header(recon=Space((1, SIDE, SIDE), (5, 1.5 * SIDE, 2.0 * SIDE)))


def windows(scan, scan_header, has_lead_in=False, **options):
    accumulator = Accumulator(AccumulatorSettings.parse(options), scan_header)
    accumulator.has_lead_in = has_lead_in
    found = [window for readout in scan for window in accumulator.add(readout)]
    accumulator.finish()
    return found


def test_frames_start_at_once_with_the_slices_in_order():
    scan = readouts(9, lanes=(0, 1, 2), place=lambda lane: (-7.0 * lane, 0, 0))
    frames = windows(scan, header(3), spokes=4, prior_seconds=5)
    assert [(frame.timing.frame, numbers(frame)[0]) for frame in frames] == [(0, [0, 1, 2, 3]), (1, [4, 5, 6, 7])]
    assert frames[0].kspace[:, 0, 0, 0].imag.tolist() == [2, 1, 0]


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.integers(0, 300), st.sampled_from([1, 2 * np.pi, SIDE]), st.booleans())
def test_three_spokes_show_the_units_on_oblong_pixels(first, unit, physical):
    true = golden_angle(first + np.arange(3), SAMPLES) * np.float32([1, 0.75])  # round in cycles per millimetre
    stored = true / [2.0, 1.5] if physical else true * unit
    scan = [replace(each, trajectory=spoke.astype(np.float32)) for each, spoke in zip(readouts(3), stored, strict=True)]
    (frame,) = windows(scan, OBLONG, spokes=3)
    np.testing.assert_allclose(frame.trajectory, true, atol=1e-4)


def test_one_spoke_cannot_show_them():
    with pytest.raises(InputError, match="too few directions"):
        windows(readouts(3)[1:], OBLONG, spokes=1)


@pytest.mark.parametrize("acquisition", ["stack-of-stars", "koosh-ball"])
def test_a_volume_gives_the_frames_that_follow_a_lead_in(acquisition):
    counts = (
        {"prior_spokes": 8, "spokes": 5} if acquisition == "stack-of-stars" else {"prior_spokes": 210, "spokes": 40}
    )
    phantom = PhantomScan(acquisition=acquisition, matrix=32, slices=4, coils=1, duration=0.1, **counts)
    scan = [message for _, message in scan_messages(phantom) if isinstance(message, Acquisition)]
    spokes = scan[-len(phantom.sampler) :]
    expected = windows(spokes, scan_header(phantom), has_lead_in=True, **counts)[1]
    found = windows(spokes[phantom.sampler.lead_in_readouts :], scan_header(phantom), **counts)[0]
    assert (found.geometry, found.timing.frame) == (expected.geometry, 0)
    np.testing.assert_array_equal(found.kspace, expected.kspace)
    np.testing.assert_allclose(found.trajectory, expected.trajectory, atol=1e-5)
