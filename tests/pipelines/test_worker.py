import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from pipelines.hosts.backlog import Backlog
from pipelines.worker import MOST_WAITING, Worker
from tests.pipelines.hosts.test_live import chain_with

JOBS = 5 * MOST_WAITING


def patience(monkeypatch, deferred_s, overdue_s):
    monkeypatch.setattr("pipelines.worker.DEFERRED_S", deferred_s)
    monkeypatch.setattr("pipelines.worker.OVERDUE_S", overdue_s)


def test_jobs_give_way_until_a_lull_and_none_is_lost(monkeypatch):
    patience(monkeypatch, 60, 60)
    lull, done = threading.Event(), []
    worker = Worker("test", lull)
    for number in range(JOBS):
        worker.submit(lambda number=number: done.append((number, lull.is_set())), may_skip=True)
    lull.set()
    worker.close()
    assert (done, worker.skipped) == ([(number, True) for number in range(JOBS)], 0)


def test_without_a_lull_jobs_still_run_and_those_behind_overdue_ones_are_left_out(monkeypatch):
    patience(monkeypatch, 0.01, 0)
    worker, disk_is_free = Worker("test", threading.Event()), threading.Event()
    for _ in range(JOBS):
        worker.submit(partial(disk_is_free.wait, 60), may_skip=True)
    disk_is_free.set()
    worker.close()
    assert worker.skipped == JOBS - MOST_WAITING


def test_a_lull_lasts_while_the_backlog_is_waited_for():
    chain = chain_with(None)
    backlog = Backlog(chain)
    with ThreadPoolExecutor(1) as tracker:
        taken = tracker.submit(backlog.get)
        began = chain.lull.wait(60)
        backlog.put("a message")
        assert (began, taken.result(), chain.lull.is_set()) == (True, "a message", False)
