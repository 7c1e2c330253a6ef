import json
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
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


@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        ("0::/", {"cpu.max": "200000 100000"}, 2),  # a container
        ("0::/job/step", {"job/cpu.max": "350000 100000", "job/step/cpu.max": "max 100000"}, 3),
        ("0::/job/step", {"job/cpu.max": "800000 100000", "job/step/cpu.max": "50000 100000"}, 1),
        (
            "3:cpu,cpuacct:/docker/1f",
            {"cpu,cpuacct/cpu.cfs_quota_us": 200_000, "cpu,cpuacct/cpu.cfs_period_us": 100_000},
            2,
        ),
        ("3:cpu:/\n0::/", {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100_000}, None),
    ],
)
def test_a_quota_is_found_in_either_version_of_control_groups(tmp_path, groups, files, cores):
    for name, text in {"proc/self/cgroup": groups, **{f"sys/fs/cgroup/{name}": files[name] for name in files}}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert parallel.quota_cores(tmp_path) == cores


@pytest.mark.parametrize(
    ("affinity", "quota", "variable", "count"),
    [
        (2, None, "", 2),
        (128, 2, "", 2),
        (128, None, "", 8),
        (128, None, "24,2", 24),
        (2, None, "64", 2),
        (4, 9, "0", 4),
    ],
)
def test_the_default_count_on_a_large_machine(monkeypatch, affinity, quota, variable, count):
    monkeypatch.setattr(os, "cpu_count", lambda: 128)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(affinity)))
    monkeypatch.setattr(parallel, "quota_cores", lambda: quota)
    monkeypatch.setenv("OMP_NUM_THREADS", variable)
    assert threads.default_threads() == count


UNDER_A_QUOTA = """
import contextlib, json, sys
from ksregnet_core import parallel
parallel.quota_cores = lambda: 1
from ksregnet.cli import main
sys.argv = ["ksregnet", "--help"]
with contextlib.suppress(SystemExit):
    main()
import finufft, numba, scipy.linalg, threadpoolctl
print(json.dumps([numba.config.NUMBA_NUM_THREADS, *(pool["num_threads"] for pool in threadpoolctl.threadpool_info())]))
"""


def test_a_command_bounds_each_library_by_the_quota_before_it_loads():
    unset = {name: value for name, value in os.environ.items() if "THREADS" not in name}
    said = subprocess.check_output([sys.executable, "-c", UNDER_A_QUOTA], env=unset, text=True)
    counts = json.loads(said.splitlines()[-1])
    assert len(counts) > 2 and set(counts) == {1}
