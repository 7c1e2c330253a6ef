"""Small scans whose samples say which spoke they are: the real part is the spoke's number, the imaginary its lane."""

import numpy as np

from ksregnet_core.encoding.trajectories import golden_angle
from ksregnet_core.formats.header import Limit, ScanHeader, Space
from ksregnet_core.formats.messages import Acquisition
from ksregnet_core.settings import AccumulatorSettings
from ksregnet_core.stream.accumulator import Accumulator

SIDE, SAMPLES, COILS, PIXEL_MM, TR_MS = 16, 32, 2, 2.0, 5.0
AXES = {"read_dir": (0, 1, 0), "phase_dir": (0, 0, 1), "slice_dir": (1, 0, 0)}


def header(slices=1, **changes):
    fields = {
        "encoded": Space((1, SIDE, SAMPLES), (5, SIDE * PIXEL_MM, SAMPLES * PIXEL_MM)),
        "recon": Space((1, SIDE, SIDE), (5, SIDE * PIXEL_MM, SIDE * PIXEL_MM)),
        "trajectory": "radial",
        "limits": {"slice": Limit(0, slices - 1)},
        "tr_ms": TR_MS,
    }
    return ScanHeader(**fields | changes)


def readouts(spokes, lanes=(0,), burst=1, counter="slice", place=lambda lane: (7.0 * lane, 0, 0)):
    """Each of `lanes` in turn takes `burst` spokes, until each has `spokes`."""
    order = [(lane, n) for first in range(0, spokes, burst) for lane in lanes for n in range(first, first + burst)]
    return [
        Acquisition.of(
            np.full((COILS, SAMPLES), n + 1j * lane),
            golden_angle(n, SAMPLES),
            scan_counter=100 + count,
            acquisition_time_stamp=1000 + 2 * count,
            center_sample=SAMPLES // 2,
            sample_time_us=2.5,
            kspace_encode_step_1=n,
            position=place(lane),
            **AXES,
            **{counter: lane},
        )
        for count, (lane, n) in enumerate(order)
    ]


def accumulate(scan, scan_header=None, **settings):
    """The lead-in, the frames and the accumulator's facts."""
    defaults = {"spokes": 4} | ({} if "prior_seconds" in settings else {"prior_spokes": 12})
    accumulator = Accumulator(AccumulatorSettings.parse(defaults | settings), scan_header or header())
    windows = []
    for message in scan:
        if isinstance(message, Acquisition):
            windows += accumulator.add(message)
        else:
            accumulator.notice(message)
    accumulator.finish()
    return windows[0], windows[1:], accumulator.facts()


def numbers(window):
    """(z, spoke) for slices, and (spoke,) for 3D encoding."""
    return window.kspace[..., 0, :, 0].real.astype(int).tolist()
