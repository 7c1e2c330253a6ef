"""Slow output, kept off the thread that tracks."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

MOST_WAITING = 4  # jobs, each of which holds a frame


class Worker:
    """Does jobs in order on a thread of its own. Few may wait, so memory stays flat."""

    def __init__(self, name: str) -> None:
        self.skipped = 0
        self._thread = ThreadPoolExecutor(1, name)
        self._jobs: deque[Future[None]] = deque()

    def idle(self) -> bool:
        """Whether every job is done. An earlier job's failure is raised here."""
        while self._jobs and self._jobs[0].done():
            self._jobs.popleft().result()
        return not self._jobs

    def submit(self, job: Callable[[], None], may_skip: bool) -> None:
        """If too many jobs are waiting, wait for room, or with `may_skip` count this one and leave it out."""
        if not self.idle() and len(self._jobs) >= MOST_WAITING:
            if may_skip:
                self.skipped += 1
                return
            self._jobs.popleft().result()
        self._jobs.append(self._thread.submit(job))

    def close(self) -> None:
        """Finish the jobs, and raise the first failure among them."""
        self._thread.shutdown()
        self.idle()
