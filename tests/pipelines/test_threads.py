import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch

from ksregnet_core import parallel
from ksregnet_core.prior import solver
from ksregnet_core.prior.reconstruction import reconstruct_prior
from pipelines import threads
from pipelines.threads import use_threads
from simulators.phantom import PhantomScan


def test_the_prior_keeps_to_the_threads_setting_and_does_not_depend_on_it(monkeypatch):
    scan = PhantomScan(matrix=48, coils=4, prior_spokes=55)
    lead_in, solve, running = scan.lead_in(), solver._conjugate_gradients, []

    def counted(*arguments):
        running.append(threading.active_count())
        return solve(*arguments)

    monkeypatch.setattr(torch, "set_num_threads", lambda _: None)
    parallel.limit_threads(4)
    shared_out = reconstruct_prior(*lead_in, scan.geometry, (1, 96, 96))
    use_threads(1)
    monkeypatch.setattr(solver, "_conjugate_gradients", counted)
    before = threading.active_count()
    alone = reconstruct_prior(*lead_in, scan.geometry, (1, 96, 96))
    assert max(running) <= before + 1
    assert np.array_equal(alone.image, shared_out.image)


def test_scans_side_by_side_keep_their_own_counts(monkeypatch):
    monkeypatch.setattr(threads, "cores", lambda: 4)
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        for scan, count in ((first, 3), (second, 1)):
            scan.submit(use_threads, count).result()
        for ask in (torch.get_num_threads, parallel.allowed_threads):
            assert [scan.submit(ask).result() for scan in (first, second)] == [3, 1]
