"""20,000 spokes with no stored trajectory, sent flat out at a tracker that joins late and is slow."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest

from gadgets.spoke_accumulator import SpokeAccumulator
from ksregnet_core.formats import tcp
from ksregnet_core.formats.header import header_xml
from ksregnet_core.formats.messages import Acquisition, Close, ConfigName, Header
from ksregnet_core.formats.zeromq import ScannerEnd
from ksregnet_core.settings import AccumulatorSettings, ChainSettings
from ksregnet_core.stream.spokes import Spokes
from pipelines.chain import Chain
from pipelines.hosts.mrd import Conversation
from pipelines.hosts.zeromq import ZeroMQHost
from pipelines.loader import Pipeline
from tests.support.labelled_scans import SAMPLES, header
from tests.support.whole import send_all

SPOKES, LEAD_IN, FRAME = 20_000, 100, 100
GOLDEN = np.pi * (np.sqrt(5) - 1) / 2


@pytest.fixture(scope="module")
def scan():
    readouts = (
        Acquisition.of(np.full((1, SAMPLES), n + 1), scan_counter=n, center_sample=SAMPLES // 2) for n in range(SPOKES)
    )
    return [Header(header_xml(header())), *readouts, Close()]


@contextmanager
def over_zeromq(scan, pool):
    with ScannerEnd("0") as scanner:
        sending = pool.submit(send_all, scanner, scan)
        time.sleep(0.2)
        with ZeroMQHost(scanner.address) as host:
            yield host
        sending.result()


@contextmanager
def over_mrd(scan, pool):
    with tcp.listen(port=0) as listener, tcp.connect(tcp.address_of(listener), 60) as client:
        sending = pool.submit(lambda: [client.send(message) for message in (ConfigName("any"), *scan)])
        time.sleep(0.2)
        with tcp.Connection(listener.accept()[0]) as connection, Conversation(connection, node=False) as conversation:
            conversation.opening()
            yield conversation
        assert not conversation.failure
        sending.result()


@pytest.mark.parametrize(("way", "late_frames"), [(over_zeromq, "skip"), (over_mrd, "keep")])
def test_each_frame_has_its_own_spokes_and_angles_or_is_counted(scan, way, late_frames):
    settings = AccumulatorSettings(spokes=FRAME, prior_spokes=LEAD_IN, angles="golden")
    chain, frames = Chain(Pipeline("test", ChainSettings(late_frames=late_frames), ((SpokeAccumulator, settings),))), []

    def slowly(window):
        if isinstance(window, Spokes) and window.timing.frame is not None:
            frames.append(window.timing.frame)
            numbers = LEAD_IN + FRAME * frames[-1] + np.arange(FRAME)
            np.testing.assert_array_equal(window.kspace[0, 0, :, 0].real, numbers + 1)
            ends = window.trajectory[:, -1] @ [1, 1j]
            np.testing.assert_allclose(ends / abs(ends), np.exp(1j * GOLDEN * numbers), atol=1e-3)
            time.sleep(1 if len(frames) == 1 else 0)

    with ThreadPoolExecutor(1) as pool, way(scan, pool) as host:
        host.feed(chain, slowly)
    facts, measured = chain.facts(), (SPOKES - LEAD_IN) // FRAME
    assert (facts["spokes_received"], facts["lost_readouts"]) == (SPOKES, 0)
    assert len(frames) + facts["frames_skipped"] == measured and frames == sorted(set(frames))
    assert late_frames == "skip" or frames == list(range(measured))
