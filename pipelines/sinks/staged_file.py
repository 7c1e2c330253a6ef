"""A file for HDF5 to write to, which still opens after a full disk or `kill -9`.

HDF5 keeps no journal: it rewrites its indexes in place, in no useful order, to point at data that it may then fail to
write. So new bytes go straight to the end of the file, where nothing points at them, and changes to old bytes wait
for `flush`. If the disk has filled up by then, they are never made, and the file stays as it was last flushed.
"""

import io
import os
from pathlib import Path
from typing import Any


class StagedFile(io.RawIOBase):
    """A new file. A failure is kept in `failure` and not raised, since HDF5 cannot even close after one."""

    def __init__(self, path: Path) -> None:
        self.failure: OSError | None = None
        self._file = path.open("x+b", buffering=0)
        self._position = self._size = self._flushed_size = 0
        self._staged: list[tuple[int, bytes]] = []

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        view[:] = self._read(self._position, len(view))
        self._position += len(view)
        return len(view)

    def write(self, buffer: Any) -> int:
        data, start = bytes(buffer), self._position
        old = max(self._flushed_size - start, 0)
        self.truncate(start)
        if old:
            self._staged.append((start, data[:old]))
        if data[old:] and not self._put(start + old, data[old:]):
            self._staged.append((start + old, data[old:]))
        self._position += len(data)
        self._size = max(self._size, self._position)
        return len(data)

    def truncate(self, size: int | None = None) -> int:
        """It only grows, and with real zeros: a hole would need room on the disk when it is filled in."""
        if size and size > self._size:
            self._put(self._size, bytes(size - self._size))
            self._size = size
        return self._size

    def flush(self) -> None:
        """The superblock goes first, with the new length; then from the end back, so children before their parents."""
        changes = {start: b"" for start, _ in self._staged}
        for start, data in self._staged:
            changes[start] = self._read(start, max(len(data), len(changes[start])))
        if all(self._put(start, changes[start]) for start in sorted(changes, key=lambda at: (at > 0, -at))):
            self._staged, self._flushed_size = [], self._size

    def close(self) -> None:
        super().close()
        self._file.close()

    def _read(self, start: int, count: int) -> bytes:
        data = bytearray(os.pread(self._file.fileno(), count, start).ljust(count, b"\0"))
        for at, staged in self._staged:
            low, high = max(at, start), min(at + len(staged), start + count)
            if low < high:
                data[low - start : high - start] = staged[low - at : high - at]
        return bytes(data)

    def _put(self, start: int, data: bytes) -> bool:
        """Whether it was written. Nothing is, once anything has failed."""
        while data and not self.failure:
            try:
                done = os.pwrite(self._file.fileno(), data, start)
                start, data = start + done, data[done:]
            except OSError as error:
                self.failure = OSError(error.errno, error.strerror, Path(self._file.name).name)
        return not self.failure
