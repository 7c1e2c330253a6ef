"""Which kind of contour file this is, and which of its structures the user wants."""

import logging
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

from pydicom.misc import is_dicom

from ksregnet_core import limits
from ksregnet_core.errors import InputError
from ksregnet_core.formats.contours.entries import Entry, by_name
from ksregnet_core.formats.contours.labels import nifti_entries, nrrd_entries
from ksregnet_core.formats.contours.rtstruct import rtstruct_entries
from ksregnet_core.formats.contours.seg import seg_entries
from ksregnet_core.formats.dicom_file import read_dataset, reading
from ksregnet_core.formats.nifti import is_nifti
from ksregnet_core.formats.nrrd import is_nrrd
from ksregnet_core.names import listed, meant, plain
from ksregnet_core.planning.structures import Structure

MOST_UNCHOSEN = 8  # each structure costs time in every frame
DICOM_READERS = {"StructureSetROISequence": rtstruct_entries, "SegmentSequence": seg_entries}

log = logging.getLogger(__name__)


def read_contours(path: Path | str, names: Sequence[str] = ()) -> dict[str, Structure]:
    """The structures with these `names`, in any case; or with none given, all that are regions, if they are few.

    A mask is named as its file without the suffix, and a label map without names gives NAME_1, NAME_2, ...
    A folder must hold one RTSTRUCT or SEG.
    """
    return choose(file_entries(Path(path)), names, path)


def choose(found: list[Entry], names: Sequence[str], path: Path | str) -> dict[str, Structure]:
    """`read_contours` from what a file or the stream lists."""
    entries = by_name(found)
    chosen = _whole(names, entries) or [_meant(name, entries, path) for name in names] or _all_regions(entries, path)
    limits.TRACKED.check(len(chosen), f"the choice from {path}")
    for name in chosen:
        if entries[name].unusable:
            raise InputError(f"structure `{name}` in {path} {entries[name].unusable}: choose another")
    return {name: entries[name].draw(name) for name in chosen}


def file_entries(path: Path) -> list[Entry]:
    if not path.exists():
        raise InputError(f"{path}: no such file")
    if is_nifti(path):
        return nifti_entries(path)
    if is_nrrd(path):
        return nrrd_entries(path)
    file = _only_contour_file(path) if path.is_dir() else path
    with reading(file, "cut off, damaged, or not RTSTRUCT, SEG, NIfTI (.nii, .nii.gz) or NRRD (.nrrd)"):
        dataset = read_dataset(file)
        for keyword, reader in DICOM_READERS.items():
            if keyword in dataset:
                return reader(dataset, file)
    raise InputError(f"{file} is not a contour file: give RTSTRUCT, SEG, NIfTI (.nii, .nii.gz) or NRRD (.nrrd)")


def _only_contour_file(folder: Path) -> Path:
    found = []
    for file in sorted(file for file in folder.rglob("*") if file.is_file() and is_dicom(file)):
        with reading(file):
            if read_dataset(file, specific_tags=["Modality"]).get("Modality") in ("RTSTRUCT", "SEG"):
                found.append(file)
    if len(found) != 1:
        raise InputError(f"{folder} holds {len(found)} RTSTRUCT or SEG files: name the one file with the contours")
    return found[0]


def _whole(names: Sequence[str], entries: dict[str, Entry]) -> list[str]:
    """The one structure whose name, split at its commas, gave all of `names`."""
    parts = [plain(name) for name in names]
    alike = [each for each in entries if [plain(part) for part in each.split(",")] == parts]
    return alike if len(alike) == 1 else []


def _meant(name: str, entries: dict[str, Entry], path: Path | str) -> str:
    if not (found := meant(name, entries)):
        raise InputError(f"{path} has no structure `{name}`. It has {listed(entries)}")
    return found


def _all_regions(entries: dict[str, Entry], path: Path | str) -> list[str]:
    regions = [name for name, entry in entries.items() if not entry.unusable]
    if not regions:
        raise InputError(f"{path} is empty: it marks no region")
    if len(regions) > MOST_UNCHOSEN:
        raise InputError(f"{path} has {len(regions)} structures: choose `structures` by name from {listed(regions)}")
    for name, entry in entries.items():
        if entry.unusable:
            _say_left_out(path, name, entry.unusable)
    return regions


@lru_cache
def _say_left_out(_path: Path | str, name: str, why: str) -> None:
    """Once for a file, however many chains read it."""
    log.warning("structure `%s` %s, and is left out", name, why)
