"""Write any cine as a file shaped like OCMR's, with a switch for each of its quirks.

It uses NumPy and h5py alone, and nothing of the reader that it tests.
"""

import itertools
from dataclasses import dataclass

import h5py
import ismrmrd
import numpy as np
from scipy.spatial.transform import Rotation

OBLIQUE = Rotation.from_euler("xyz", [50, -20, 35], degrees=True).as_matrix()  # columns: read, phase, slice
POSITION = np.array([21.0, -34.0, 12.0])
HEADER = """<?xml version="1.0" encoding="utf-8"?>
<ismrmrdHeader xmlns="http://www.ismrm.org/ISMRMRD">
<acquisitionSystemInformation><systemVendor>SIEMENS</systemVendor>
<receiverChannels>64</receiverChannels></acquisitionSystemInformation>
<experimentalConditions><H1resonanceFrequency_Hz>63600000</H1resonanceFrequency_Hz></experimentalConditions>
<encoding><encodedSpace>{encoded}</encodedSpace><reconSpace>{recon}</reconSpace>
<encodingLimits>{limits}</encodingLimits><trajectory>cartesian</trajectory></encoding>
<sequenceParameters><TR>{frame_ms}</TR><TE>1.19</TE><TI>300</TI><echo_spacing>2.74</echo_spacing></sequenceParameters>
<userParameters>{parameters}</userParameters>
</ismrmrdHeader>"""
SPACE = (
    "<matrixSize><x>{}</x><y>{}</y><z>1</z></matrixSize><fieldOfView_mm><x>{}</x><y>{}</y><z>{}</z></fieldOfView_mm>"
)
LIMIT = "<{0}><minimum>0</minimum><maximum>{1}</maximum><center>{2}</center></{0}>"
PARAMETER = "<userParameterLong><name>{}</name><value>{}</value></userParameterLong>"


@dataclass
class Written:
    coil_images: np.ndarray  # (phase, coil, z, y, x): the cine under the coils
    affine: np.ndarray  # from a (z, y, x) index to LPS
    noise_covariance: np.ndarray


