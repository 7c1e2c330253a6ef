import subprocess
import sys
import tracemalloc
from pathlib import Path

import h5py
import ismrmrd
import numpy as np
import pytest

from ksregnet_core.errors import InputError
from ksregnet_core.formats import wire
from ksregnet_core.formats.header import parse_header
from ksregnet_core.formats.images import to_image
from ksregnet_core.formats.messages import Acquisition, Header
from ksregnet_core.formats.mrd_file import count_readouts, image_series, read_header, read_images, read_scan
from ksregnet_core.formats.mrd_writers import ImageWriter, write_scan
from ksregnet_core.geometry import Geometry
from tests.support.whole import read_messages

GRID = Geometry((2, 3, 4), (5.0, 2.0, 1.0), (7.0, 8.0, 9.0))


def recorded():
    """The scan as Gadgetron's client sent it, from the header on."""
    with Path(__file__).with_name("transcripts").joinpath("client_to_server.bin").open("rb") as file:
        return list(read_messages(file.read))[1:]


def write_with_ismrmrd(path, group="dataset"):
    header, *records, _ = recorded()
    with ismrmrd.Dataset(path, group) as dataset:
        dataset.write_xml_header(header.xml)
        for record in records:
            if isinstance(record, Acquisition):
                dataset.append_acquisition(ismrmrd.Acquisition.from_bytes(wire.encode(record)[2:]))
            else:
                dataset.append_waveform(ismrmrd.Waveform.from_bytes(wire.encode(record)[2:]))
    return path


def encoded(messages):
    return [wire.encode(message) for message in messages]


@pytest.mark.parametrize("group", ["dataset", "2024-01-02 10:00", "study/scan"])
def test_a_file_gives_what_the_socket_gave(tmp_path, group):
    path = write_with_ismrmrd(tmp_path / "scan.h5", group)
    before = path.read_bytes()
    assert encoded(read_scan(path)) == encoded(recorded())
    assert count_readouts(path) == 9 and read_header(path) == recorded()[0]
    assert path.read_bytes() == before


def test_padded_headers_read_the_same(tmp_path):
    path = write_with_ismrmrd(tmp_path / "scan.h5")
    with h5py.File(path, "r+") as file:
        records = file["dataset"].pop("data")[:]
        padded = np.dtype(ismrmrd.hdf5.acquisition_header_dtype.descr, align=True)
        file["dataset/data"] = records.astype([("head", padded), *((n, records.dtype[n]) for n in ("traj", "data"))])
    assert padded.itemsize > 340 and encoded(read_scan(path)) == encoded(recorded())


def test_ismrmrd_reads_our_scan(tmp_path):
    write_scan(tmp_path / "scan.h5", recorded())
    readouts = [wire.encode(message)[2:] for message in recorded() if isinstance(message, Acquisition)]
    with ismrmrd.Dataset(tmp_path / "scan.h5") as dataset:
        assert dataset.read_xml_header() == recorded()[0].xml
        assert [dataset.read_acquisition(n).to_bytes() for n in range(dataset.number_of_acquisitions())] == readouts
        assert dataset.read_waveform(0).data.tolist() == [[0, 1, 2, 3], [4, 5, 6, 7]]


def test_a_long_scan_is_written_and_read_with_flat_memory(tmp_path):
    def scan():
        yield Header(b"<x/>")
        data = np.zeros((16, 512), np.complex64)
        for counter in range(1600):  # 100 MiB, from one buffer
            data[0, 0] = counter
            yield Acquisition.of(data)

    tracemalloc.start()
    try:
        write_scan(tmp_path / "scan.h5", scan())
        found = [int(m.data[0, 0].real) for m in read_scan(tmp_path / "scan.h5") if isinstance(m, Acquisition)]
        assert tracemalloc.get_traced_memory()[1] < 40 * wire.MIB
    finally:
        tracemalloc.stop()
    assert found == list(range(1600))


