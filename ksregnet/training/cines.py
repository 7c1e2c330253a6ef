"""The one reader of image data, for training and evaluation. docs/training.md lists what it takes."""

import zipfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from pydicom.misc import is_dicom

from ksregnet_core.encoding.coils import walsh_maps
from ksregnet_core.errors import InputError
from ksregnet_core.formats.cine import read_cine
from ksregnet_core.formats.nifti import is_nifti
from ksregnet_core.geometry import Geometry
from simulators.ocmr.reader import read_ocmr
from simulators.phantom import PhantomScan
from simulators.sources import MRD_SUFFIXES, PHANTOM

HELD_OUT_EVERY = 7  # of the subjects with pairs, in sorted order, for choosing between candidates
PHANTOM_SEEDS = range(101, 107)  # the simulator's default, 0, is left for testing
PHANTOM_PHASES, PHANTOM_FRAME_S = 16, 0.3
WAVES, WAVES_PER_MM, WAVE_RADIANS = 4, (1.25e-3, 2.5e-3), 0.5  # of synthetic phase, along each axis


@dataclass(frozen=True, eq=False)
class SubjectCine:
    subject: str
    images: np.ndarray  # (phase, z, y, x): float32 magnitudes, or complex64 where the phase was measured
    spacing_mm: tuple[float, ...]  # (z, y, x)
    masks: dict[int, np.ndarray] = field(default_factory=dict)  # boolean (z, y, x), by phase
    paired: bool = False  # its two phases are end-diastole and end-systole
    frame_s: float | None = None
    geometry: Geometry | None = None  # where its file places it in the patient
    source: Path | None = None  # that file or folder


def read_cines(paths: Iterable[Path | str], volumes: bool = False) -> list[SubjectCine]:
    """Read files, folders of them, and the word `phantom`, which gives single slices unless `volumes` is set."""
    cines: list[SubjectCine] = []
    for path in paths:
        if path == PHANTOM:
            cines += [phantom_cine(seed, *phantom_breath(seed, volumes)) for seed in PHANTOM_SEEDS]
            continue
        if not Path(path).exists():
            raise InputError(f"{path}: no such file or folder")
        if not (sources := list(_sources(Path(path)))):
            raise InputError(f"there is no .npz file, OCMR file, NIfTI or DICOM cine in {path}")
        cines += [replace(_checked(cine, source), source=source) for source in sources for cine in _read(source)]
    return cines


def split(
    cines: Sequence[SubjectCine], left_out: Collection[str] | None = None
) -> tuple[list[SubjectCine], list[SubjectCine]]:
    """Those to train on, and those held out: the subjects named, or by default every seventh of those with pairs."""
    if left_out is None:
        left_out = sorted({cine.subject for cine in cines if cine.paired})[HELD_OUT_EVERY - 1 :: HELD_OUT_EVERY]
    elif unknown := set(left_out) - {cine.subject for cine in cines}:
        raise InputError(f"the data has no subject {min(unknown)!r} to leave out")
    return [c for c in cines if c.subject not in left_out], [c for c in cines if c.subject in left_out]


def synthetic_phase(shape: Sequence[int], spacing_mm: Sequence[float], rng: np.random.Generator) -> np.ndarray:
    """A random phase map for (z, y, x) magnitudes, as complex64 of size 1: Shao et al.'s sinusoids along each axis."""
    phase = np.ones(shape, np.complex64)
    for index, step_mm in zip(np.indices(shape, sparse=True), spacing_mm, strict=True):
        cycles = index[..., None] * step_mm * rng.uniform(*WAVES_PER_MM, WAVES) + rng.random(WAVES)
        phase *= np.exp(1j * WAVE_RADIANS * np.sin(2 * np.pi * cycles).sum(-1)).astype(np.complex64)
    return phase


def phantom_breath(seed: int, volume: bool = False) -> tuple[PhantomScan, np.ndarray]:
    """The simulator's phantom, and times in seconds that span about one breath from end-exhale."""
    plane = ("coronal", "sagittal")[seed % 2]
    scan = PhantomScan(seed=seed, plane=plane, coils=1, lead_in="held", slices=16 if volume else 1)
    return scan, scan.sampler.lead_in_s + PHANTOM_FRAME_S * np.arange(PHANTOM_PHASES)


