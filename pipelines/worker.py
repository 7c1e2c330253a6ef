"""Slow output, kept off the thread that tracks."""

import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

MOST_WAITING = 4  # jobs, each of which holds a frame
DEFERRED_S, OVERDUE_S = 0.4, 0.55  # the longest that a job gives way to tracking; and the age from which it counts


class _Job(NamedTuple):
    future: Future[None]
    overdue_s: float  # by `time.monotonic()`: from then on it counts as waiting


class Worker:
    """Does jobs in order on a thread of its own. Few may wait, so memory stays flat.

    With `lull`, jobs that may be skipped give way until that is set: they would take the interpreter from tracking.
    """

    def __init__(self, name: str, lull: threading.Event | None = None) -> None:
        self.skipped, self._lull = 0, lull
        self._thread = ThreadPoolExecutor(1, name)
        self._jobs: deque[_Job] = deque()

    def idle(self) -> bool:
        """Whether every job is done. An earlier job's failure is raised here."""
        while self._jobs and self._jobs[0].future.done():
            self._jobs.popleft().future.result()
        return not self._jobs

    def submit(self, job: Callable[[], None], may_skip: bool) -> None:
        """If too many jobs are waiting, wait for room, or with `may_skip` count this one and leave it out."""
        now_s, lull = time.monotonic(), self._lull if may_skip else None
        if not self.idle() and len(self._jobs) >= MOST_WAITING and self._jobs[0].overdue_s <= now_s:
            if may_skip:
                self.skipped += 1
                return
            self._jobs.popleft().future.result()

        def run() -> None:
            if lull:
                lull.wait(now_s + DEFERRED_S - time.monotonic())
            job()

        self._jobs.append(_Job(self._thread.submit(run), now_s + (OVERDUE_S if lull else 0)))

    def close(self) -> None:
        """Finish the jobs, and raise the first failure among them."""
        self._thread.shutdown()
        self.idle()