def test_hdf5_itself_keeps_nothing_for_each_readout(tmp_path):
    """`ismrmrd` stores each readout as a chunk of its own, and HDF5 caches their index where tracemalloc cannot see."""
    records = np.zeros(30_000, ismrmrd.hdf5.acquisition_dtype)
    for name in ("data", "traj"):
        records[name].fill(np.zeros(0, np.float32))
    with h5py.File(tmp_path / "scan.h5", "w") as file:
        file["xml"] = b"<x/>"
        file.create_dataset("data", data=records, chunks=(1,), maxshape=(None,))
    script = """
import sys
from ksregnet_core.formats.mrd_file import read_scan
pages = [int(open("/proc/self/statm").read().split()[1]) for n, _ in enumerate(read_scan(sys.argv[1])) if n % 9999 == 0]
print(pages[3] - pages[1])
"""
    assert int(subprocess.check_output([sys.executable, "-c", script, tmp_path / "scan.h5"])) * 4096 < 8 * wire.MIB


def test_nor_for_each_image_that_is_written(tmp_path):
    script = """
import sys, numpy
from ksregnet_core.formats import images, mrd_writers
image, pages = images.to_image(numpy.ones((1, 16, 16)), images.Geometry((1, 16, 16), (1, 1, 1)), meta={"a": 1}), []
with mrd_writers.ImageWriter(sys.argv[1]) as writer:
    for _ in range(100):
        for _ in range(100):
            writer.write(image)
        writer.flush()
        pages.append(int(open("/proc/self/statm").read().split()[1]))
print(pages[-1] - pages[9])
"""
    assert int(subprocess.check_output([sys.executable, "-c", script, tmp_path / "images.h5"])) * 4096 < 3 * wire.MIB