def phantom_cine(seed: int, scan: PhantomScan, times_s: np.ndarray) -> SubjectCine:
    """Of what `phantom_breath` gives, with the tumour's mask in every phase."""
    images = np.abs([scan.image(time_s) for time_s in times_s]).astype(np.float32)
    masks = {phase: scan.mask(time_s) for phase, time_s in enumerate(times_s)}
    return SubjectCine(f"{PHANTOM}-{seed}", images, scan.geometry.spacing_mm, masks, frame_s=PHANTOM_FRAME_S)


def _sources(path: Path) -> Iterator[Path]:
    """Each cine under `path`. A folder that itself holds DICOM files is one cine."""
    entries = sorted(entry for entry in path.iterdir() if not entry.name.startswith(".")) if path.is_dir() else []
    if path.is_file() or any(entry.is_file() and entry.name != "DICOMDIR" and is_dicom(entry) for entry in entries):
        yield path
        return
    for entry in entries:
        if entry.is_dir() or is_nifti(entry) or entry.suffix.lower() in (".npz", *MRD_SUFFIXES):
            yield from _sources(entry)


def _read(path: Path) -> list[SubjectCine]:
    name = path.resolve().name if path.is_dir() else Path(path.name.removesuffix(".gz")).stem
    if path.suffix.lower() == ".npz":
        try:
            with np.load(path) as file:
                return _from_arrays(name, dict(file))
        except (KeyError, ValueError, IndexError, TypeError, EOFError, zipfile.BadZipFile) as error:
            raise InputError(f"{path} holds neither a cine nor pairs as docs/training.md describes: {error}") from error
    if path.suffix.lower() in MRD_SUFFIXES:
        measured = read_ocmr(path)
        coil_images, spacing_mm = measured.images.swapaxes(1, 2), measured.geometry.spacing_mm
        images = (coil_images * walsh_maps(coil_images.mean(0), spacing_mm).conj()).sum(2)
        return [SubjectCine(name, images, spacing_mm, frame_s=measured.frame_s, geometry=measured.geometry)]
    cine = read_cine(path)
    return [SubjectCine(name, cine.images, cine.geometry.spacing_mm, frame_s=cine.frame_s, geometry=cine.geometry)]


def _from_arrays(name: str, data: dict[str, np.ndarray]) -> list[SubjectCine]:
    spacing_mm = tuple(map(float, data["spacing_mm"]))
    if "images" in data:
        labelled = {"ed_mask": 0} | ({"es_mask": int(data["es_phase"])} if "es_phase" in data else {})
        masks = {phase: data[key].astype(bool) for key, phase in labelled.items() if key in data}
        images = data["images"].astype(np.complex64 if np.iscomplexobj(data["images"]) else np.float32)
        frame_s = float(data["frame_s"]) if "frame_s" in data else None
        return [SubjectCine(str(data.get("subject", name)), images, spacing_mm, masks, frame_s=frame_s)]
    images, ends = np.array([data["ed"], data["es"]], np.float32), np.array([data["ed_mask"], data["es_mask"]], bool)
    cines = []
    for subject in np.unique(data["subject"]):
        own = np.flatnonzero(data["subject"] == subject)
        own = own[np.argsort(data["slice"][own])]
        cines.append(SubjectCine(str(subject), images[:, own], spacing_mm, dict(enumerate(ends[:, own])), paired=True))
    return cines


def _checked(cine: SubjectCine, path: Path) -> SubjectCine:
    images = cine.images
    if images.ndim != 4 or min(images.shape[2:]) < 2:
        raise InputError(f"{path} holds images of shape {images.shape}, not (phase, z, y, x)")
    if not (np.isfinite(images).all() and images.any()):
        raise InputError(f"{path} holds images that are empty or not finite")
    if len(cine.spacing_mm) != 3 or not all(0 < step < np.inf for step in cine.spacing_mm):
        raise InputError(f"{path} needs a spacing_mm of three positive numbers, (z, y, x)")
    if any(mask.shape != images.shape[1:] or not 0 <= phase < len(images) for phase, mask in cine.masks.items()):
        raise InputError(f"{path} holds masks that do not fit its images")
    return cine
