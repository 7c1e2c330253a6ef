"""Read MRD (HDF5) files as the messages that a socket would give. `mrd_writers` makes such files."""

import heapq
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import h5py
import ismrmrd
import numpy as np
from ismrmrd import hdf5

from ksregnet_core.errors import InputError
from ksregnet_core.formats.messages import Acquisition, Close, Header, Image, Message, Waveform

BLOCK_BYTES = 8 * 2**20
BLOCK_RECORDS = 256  # bounds a block in which long readouts follow short ones


def read_scan(path: Path | str, group: str | None = None) -> Iterator[Message]:
    """`Header`, the readouts in file order with waveforms merged in by time, then `Close`. Memory stays flat.

    A file that is no MRD scan is refused by this call, before the first message is asked for.
    """
    with _opened(path) as file:
        name = _scan_group(file, group).name
    return _messages(path, name)


def read_header(path: Path | str, group: str | None = None) -> Header:
    """The scan's header alone."""
    with _opened(path) as file:
        return _header(_scan_group(file, group))


def count_readouts(path: Path | str, group: str | None = None) -> int:
    """How many readouts `read_scan` will give, those that are not for imaging included."""
    with _opened(path) as file:
        return len(_scan_group(file, group)["data"])


def image_series(path: Path | str, group: str = "dataset") -> dict[int, int]:
    """The number of images in each series of the file."""
    with _opened(path) as file:
        found = {name.removeprefix("image_"): series for name, series in file.get(group, {}).items()}
        return {int(name): len(series["header"]) for name, series in found.items() if name.isdecimal()}


def read_images(path: Path | str, series: int, select: slice = slice(None), group: str = "dataset") -> Iterator[Image]:
    """The images of one series, or those that `select` picks, one at a time."""
    with _opened(path) as file:
        stored = file.get(f"{group}/image_{series}")
        if stored is None:
            raise InputError(f"{path} has no image series {series} in group `{group}`")
        heads, attributes, pixels = stored["header"], stored["attributes"], stored["data"]
        for index in range(len(heads))[select]:
            head = _repacked(heads[index : index + 1], hdf5.image_header_dtype)
            data = pixels[index]
            if data.dtype.names:
                data = data["real"] + 1j * data["imag"]
            yield Image(ismrmrd.ImageHeader.from_buffer_copy(head), data, attributes[index])


@contextmanager
def _opened(path: Path | str) -> Iterator[h5py.File]:
    """The file, read-only. What HDF5 or NumPy make of a damaged one becomes an `InputError`."""
    if not Path(path).is_file():
        raise InputError(f"{path} is a folder, not an MRD file" if Path(path).is_dir() else f"{path}: no such file")
    Path(path).open("rb").close()  # the system's own words for a file that we may not read
    if not h5py.is_hdf5(path):
        raise InputError(f"{path} is not an MRD file: it is not HDF5")
    try:
        with h5py.File(path, "r") as file:
            yield file
    except InputError:
        raise
    except BlockingIOError:
        raise InputError(f"{path} is still being written by another program") from None
    except (OSError, KeyError, ValueError, TypeError, IndexError, RuntimeError) as error:
        raise InputError(f"{path} is cut off or damaged: {' '.join(str(error).split())}") from error


def _is_scan(node: object) -> bool:
    records = node.get("data") if isinstance(node, h5py.Group) else None
    return isinstance(records, h5py.Dataset) and {"head", "traj", "data"} <= set(records.dtype.names or ())


def _scan_group(file: h5py.File, wanted: str | None) -> h5py.Group:
    names = ["/"]
    file.visit(names.append)
    scans = [name for name in names if _is_scan(file[name])]
    listed = ", ".join(f"`{name}`" for name in scans)
    if not scans:
        raise InputError(f"{file.filename} is HDF5 but not an MRD scan: no group in it holds readouts")
    if wanted is None and len(scans) > 1:
        raise InputError(f"{file.filename} holds {len(scans)} scans, in groups {listed}: say which group to read")
    if wanted is not None and not _is_scan(file.get(wanted)):
        raise InputError(f"{file.filename} has no scan in group `{wanted}`, only in {listed}")
    group = file[wanted or scans[0]]
    if "xml" not in group:
        raise InputError(f"{file.filename} has readouts but no MRD header (`xml`)")
    return group


def _header(group: h5py.Group) -> Header:
    return Header(bytes(np.ravel(group["xml"][()])[0]))


def _messages(path: Path | str, name: str) -> Iterator[Message]:
    with _opened(path) as file:
        group = file[name]
        yield _header(group)
        sources: list[Iterator[Acquisition | Waveform]] = [_readouts(group["data"])]
        if "waveforms" in group:
            sources.append(_waveforms(group["waveforms"]))
        yield from heapq.merge(*sources, key=_time_stamp)
    yield Close()


def _time_stamp(message: Acquisition | Waveform) -> int:
    return message.head.acquisition_time_stamp if isinstance(message, Acquisition) else message.head.time_stamp


def _blocks(records: h5py.Dataset) -> Iterator[np.ndarray]:
    """The records in blocks of about `BLOCK_BYTES`: a read costs far more than the records in it."""
    start, count = 0, 1
    while start < len(records):
        block = records[start : start + count]
        yield block
        start += len(block)
        count = min(BLOCK_RECORDS, 1 + BLOCK_BYTES // max(1, *(data.nbytes for data in block["data"])))


def _repacked(heads: np.ndarray, layout: np.dtype) -> bytes:
    """Headers in the wire's layout, whatever padding and byte order the file gave them."""
    packed = np.zeros(len(heads), layout)
    packed[:] = heads[list(layout.names or ())]
    return packed.tobytes()


def _readouts(records: h5py.Dataset) -> Iterator[Acquisition]:
    layout = hdf5.acquisition_header_dtype
    for block in _blocks(records):
        heads = _repacked(block["head"], layout)
        for index, (data, trajectory) in enumerate(zip(block["data"], block["traj"], strict=True)):
            head = ismrmrd.AcquisitionHeader.from_buffer_copy(heads, index * layout.itemsize)
            samples, columns = head.number_of_samples, head.trajectory_dimensions
            data = np.asarray(data, np.float32).view(np.complex64).reshape(head.active_channels, samples)
            trajectory = np.asarray(trajectory if columns else (), np.float32).reshape(samples, columns)
            yield Acquisition(head, data, trajectory)


def _waveforms(records: h5py.Dataset) -> Iterator[Waveform]:
    layout = hdf5.waveform_header_dtype
    for block in _blocks(records):
        heads = _repacked(block["head"], layout)
        for index, data in enumerate(block["data"]):
            head = ismrmrd.WaveformHeader.from_buffer_copy(heads, index * layout.itemsize)
            yield Waveform(head, data.reshape(head.channels, head.number_of_samples))
