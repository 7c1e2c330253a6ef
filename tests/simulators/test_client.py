from itertools import count
from threading import current_thread, main_thread
from types import SimpleNamespace

import pytest

from ksregnet_core.formats import wire
from simulators.client import drive
from tests.scans.scanner import SPACE, Scan, setting
from tests.support.servers import config, dial, serving

SPACES = "".join(f"<{name}Space>{SPACE.format(8, 8, 1, 90, 90, 5)}</{name}Space>" for name in ("encoded", "recon"))
SECOND_ENCODING = {
    "edits": {"<encoding>": f"<encoding>{SPACES}<trajectory>cartesian</trajectory></encoding><encoding>"},
    "each": (setting(encoding_space_ref=1),),
}


@pytest.mark.parametrize("quirks", [{}, {"tick_ms": 1}, SECOND_ENCODING], ids=["clean", "ticks", "second encoding"])
def test_a_round_trip_counts_from_the_frames_last_spoke(quirks, monkeypatch):
    sent = count(1)  # the sender's clock counts its spokes
    clock = SimpleNamespace(monotonic=lambda: next(sent) if current_thread() is main_thread() else 0)
    monkeypatch.setattr("simulators.client.time", clock)
    scan = Scan(**quirks)
    rest = [(name, {}) for name in ("inverse_nufft", "ksregnet_registration", "contour_propagation")]
    pipeline = config(("spoke_accumulator", scan.options()), *rest, late_frames="keep", threads=1)
    with serving() as server, dial(server) as connection:
        exchange = drive([(0, wire.decode(each)) for each in scan.stream()], connection, pipeline, paced=False)
    assert not exchange.errors
    assert {frame: result.sent_s for frame, result in exchange.results.items()} == {0: 41, 1: 46, 2: 51}
