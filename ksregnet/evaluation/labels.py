"""What is known to be true of a cine's frames: from its own .npz file, or from label files."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ksregnet.training.cines import SubjectCine
from ksregnet_core.errors import InputError
from ksregnet_core.formats.contours import place_contours
from ksregnet_core.formats.contours.entries import Entry
from ksregnet_core.formats.contours.labels import numbered_entries
from ksregnet_core.formats.contours.reading import file_entries
from ksregnet_core.formats.nifti import read_nifti_cine
from ksregnet_core.metrics import centre_mm
from ksregnet_core.names import listed, plain


@dataclass(frozen=True, eq=False)
class Truth:
    """Of one frame. What is None is not known."""

    mask: np.ndarray | None = None  # boolean (z, y, x)
    centre_mm: np.ndarray | None = None  # (z, y, x) from the first voxel's centre
    field_mm: Callable[[np.ndarray], np.ndarray] | None = None  # from voxels (n, [z, y, x]) to their vectors


def outlined(masks: dict[int, np.ndarray], spacing_mm: tuple[float, ...]) -> dict[int, Truth]:
    """By frame. A mask that is empty is no label."""
    return {frame: Truth(mask, centre_mm(mask, spacing_mm)) for frame, mask in sorted(masks.items()) if mask.any()}


def stored_truths(cine: SubjectCine, path: Path) -> dict[int, Truth]:
    """Of a .npz cine: `masks` for any of its frames, or a `mask` on the first and its `shift_px` where `agreed`."""
    with np.load(path) as file:
        arrays = {name: file[name] for name in ("masks", "mask", "shift_px", "agreed") if name in file}
    frames, shape = len(cine.images), cine.images.shape[1:]
    wanted = {"masks": (frames, *shape), "mask": shape, "shift_px": (frames, 2), "agreed": (frames,)}
    for name, array in arrays.items():
        if array.shape != wanted[name] or array.dtype.kind not in "buif":
            raise InputError(f"{path}: `{name}` is {array.dtype} {array.shape}; expected numbers, {wanted[name]}")
    if "masks" in arrays:
        return outlined(dict(enumerate(arrays["masks"] > 0)), cine.spacing_mm)
    if "shift_px" not in arrays:
        return outlined(cine.masks | ({0: arrays["mask"] > 0} if "mask" in arrays else {}), cine.spacing_mm)
    shifts = arrays["shift_px"].astype(float)
    known = np.isfinite(shifts).all(1) & arrays.get("agreed", np.ones(frames)).astype(bool)
    if not ("mask" in arrays and arrays["mask"].any() and (shifts[0] == 0).all()):
        raise InputError(f"{path}: `shift_px` needs a `mask` on the first frame, and starts from (0, 0) there")
    first = outlined({0: arrays["mask"] > 0}, cine.spacing_mm)[0]
    centres = first.centre_mm + np.pad(shifts, [(0, 0), (1, 0)]) * cine.spacing_mm
    return {frame: Truth(centre_mm=centres[frame]) for frame in np.flatnonzero(known).tolist()} | {0: first}


def filed_truths(cine: SubjectCine, stem: Path, structure: str | None) -> dict[int, Truth]:
    """From STEM.nii(.gz), a label map with the cine's phases; or from the folder STEM, with a contour file a phase."""
    found = [path for suffix in (".nii.gz", ".nii", "") if (path := Path(f"{stem}{suffix}")).exists()]
    if len(found) != 1 or found[0].samefile(cine.source or "."):
        raise InputError(f"the labels of {cine.source} must be one of {stem}.nii.gz, {stem}.nii and the folder {stem}")
    assert cine.geometry
    path, phases = found[0], len(cine.images)
    by_phase = _entries_in_folder(path, phases) if path.is_dir() else _entries_in_map(path, phases)
    masks = {
        phase: place_contours({entry.name: entry.draw(entry.name)}, cine.geometry)[entry.name]
        for phase, entry in _chosen(by_phase, structure, path).items()
    }
    return outlined(masks, cine.spacing_mm)


def _entries_in_map(path: Path, phases: int) -> dict[int, list[Entry]]:
    labels = read_nifti_cine(path)
    if len(labels.images) != phases:
        raise InputError(
            f"{path} has {len(labels.images)} phases and its cine has {phases}: leave unlabelled ones empty"
        )
    found = {
        phase: numbered_entries(values, labels.geometry.affine, "label", path)
        for phase, values in enumerate(labels.images)
        if values.any()
    }
    return {phase: [Entry(str(each.number), each.number, each.draw) for each in found[phase]] for phase in found}


def _entries_in_folder(folder: Path, phases: int) -> dict[int, list[Entry]]:
    by_phase: dict[int, list[Entry]] = {}
    for path in sorted(folder.glob("[!.]*")):
        numbers = re.findall(r"\d+", path.name)
        if not numbers or (phase := int(numbers[-1])) >= phases or phase in by_phase:
            raise InputError(f"{path}: a label file's name ends in a phase of its own, from 0 to {phases - 1}")
        by_phase[phase] = [entry for entry in file_entries(path) if not entry.unusable]
    return by_phase


def _chosen(by_phase: dict[int, list[Entry]], structure: str | None, path: Path) -> dict[int, Entry]:
    """The one structure, in each phase that has it."""
    chosen = {}
    for phase, entries in by_phase.items():
        matches = entries
        if structure is not None:
            matches = [entry for entry in entries if plain(entry.name) == plain(structure)]
            matches = matches or [entry for entry in entries if str(entry.number) == structure.strip()]
        if len(matches) > 1 or (entries and phase == 0 and not matches):
            raise InputError(f"{path} has {listed(entry.name for entry in entries)}: choose one with --structure")
        if matches:
            chosen[phase] = matches[0]
    if 0 not in chosen or len(chosen) < 2:
        raise InputError(f"{path} must label the structure in phase 0, which is the prior, and in a later phase")
    return chosen
