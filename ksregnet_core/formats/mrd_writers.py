"""Write scans and images as MRD (HDF5) files that `ismrmrd.Dataset` reads."""

import math
from collections.abc import Iterable
from io import RawIOBase
from pathlib import Path
from typing import Any, Self

import h5py
import numpy as np
from ismrmrd import hdf5

from ksregnet_core.errors import InputError
from ksregnet_core.files import check_free
from ksregnet_core.formats.messages import Acquisition, Header, Image, Message, Waveform
from ksregnet_core.formats.mrd_file import bound_cache

GROUP = "dataset"
BLOCK_BYTES = 8 * 2**20  # held back at most, since a write costs far more than the records in it
CHUNK_BYTES = 2**15
CACHE_BYTES = 2**18  # of indexes, and of each dataset's chunks: appending needs only the last


class _Writer:
    """Appends rows to datasets in blocks. Use it in a `with` block, which leaves a readable file after Ctrl-C."""

    def __init__(self, path: Path | str | RawIOBase, overwrite: bool = False) -> None:
        if not isinstance(path, RawIOBase):
            check_free(path, overwrite)
        self._file = h5py.File(path, "w" if overwrite else "x", rdcc_nbytes=CACHE_BYTES)
        bound_cache(self._file, CACHE_BYTES)
        self._group = self._file.create_group(GROUP)
        self._datasets: dict[str, h5py.Dataset] = {}
        self._written: dict[str, int] = {}
        self._pending: list[dict[str, np.ndarray]] = []
        self._pending_bytes = 0

    def write_header(self, header: Header) -> None:
        """Store the scan's XML header, once."""
        self._group.create_dataset("xml", data=[header.xml], dtype=h5py.string_dtype("ascii"))

    def flush(self) -> None:
        """Put all that was written into the file, which then opens even if this process is killed."""
        written = dict(self._written)
        for name in dict.fromkeys(name for rows in self._pending for name in rows):
            block = np.concatenate([rows[name] for rows in self._pending if name in rows])
            dataset, start = self._datasets[name], written.get(name, 0)
            written[name] = start + len(block)
            dataset.resize(written[name], axis=0)
            dataset[start:] = block
        # Only now: a flush that Ctrl-C cuts short is done again, into the same rows, on closing.
        self._written, self._pending, self._pending_bytes = written, [], 0
        self._file.flush()

    def close(self) -> None:
        if self._file:
            try:
                self.flush()
            finally:
                self._file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _append(self, rows: dict[str, np.ndarray], size: int) -> None:
        """Add one row, of shape (1, ...), to each named dataset; together they hold `size` bytes."""
        for name, row in rows.items():
            if name not in self._datasets:
                shape = row.shape[1:]
                self._datasets[name] = self._group.create_dataset(
                    name, (0, *shape), row.dtype, maxshape=(None, *shape), **_storage(row)
                )
        self._pending.append(rows)
        self._pending_bytes += size
        if self._pending_bytes >= BLOCK_BYTES:
            self.flush()


def _storage(row: np.ndarray) -> dict[str, Any]:
    """Masks shrink a hundredfold at little cost; measured values hardly do, and slowly.

    Each compressed row is a chunk of its own: one that grew would have to move, which a kill could leave half done.
    """
    if row.dtype == np.uint16:
        return {"chunks": row.shape, "compression": "gzip", "compression_opts": 1}
    return {"chunks": (math.ceil(CHUNK_BYTES / row.nbytes), *row.shape[1:])}


class ScanWriter(_Writer):
    """Writes a scan: its header, readouts and waveforms."""

    def write(self, message: Message) -> None:
        """Store a copy of a message. Those with no place in a scan file, such as `Close`, are passed over."""
        if isinstance(message, Header):
            self.write_header(message)
        elif isinstance(message, Acquisition):
            data = np.array(message.data, np.complex64, order="C").view(np.float32).ravel()
            trajectory = message.trajectory.astype(np.float32).ravel()
            self._record("data", hdf5.acquisition_dtype, message, data=data, traj=trajectory)
        elif isinstance(message, Waveform):
            self._record("waveforms", hdf5.waveform_dtype, message, data=message.data.astype(np.uint32).ravel())

    def _record(self, name: str, layout: np.dtype, message: Acquisition | Waveform, **arrays: np.ndarray) -> None:
        record = np.zeros(1, layout)
        record["head"] = np.frombuffer(bytes(message.head), layout["head"])
        for field, array in arrays.items():
            record[field][0] = array
        self._append({name: record}, record.nbytes + sum(array.nbytes for array in arrays.values()))


class ImageWriter(_Writer):
    """Writes images to `dataset/image_N`, where N is the image's series."""

    def write(self, image: Image) -> None:
        """Store a copy of an image. All the images of a series have one shape and one type."""
        series = f"image_{image.head.image_series_index}"
        data = np.array(image.data[None], order="C").view(hdf5.get_arrayhdf5type(image.data.dtype))
        stored = self._datasets.get(f"{series}/data")
        if stored is not None and (stored.shape[1:], stored.dtype) != (data.shape[1:], data.dtype):
            raise InputError(f"a {image.data.dtype} image of {image.data.shape} does not match the others in {series}")
        attributes = image.attributes.rstrip(b"\0")
        head = np.frombuffer(bytes(image.head), hdf5.image_header_dtype).copy()
        head["attribute_string_len"] = len(attributes)
        rows = {"data": data, "attributes": np.array([attributes], h5py.string_dtype("ascii")), "header": head}
        self._append({f"{series}/{name}": row for name, row in rows.items()}, data.nbytes + len(attributes))


def write_scan(path: Path | str, messages: Iterable[Message], overwrite: bool = False) -> None:
    """Write a stream of messages as a scan file, with flat memory."""
    with ScanWriter(path, overwrite) as writer:
        for message in messages:
            writer.write(message)
