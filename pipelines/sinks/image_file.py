"""images.h5, made and written on a thread of its own."""

import time
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from gadgets.messages import Pictures
from ksregnet_core.formats.mrd_writers import ImageWriter

MOST_WAITING = 4  # frames
FLUSH_S = 0.5


class ImageFile:
    """When the disk or the processor cannot keep up, it waits, or with `may_skip` leaves out a frame's images."""

    def __init__(self, path: Path, may_skip: bool) -> None:
        self.skipped = 0
        self._writer, self._may_skip = ImageWriter(path), may_skip
        self._worker = ThreadPoolExecutor(1, "images")
        self._jobs: deque[Future[None]] = deque()
        self._flushed_s = 0.0

    def write(self, pictures: Pictures) -> None:
        """A failure to write earlier images is raised here."""
        while self._jobs and (self._jobs[0].done() or (len(self._jobs) >= MOST_WAITING and not self._may_skip)):
            self._jobs.popleft().result()
        if len(self._jobs) < MOST_WAITING:
            self._jobs.append(self._worker.submit(self._store, pictures))
        else:
            self.skipped += 1

    def close(self) -> None:
        with self._writer:
            self._worker.shutdown()
        while self._jobs:
            self._jobs.popleft().result()

    def _store(self, pictures: Pictures) -> None:
        for image in (*pictures.for_record(), *pictures.render()):
            self._writer.write(image)
        if time.monotonic() - self._flushed_s > FLUSH_S:
            self._writer.flush()
            self._flushed_s = time.monotonic()
