"""Scans past a limit are refused before the lead-in is gathered, by the gadget that every host feeds first."""

import numpy as np
import pytest

from gadgets.spoke_accumulator import SpokeAccumulator
from ksregnet_core.errors import InputError
from ksregnet_core.formats.header import Space, header_xml
from ksregnet_core.formats.messages import Acquisition, Header
from ksregnet_core.settings import AccumulatorSettings
from tests.fuzzing.guards import MIB, memory_cap
from tests.support.labelled_scans import header, readouts


def square(z, side, fov_mm=400):
    return dict.fromkeys(("encoded", "recon"), Space((z, side, side), (5 * z, fov_mm, fov_mm)))


def one(coils, samples):
    return [Acquisition.of(np.ones((coils, samples)))]


@pytest.mark.parametrize(
    ("changes", "first", "settings", "words"),
    [
        (square(1, 65535), [], {}, "65,535 voxels a side, where the limit is 2,048"),
        (square(65, 1024), [], {}, "68,157,440 voxels"),
        ({"slices": 65535}, one(1, 32), {}, "65,535 voxels a side"),
        (square(1, 2048) | {"slices": 17}, one(1, 32), {}, "71,303,168 voxels"),
        ({"encoded": Space((1, 16, 32), (5, 6400, 6400))}, readouts(40), {}, "encodedSpace is over 16 times"),
        ({}, one(60_000, 8), {}, "60,000 coils, where the limit is 256"),
        ({}, one(128, 65535), {}, "403 spokes is too large: .* where the limit is 16 GiB"),
        ({}, one(32, 512), {"prior_spokes": 200_000}, "200,000 spokes is too large"),
        ({}, [], {"prior_spokes": 200_001}, "less than or equal to 200000"),
    ],
)
def test_refused_at_once_under_a_memory_cap(changes, first, settings, words):
    messages = [Header(header_xml(header(**changes))), *first]
    with memory_cap(32 * MIB), pytest.raises(InputError, match=words):
        gadget = SpokeAccumulator(AccumulatorSettings.parse(settings))
        for message in messages:
            list(gadget.process(message))
