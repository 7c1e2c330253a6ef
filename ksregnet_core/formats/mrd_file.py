"""Read MRD files, HDF5 or a stored stream, as the messages that a socket would give. `mrd_writers` makes the first."""

import heapq
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import h5py
import ismrmrd
import numpy as np
from ismrmrd import hdf5

from ksregnet_core.errors import InputError
from ksregnet_core.formats import wire
from ksregnet_core.formats.header import ScanHeader, parse_header
from ksregnet_core.formats.messages import Acquisition, Close, Config, ConfigName, Header, Image, Message, Waveform

BLOCK_BYTES = 8 * 2**20
BLOCK_RECORDS = 256  # bounds a block in which long readouts follow short ones
INDEX_BYTES = 2**20  # of HDF5's cache, which would otherwise grow by 2 kB with every readout
HEAD = hdf5.acquisition_header_dtype
STREAM_STARTS = [wire.U16.pack(wire.IDS[kind]) for kind in (ConfigName, Config, Header)]


def read_scan(path: Path | str, group: str | None = None) -> Iterator[Message]:
    """`Header`, the readouts in file order with waveforms merged in by time, then `Close`. Memory stays flat.

    A file that is no MRD scan is refused by this call, before the first message is asked for.
    """
    if _is_stream(path):
        read_header(path)
        return _stream(path)
    with _opened(path) as file:
        name = _scan_group(file, group).name
    return _messages(path, name)


def read_header(path: Path | str, group: str | None = None) -> Header:
    """The scan's header alone."""
    if _is_stream(path):
        if not isinstance(header := next(_stream(path)), Header):
            raise InputError(f"{path} is an MRD stream that does not begin with a header")
        return header
    with _opened(path) as file:
        return _header(_scan_group(file, group))


def parsed_header(path: Path | str, group: str | None = None) -> ScanHeader:
    return parse_header(read_header(path, group).xml)


def count_readouts(path: Path | str, group: str | None = None) -> int | None:
    """How many readouts `read_scan` will give, those that are not for imaging included. A stream does not say."""
    if _is_stream(path):
        return None
    with _opened(path) as file:
        return len(_scan_group(file, group)["data"])


def read_heads(path: Path | str, group: str | None = None) -> Iterator[ismrmrd.AcquisitionHeader]:
    """Every readout's header, and as far as the file allows, without touching the samples."""
    if _is_stream(path):
        yield from (message.head for message in _stream(path) if isinstance(message, Acquisition))
        return
    with _opened(path) as file:
        records = _scan_group(file, group)["data"]
        for heads in _stored_heads(records) if _is_plain(records) else (block["head"] for block in _blocks(records)):
            yield from (ismrmrd.AcquisitionHeader * len(heads)).from_buffer_copy(_repacked(heads, HEAD))


def hdf5_contents(path: Path | str) -> tuple[object, list[str]]:
    """The `format` attribute of a file that is no scan, and its groups of images. A scan has neither."""
    if _is_stream(path):
        return None, []
    with _opened(path) as file:
        names = _names(file)
        if any(_is_scan(file[name]) for name in names):
            return None, []
        series = [name.rpartition("/")[0] for name in names if re.search(r"/image_\d+$", name)]
        return file.attrs.get("format"), list(dict.fromkeys(series))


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


def _is_stream(path: Path | str) -> bool:
    if not Path(path).is_file():
        return False
    with Path(path).open("rb") as file:
        return file.read(wire.U16.size) in STREAM_STARTS and not h5py.is_hdf5(path)


def _stream(path: Path | str) -> Iterator[Message]:
    """Any pipeline that it names is passed over: a data file does not choose what runs."""
    with Path(path).open("rb") as file:
        message = None
        while not isinstance(message, Close):
            try:
                message = wire.read_message(file.read)
            except InputError as error:
                raise InputError(f"{path} is cut off, damaged or not an MRD file: {error}") from None
            if isinstance(message, Header | Acquisition | Waveform | Image | Close):
                yield message


def bound_cache(file: h5py.File, size: int) -> None:
    """Hold HDF5's cache of indexes and text to `size` bytes as they are stored. In memory they take many times that."""
    cache = file.id.get_mdc_config()
    cache.set_initial_size, cache.initial_size, cache.min_size, cache.max_size = True, *[size] * 3
    file.id.set_mdc_config(cache)


@contextmanager
def _opened(path: Path | str) -> Iterator[h5py.File]:
    """The file, read-only. What HDF5 or NumPy make of a damaged one becomes an `InputError`."""
    if not Path(path).is_file():
        raise InputError(f"{path} is a folder, not an MRD file" if Path(path).is_dir() else f"{path}: no such file")
    Path(path).open("rb").close()  # the system's own words for a file that we may not read
    if not h5py.is_hdf5(path):
        raise InputError(f"{path} is not an MRD file: it is not HDF5. Other raw data must be converted first")
    try:
        with h5py.File(path, "r") as file:
            bound_cache(file, INDEX_BYTES)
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


def _names(file: h5py.File) -> list[str]:
    names = ["/"]
    file.visit(names.append)
    return names


def _scan_group(file: h5py.File, wanted: str | None) -> h5py.Group:
    scans = [name for name in _names(file) if _is_scan(file[name])]
    listed = ", ".join(f"`{name}`" for name in scans)
    if not scans:
        raise InputError(f"{file.filename} is HDF5 but not an MRD scan: no group in it holds readouts")
    if wanted is None and len(scans) > 1:
        raise InputError(
            f"{file.filename} holds {len(scans)} scans, in groups {listed}: say which to read, with --group"
        )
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


def _is_plain(records: h5py.Dataset) -> bool:
    """Whether the records lie in chunks that are all written, and not compressed."""
    if not records.chunks or records.ndim != 1 or records.id.get_create_plist().get_nfilters():
        return False
    return records.id.get_num_chunks() * records.chunks[0] >= len(records) > 0


def _stored_heads(records: h5py.Dataset) -> Iterator[np.ndarray]:
    """From the chunks' own bytes. Asked for one field, HDF5 would still read all the samples, and never free them."""
    stored, rows, total = records.id.get_type(), records.chunks[0], len(records)
    offset = stored.get_member_offset(stored.get_member_index(b"head"))
    chunk = records.id.read_direct_chunk
    size = len(chunk((0,))[1]) // rows
    layout = np.dtype({"names": ["head"], "formats": [records.dtype["head"]], "offsets": [offset], "itemsize": size})
    for start in range(0, total, rows * BLOCK_RECORDS):
        chunks = [chunk((row,))[1] for row in range(start, min(start + rows * BLOCK_RECORDS, total), rows)]
        yield np.frombuffer(b"".join(chunks), layout)["head"][: total - start]


def _repacked(heads: np.ndarray, layout: np.dtype) -> bytes:
    """Headers in the wire's layout, whatever padding and byte order the file gave them."""
    packed = np.zeros(len(heads), layout)
    packed[:] = heads[list(layout.names or ())]
    return packed.tobytes()


def _readouts(records: h5py.Dataset) -> Iterator[Acquisition]:
    for block in _blocks(records):
        heads = _repacked(block["head"], HEAD)
        for index, (data, trajectory) in enumerate(zip(block["data"], block["traj"], strict=True)):
            head = ismrmrd.AcquisitionHeader.from_buffer_copy(heads, index * HEAD.itemsize)
            if not len(trajectory):  # some writers promise one, and store none
                head.trajectory_dimensions = 0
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
