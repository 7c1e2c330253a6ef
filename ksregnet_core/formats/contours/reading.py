"""Which kind of contour file this is, and which of its structures the user wants."""

import logging
import unicodedata
from collections.abc import Sequence
from pathlib import Path

import pydicom
from pydicom.misc import is_dicom

from ksregnet_core.errors import InputError
from ksregnet_core.formats.contours.entries import Entry, by_name
from ksregnet_core.formats.contours.labels import nifti_entries, nrrd_entries
from ksregnet_core.formats.contours.rtstruct import rtstruct_entries
from ksregnet_core.formats.contours.seg import seg_entries
from ksregnet_core.formats.dicom import reading
from ksregnet_core.formats.nifti import is_nifti
from ksregnet_core.formats.nrrd import is_nrrd
from ksregnet_core.planning.structures import Structure

MOST_UNCHOSEN = 8  # each structure costs time in every frame
DICOM_READERS = {"StructureSetROISequence": rtstruct_entries, "SegmentSequence": seg_entries}

log = logging.getLogger(__name__)


def read_contours(path: Path | str, names: Sequence[str] = ()) -> dict[str, Structure]:
    """The structures with these `names`, in any case; or with none given, all that are regions, if they are few.

    A mask is named as its file without the suffix, and a label map without names gives NAME_1, NAME_2, ...
    A folder must hold one RTSTRUCT or SEG.
    """
    return choose(_entries(Path(path)), names, path)


def choose(listed: list[Entry], names: Sequence[str], path: Path | str) -> dict[str, Structure]:
    """`read_contours` from what a file or the stream lists."""
    entries = by_name(listed)
    chosen = [_meant(name, entries, path) for name in names] or _all_regions(entries, path)
    for name in chosen:
        if entries[name].unusable:
            raise InputError(f"structure `{name}` in {path} {entries[name].unusable}: choose another")
    return {name: entries[name].draw(name) for name in chosen}


def structure_names(path: Path | str) -> dict[str, str]:
    """Each structure's name, and why it cannot be tracked: "" if it can."""
    return {name: entry.unusable for name, entry in by_name(_entries(Path(path))).items()}


def _entries(path: Path) -> list[Entry]:
    if not path.exists():
        raise InputError(f"{path}: no such file")
    if is_nifti(path):
        return nifti_entries(path)
    if is_nrrd(path):
        return nrrd_entries(path)
    file = _only_contour_file(path) if path.is_dir() else path
    with reading(file, "cut off, damaged, or not RTSTRUCT, SEG, NIfTI (.nii, .nii.gz) or NRRD (.nrrd)"):
        dataset = pydicom.dcmread(file, force=True)  # some planning systems write no preamble
        for keyword, reader in DICOM_READERS.items():
            if keyword in dataset:
                return reader(dataset, file)
    raise InputError(f"{file} is not a contour file: give RTSTRUCT, SEG, NIfTI (.nii, .nii.gz) or NRRD (.nrrd)")


def _only_contour_file(folder: Path) -> Path:
    found = []
    for file in sorted(file for file in folder.rglob("*") if file.is_file() and is_dicom(file)):
        with reading(file):
            if pydicom.dcmread(file, specific_tags=["Modality"]).get("Modality") in ("RTSTRUCT", "SEG"):
                found.append(file)
    if len(found) != 1:
        raise InputError(f"{folder} holds {len(found)} RTSTRUCT or SEG files: name the one file with the contours")
    return found[0]


def _meant(name: str, entries: dict[str, Entry], path: Path | str) -> str:
    alike = [name] if name in entries else [each for each in entries if _plain(each) == _plain(name)]
    if len(alike) != 1:
        raise InputError(f"{path} has no structure `{name}`. It has {_listed(list(entries))}")
    return alike[0]


def _plain(name: str) -> str:
    """What is left of a name however it was typed: in any case, with any spaces, its accents composed or not."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def _all_regions(entries: dict[str, Entry], path: Path | str) -> list[str]:
    regions = [name for name, entry in entries.items() if not entry.unusable]
    if not regions:
        raise InputError(f"{path} is empty: it marks no region")
    if len(regions) > MOST_UNCHOSEN:
        raise InputError(f"{path} has {len(regions)} structures: choose `structures` by name from {_listed(regions)}")
    for name, entry in entries.items():
        if entry.unusable:
            log.warning("structure `%s` %s, and is left out", name, entry.unusable)
    return regions


def _listed(names: list[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)