def write_ocmr(
    path,
    cine,
    spacing_mm=(8.0, 2.0, 2.0),
    *,
    coils=4,
    frame_ms=40.0,
    axes=OBLIQUE,
    gap_mm=0.0,  # the part of the slice spacing that is not thickness
    extra_rows=0,  # phase oversampling
    missing_lines=0,  # outer ky lines that are encoded but not acquired
    missing_echo=0.0,  # the share of the readout's start that an asymmetric echo leaves out
    doubled_y=False,
    averages=1,
    pilot_tone=False,
    noise_scans=0,
    noise=0.0,  # of each coil image, in the cine's units
    limits=True,
    ecg=False,
    gated_order=False,
    keep_every=1,  # 7 gives the 18 of 126 lines of an undersampled file
):
    """`cine` is (phase, z, y, x). Slices are numbered against their order in space; a blob lies in the x margin."""
    rng = np.random.default_rng(0)
    phases, slices, ny, nx = cine.shape
    pitch, dy, dx = spacing_mm
    rows, columns = ny + extra_rows, 2 * nx
    coil_images = cine[:, None] * _maps(coils, cine.shape[1:])
    mixing = np.eye(coils) + 0.4j * np.eye(coils, k=1)

    def hiss(samples, level):
        return level * mixing @ (rng.normal(size=(coils, samples, 2)) @ [1, 1j]) / np.sqrt(2)

    lines, first_sample = rows - missing_lines, round(missing_echo * columns)
    top = rows // 2 - lines // 2
    kspace = _kspace(coil_images, rows, columns)[..., top : top + lines, first_sample:]
    records = [
        _record(hiss(96, 1.0), flags=1 << ismrmrd.ACQ_IS_NOISE_MEASUREMENT - 1, sample_time_us=5.0)
        for _ in range(noise_scans)
    ]
    order = list(itertools.product(range(slices), range(averages), range(phases), range(lines)))
    if gated_order:  # a beat takes four lines through all the phases
        order.sort(key=lambda counters: (counters[0], counters[1], counters[3] // 4, counters[2]))
    for number, average, phase, ky in order:
        if (ky + phase) % keep_every:
            continue
        z = slices - 1 - number
        data = kspace[phase, :, z, ky] * (1 + 0.5j * (2 * average + 1 - averages))  # only their mean is right
        data = data + hiss(data.shape[1], noise * np.sqrt(rows * columns))
        if pilot_tone:
            data[:, :3] = data[:, -1:] = abs(kspace[0, :, 0, lines // 2]).max()
        pose = dict(zip(("read_dir", "phase_dir", "slice_dir"), axes.T, strict=True))
        pose["position"] = POSITION + (z - slices // 2) * pitch * axes[:, 2]
        counters = {"slice": number, "average": average, "phase": phase, "kspace_encode_step_1": ky}
        records.append(_record(data, counters, center_sample=nx - first_sample, sample_time_us=2.1, **pose))

    double = 2 if doubled_y else 1
    ranges = [("kspace_encoding_step_1", lines - 1, lines // 2), ("phase", phases - 1, 0), ("slice", slices - 1, 0)]
    xml = HEADER.format(
        encoded=SPACE.format(columns, rows * double, columns * dx, rows * dy, pitch - gap_mm),
        recon=SPACE.format(nx * double, ny * double, nx * dx, ny * dy, pitch - gap_mm),
        limits="".join(LIMIT.format(*limit) for limit in ranges) if limits else "",
        frame_ms=frame_ms,
        parameters=PARAMETER.format("RetroGatedImages", phases) + PARAMETER.format("PilotTone", int(pilot_tone)),
    )
    _save(path, xml, np.concatenate(records), ecg)
    affine = np.eye(4)
    affine[:3, :3] = axes[:, ::-1] * spacing_mm
    affine[:3, 3] = POSITION - affine[:3, :3] @ [slices // 2, ny // 2, nx // 2]
    return Written(coil_images, affine, mixing @ mixing.conj().T)


def _maps(coils, shape):
    """(coil, z, y, x): smooth and complex, with a root sum of squares of 1."""
    z, y, x = np.meshgrid(*(np.linspace(-1, 1, n) for n in shape), indexing="ij")
    turn = 2 * np.pi * np.arange(coils)[:, None, None, None] / coils
    along = x * np.cos(turn) + y * np.sin(turn)
    maps = np.exp(0.9 * along + 0.2 * z * np.cos(2 * turn) + 1j * (turn + 0.8 * along + 0.5 * x * y))
    return maps / np.linalg.norm(maps, axis=0)


def _kspace(images, rows, columns):
    ny, nx = images.shape[-2:]
    wide = np.zeros((*images.shape[:-2], rows, columns), np.complex64)
    y, x = np.indices((rows, columns))
    wide += abs(images).max() * np.exp(-((y - rows / 3) ** 2 + (x - nx / 4) ** 2) / (nx / 14) ** 2)
    top, left = rows // 2 - ny // 2, columns // 2 - nx // 2
    wide[..., top : top + ny, left : left + nx] = images
    return np.fft.fftshift(np.fft.fft2(np.fft.ifftshift(wide, (-2, -1))), (-2, -1))


def _record(data, counters=None, **fields):
    record = np.zeros(1, ismrmrd.hdf5.acquisition_dtype)
    for name, value in {
        "version": 1,
        "active_channels": len(data),
        "number_of_samples": data.shape[1],
        **fields,
    }.items():
        record["head"][name] = value
    for name, value in (counters or {}).items():
        record["head"]["idx"][name] = value
    record["data"][0] = np.ascontiguousarray(data, np.complex64).view(np.float32).ravel()
    record["traj"][0] = np.zeros(0, np.float32)
    return record


def _save(path, xml, records, ecg):
    records["head"]["scan_counter"] = 1 + np.arange(len(records))
    records["head"]["acquisition_time_stamp"] = 20_000_000 + np.arange(len(records)) * 2.74 / 2.5
    with h5py.File(path, "w") as file:
        file.create_dataset("dataset/xml", data=[xml.encode()], dtype=h5py.string_dtype("ascii"))
        file.create_dataset("dataset/data", data=records, maxshape=(None,))
        if ecg:
            waves = np.zeros(3, ismrmrd.hdf5.waveform_dtype)
            waves["head"]["channels"], waves["head"]["number_of_samples"], waves["head"]["waveform_id"] = 5, 40, 5
            waves["head"]["time_stamp"] = 20_000_000 + 40 * np.arange(3)
            for index in range(3):
                waves["data"][index] = np.full(200, 2048, np.uint32)
            file.create_dataset("dataset/waveforms", data=waves, maxshape=(None,))


def beating(phases=4, slices=1, ny=27, nx=32):
    """(phase, z, y, x): smooth, off-centre and lopsided, so that a flip, a shift or a wrong slice shows."""
    phase, z, y, x = np.meshgrid(*(np.arange(n) for n in (phases, slices, ny, nx)), indexing="ij")
    radius = 3.4 + 0.6 * np.cos(2 * np.pi * phase / phases + 1)
    heart = np.exp(-((y - 0.42 * ny) ** 2 + (x - 0.6 * nx + z) ** 2) / radius**2)
    return heart + 0.5 * np.exp(-((y - 0.65 * ny) ** 2 + (x - 0.3 * nx) ** 2) / 9)