def test_masks_take_little_room_and_ismrmrd_reads_them(tmp_path):
    masks = [np.arange(96**2).reshape(1, 96, 96) // 100 == frame for frame in range(90)]
    with ImageWriter(tmp_path / "images.h5") as writer:
        for mask in masks:
            writer.write(to_image(mask, Geometry(mask.shape, (1, 1, 1)), 2))
            writer.flush()
    assert (tmp_path / "images.h5").stat().st_size < 0.1 * len(masks) * 2 * 96**2
    with ismrmrd.Dataset(tmp_path / "images.h5", mode="r") as file:
        np.testing.assert_array_equal([file.read_image("image_2", frame).data[0] for frame in range(90)], masks)


def test_two_scans_need_a_choice(tmp_path):
    path = write_with_ismrmrd(write_with_ismrmrd(tmp_path / "scan.h5", "one"), "two")
    with pytest.raises(InputError, match="`one`, `two`: say which"):
        read_scan(path)
    with pytest.raises(InputError, match="no scan in group `three`"):
        read_scan(path, "three")
    assert len(list(read_scan(path, "two"))) == len(recorded())


def test_other_files_are_refused_by_name_and_nothing_is_created(tmp_path):
    whole = write_with_ismrmrd(tmp_path / "whole.h5").read_bytes()
    (tmp_path / "cut.h5").write_bytes(whole[: len(whole) // 2])
    (tmp_path / "text.h5").write_text("hello")
    (tmp_path / "folder").mkdir()
    with h5py.File(tmp_path / "other.h5", "w") as file:
        file["dataset/data"] = np.ones(3)
    with h5py.File(write_with_ismrmrd(tmp_path / "headless.h5"), "r+") as file:
        del file["dataset/xml"]
    before = set(tmp_path.iterdir())
    for name, words in {
        "cut.h5": "cut off",
        "text.h5": "not HDF5",
        "other.h5": "not an MRD scan",
        "headless.h5": "no MRD header",
        "typo.h5": "no such file",
        "folder": "is a folder",
    }.items():
        with pytest.raises(InputError, match=f"{name}.*{words}"):
            read_scan(tmp_path / name)
    assert set(tmp_path.iterdir()) == before


def test_a_readout_that_contradicts_its_header_is_refused(tmp_path):
    readout = Acquisition.of(np.ones((2, 8)), active_channels=3)
    write_scan(tmp_path / "scan.h5", [Header(b"<x/>"), readout])
    with pytest.raises(InputError, match="damaged"):
        list(read_scan(tmp_path / "scan.h5"))


@pytest.mark.parametrize(("name", "kind"), [("siemens_cartesian_r3", "cartesian"), ("simulated_spiral", "other")])
def test_other_programs_files(data_dir, name, kind):
    path = data_dir / "files" / f"{name}.h5"
    header, *messages = read_scan(path)
    assert parse_header(header.xml).trajectory == kind
    with h5py.File(path, "r") as file:
        stored = file["dataset/data"][:]
    readouts = [message for message in messages if isinstance(message, Acquisition)]
    assert [r.data.tobytes() for r in readouts] == [data.tobytes() for data in stored["data"]]
    assert [r.head.flags for r in readouts] == stored["head"]["flags"].tolist()


@pytest.mark.parametrize("dtype", ["u2", "f4", "c8"])
def test_images_are_read_by_ismrmrd_and_by_us(tmp_path, dtype):
    arrays = (np.arange(5 * 48).reshape(5, 2, *GRID.shape) * (1 + 2j if dtype == "c8" else 1)).astype(dtype)
    images = [to_image(array, GRID, 1, {"name": "Läsion"}, image_index=n) for n, array in enumerate(arrays)]
    with ImageWriter(tmp_path / "images.h5") as writer:
        writer.write(to_image(np.ones(GRID.shape), GRID, 0))
        for index, image in enumerate(images):
            writer.write(image)
            if index == 1:
                writer.flush()
    assert image_series(tmp_path / "images.h5") == {0: 1, 1: 5}
    assert encoded(read_images(tmp_path / "images.h5", 1, slice(0, None, 2))) == encoded(images[::2])
    with ismrmrd.Dataset(tmp_path / "images.h5") as dataset:
        theirs = dataset.read_image("image_1", 3)
        assert dataset.read_image("image_0", 0).meta == {}
    assert np.array_equal(theirs.data, arrays[3]) and theirs.meta == {"name": "Läsion"}
    assert theirs.position[:] == [7, 8, 9] and theirs.field_of_view[:] == [4, 6, 10]


def test_a_series_keeps_one_type_and_a_file_is_not_overwritten(tmp_path):
    with ImageWriter(tmp_path / "images.h5") as writer:
        writer.write(to_image(np.ones(GRID.shape, bool), GRID))
        with pytest.raises(InputError, match="does not match"):
            writer.write(to_image(np.full(GRID.shape, 2.5), GRID))
    with pytest.raises(InputError, match="already exists"):
        ImageWriter(tmp_path / "images.h5")
    with pytest.raises(InputError, match="no image series 4"):
        list(read_images(tmp_path / "images.h5", 4))
    assert image_series(tmp_path / "images.h5") == {0: 1}


def test_ctrl_c_in_the_middle_of_a_flush_loses_and_repeats_nothing(tmp_path, monkeypatch):
    resize = h5py.Dataset.resize

    def interrupted(dataset, *args, **options):
        resize(dataset, *args, **options)
        if dataset.name.endswith("attributes"):
            monkeypatch.undo()
            raise KeyboardInterrupt

    monkeypatch.setattr(h5py.Dataset, "resize", interrupted)
    images = [to_image(np.full(GRID.shape, n), GRID, meta={"n": n}) for n in range(3)]
    with pytest.raises(KeyboardInterrupt), ImageWriter(tmp_path / "images.h5") as writer:
        for image in images:
            writer.write(image)
        writer.flush()
    assert encoded(read_images(tmp_path / "images.h5", 0)) == encoded(images)


def test_flushed_images_outlive_a_killed_writer(tmp_path):
    script = """
import os, sys, numpy as np
from ksregnet_core.formats.images import Geometry, to_image
from ksregnet_core.formats.mrd_writers import ImageWriter
writer, grid = ImageWriter(sys.argv[1]), Geometry((1, 8, 8), (1, 1, 1))
for n in range(5):
    writer.write(to_image(np.full(grid.shape, n), grid, n // 4))
    if n == 2:
        writer.flush()
os._exit(0)
"""
    subprocess.run([sys.executable, "-c", script, tmp_path / "images.h5"], check=True)
    assert [image.data.max() for image in read_images(tmp_path / "images.h5", 0)] == [0, 1, 2]
