"""images.h5, made and written on a thread of its own."""

import threading
from functools import partial
from pathlib import Path

from gadgets.messages import Pictures
from ksregnet_core.formats.mrd_writers import ImageWriter
from pipelines.sinks.staged_file import StagedFile
from pipelines.worker import Worker

FLUSH_S = 0.4  # by the clock and not by frames, since the stream may fall silent


class ImageFile:
    """When the disk or the processor cannot keep up, it waits, or with `may_skip` leaves out a frame's images."""

    def __init__(self, path: Path, may_skip: bool, lull: threading.Event | None = None) -> None:
        self._file, self.may_skip = StagedFile(path), may_skip
        self._writer, self._writing = ImageWriter(self._file), threading.Lock()
        self._writer.flush()
        self._worker, self._closing = Worker("images", lull), threading.Event()
        self._flusher = threading.Thread(target=self._keep_flushing, name="flush", daemon=True)
        self._flusher.start()

    @property
    def skipped(self) -> int:
        return self._worker.skipped

    def write(self, pictures: Pictures) -> None:
        """A failure to write earlier images is raised here."""
        self._check()
        self._worker.submit(partial(self._store, pictures), self.may_skip)

    def close(self) -> None:
        try:
            self._worker.close()
        finally:
            self._closing.set()
            self._flusher.join()
        self._check()

    def _check(self) -> None:
        if self._file.failure:
            raise self._file.failure

    def _store(self, pictures: Pictures) -> None:
        for image in (*pictures.for_record(), *pictures.render()):
            with self._writing:
                self._writer.write(image)

    def _keep_flushing(self) -> None:
        """It closes the file too, out of the reach of Ctrl-C."""
        with self._file, self._writer:
            while not self._closing.wait(FLUSH_S):
                with self._writing:
                    self._writer.flush()
