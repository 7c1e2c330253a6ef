"""Tiny scans of each kind, and the gadget that first makes sense of them."""

import numpy as np

from gadgets.spoke_accumulator import SpokeAccumulator
from ksregnet_core.formats.header import Limit, ScanHeader, Space, header_xml
from ksregnet_core.formats.messages import Acquisition, Close, Header
from ksregnet_core.settings import AccumulatorSettings
from ksregnet_core.stream.spokes import Spokes

KINDS = ("slice", "declared", "stack", "stars", "koosh")
SIDE, SAMPLES, SPOKES = 6, 12, 12
GOLDEN = np.radians(111.246)


def header(kind):
    depth = 2 if kind in ("stars", "koosh") else 1
    counter = {"stack": "slice", "stars": "kspace_encoding_step_2"}.get(kind)
    limits = {"kspace_encoding_step_1": Limit(0, SPOKES - 1)} | ({counter: Limit(0, 1, 1)} if counter else {})
    declared = {"trajectory_identifier": "golden", "trajectory_parameters": {"first_angle": 5.0, "angle_step": 111.2}}
    return header_xml(
        ScanHeader(
            encoded=Space((depth, SIDE, SAMPLES), (2 * depth, 2 * SIDE, 2 * SAMPLES)),
            recon=Space((depth, SIDE, SIDE), (2 * depth, 2 * SIDE, 2 * SIDE)),
            trajectory="radial",
            limits=limits,
            tr_ms=5,
            coils=2,
            field_strength_t=1.5,
            user_parameters={"count": 3, "share": 0.5, "words": "Läsion"},
            frame_of_reference="1.2.3",
            **declared if kind == "declared" else {},
        )
    )


def readouts(kind):
    lanes, columns = 2 if kind in ("stack", "stars") else 1, {"declared": 0, "koosh": 3}.get(kind, 2)
    noise = np.random.default_rng(0).normal(size=(2, 4 * SAMPLES))
    scan = [Acquisition.of(noise, flags=1 << 18, sample_time_us=2.5)]
    for count in range(lanes * SPOKES):
        spoke, lane = divmod(count, lanes)
        tilt = 0.1 * spoke * (kind == "koosh")
        direction = np.r_[np.cos(tilt) * np.array([np.cos(GOLDEN * spoke), np.sin(GOLDEN * spoke)]), np.sin(tilt)]
        scan.append(
            Acquisition.of(
                noise[:, :SAMPLES] + spoke,
                np.outer(np.arange(SAMPLES) / SAMPLES - 0.5, direction[:columns]),
                scan_counter=1 + count,
                acquisition_time_stamp=1000 + 2 * count,
                center_sample=SAMPLES // 2,
                sample_time_us=2.5,
                kspace_encode_step_1=spoke,
                position=(0, 0, 2 * lane * (kind == "stack")),
                read_dir=(1, 0, 0),
                phase_dir=(0, 1, 0),
                slice_dir=(0, 0, 1),
                **{"slice" if kind == "stack" else "kspace_encode_step_2": lane},
            )
        )
    return scan


HEADERS, READOUTS = ({kind: make(kind) for kind in KINDS} for make in (header, readouts))


def scan(kind, xml=None):
    """The readouts are shared: copy one before changing it."""
    return [Header(HEADERS[kind] if xml is None else xml), *READOUTS[kind], Close()]


def accumulate(messages):
    """Whatever is accepted must come out as windows that the numerics can take."""
    gadget = SpokeAccumulator(AccumulatorSettings.parse({"prior_spokes": 8, "spokes": 2}))
    for message in messages:
        for window in gadget.process(message):
            if isinstance(window, Spokes):
                assert window.kspace.size and window.kspace.shape[-2:] == window.trajectory.shape[-3:-1]
                assert np.isfinite([*window.geometry.affine.flat, window.timing.time_s]).all()
                assert min(window.geometry.spacing_mm) > 0
