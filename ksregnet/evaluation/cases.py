"""From the user's data to cases: a prior, the frames that follow it, and what is true of them."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ksregnet.evaluation.labels import Truth, filed_truths, outlined, stored_truths
from ksregnet.evaluation.options import Options
from ksregnet.training.cines import SubjectCine, phantom_breath, phantom_cine, read_cines
from ksregnet_core.errors import InputError
from simulators.sources import PHANTOM

PAIRS, CINES, SHIFTS, UNLABELLED = "pairs", "cines", "shifts", "unlabelled"


class Labelled(NamedTuple):
    kind: str  # kinds are never pooled
    cine: SubjectCine
    truths: dict[int, Truth]  # by frame; frame 0 is the prior


@dataclass(frozen=True, eq=False)
class Case:
    """One stream of frames. Its subject is a number, since a name may be the patient's."""

    data: str  # its kind, and 2D or 3D
    subject: int
    cine: int  # among all that were read, from 1
    slice: int | None  # of that cine; None for all of it
    images: np.ndarray  # (frame, z, y, x), real or complex
    spacing_mm: tuple[float, ...]
    first: Truth  # of frame 0, the prior
    truths: dict[int, Truth]  # of the frames that are scored

    @property
    def key(self) -> tuple[str, str]:
        """Its cine and its slice, as the CSV has them."""
        return str(self.cine), "" if self.slice is None else str(self.slice)

    @property
    def frames(self) -> range:
        """Those that are tracked: all, up to the last that is scored."""
        return range(1, max(self.truths) + 1)


def read_labelled(data: Sequence[str], labels: Path | None, options: Options) -> list[Labelled]:
    """The cines of files, folders and the word `phantom`. `labels` mirrors the layout of the folders."""
    found: list[Labelled] = []
    for given in data:
        if given == PHANTOM:
            found += [_phantom(seed, options.form == "volumes") for seed in range(options.phantoms)]
        elif labels and labels.resolve().is_relative_to(Path(given).resolve()):
            raise InputError(f"the labels lie within {given}, and would be taken for cines: name the cines' own folder")
        else:
            found += [_labelled(cine, Path(given), labels, options.structure) for cine in read_cines([given])]
    if len({digest([each.cine.images]) for each in found}) < len(found):
        raise InputError("the data holds the same images twice, which would count as independent: give them once")
    return _told_apart(found)


def subject_numbers(labelled: Sequence[Labelled]) -> dict[str, int]:
    """From 1, in the order read."""
    return {name: number for number, name in enumerate(dict.fromkeys(each.cine.subject for each in labelled), 1)}


def cases_of(labelled: Sequence[Labelled], options: Options) -> list[Case]:
    """Every `options.every`th case of each kind of data."""
    numbers, by_data = subject_numbers(labelled), defaultdict(list)
    for index, each in enumerate(labelled, 1):
        cine = each.cine
        for z, images, truths in _parts(each, options):
            if scored := sorted(truths.keys() - {0})[: options.frames]:
                data = f"{each.kind} {'2D' if images.shape[1] == 1 else '3D'}"
                later = {frame: truths[frame] for frame in scored}
                case = Case(data, numbers[cine.subject], index, z, images, cine.spacing_mm, truths[0], later)
                by_data[data].append(case)
    if not by_data:
        raise InputError("there is nothing to score: a cine needs two frames or more")
    return [case for cases in by_data.values() for case in cases[:: options.every]]


def digest(arrays: Iterable[np.ndarray]) -> str:
    """Names data by its content."""
    sha = hashlib.sha256()
    for array in arrays:
        sha.update(np.ascontiguousarray(array).data)
    return sha.hexdigest()


def _phantom(seed: int, volume: bool) -> Labelled:
    scan, times_s = phantom_breath(seed, volume)
    cine, centres = phantom_cine(seed, scan, times_s), scan.geometry.from_lps(scan.truth(times_s))
    truths = {
        frame: Truth(cine.masks[frame], centres[frame], partial(scan.body.field_mm, time_s=time_s))
        for frame, time_s in enumerate(times_s)
    }
    return Labelled(PHANTOM, cine, truths)


def _labelled(cine: SubjectCine, given: Path, labels: Path | None, structure: str | None) -> Labelled:
    assert cine.source
    if cine.paired:
        return Labelled(PAIRS, cine, outlined(cine.masks, cine.spacing_mm))
    if cine.geometry is None:
        truths = stored_truths(cine, cine.source)
    elif labels:
        within = cine.source.parent.relative_to(given) if cine.source != given else Path()
        truths = filed_truths(cine, labels / within / cine.subject, structure)
    else:
        truths = {}
    if truths and 0 not in truths:
        raise InputError(f"{cine.source} has labels, but none on its first frame, which is the prior")
    if len(truths) < 2:
        return Labelled(UNLABELLED, cine, dict.fromkeys(range(len(cine.images)), Truth()))
    return Labelled(CINES if all(truth.mask is not None for truth in truths.values()) else SHIFTS, cine, truths)


def _told_apart(found: list[Labelled]) -> list[Labelled]:
    """Image files that are named alike, as in anna/cine.nii and ben/cine.nii, are of the subjects of their folders."""
    folders = {cine: cine.source.resolve().parent for _, cine, _ in found if cine.source and cine.geometry}
    alike = Counter(cine.subject for cine in folders)
    named = {folder for cine, folder in folders.items() if alike[cine.subject] > 1}
    renamed = {cine: replace(cine, subject=str(folder)) for cine, folder in folders.items() if folder in named}
    return [each._replace(cine=renamed.get(each.cine, each.cine)) for each in found]


def _parts(each: Labelled, options: Options) -> Iterator[tuple[int | None, np.ndarray, dict[int, Truth]]]:
    """The whole cine or, slice by slice, those slices that are labelled in the prior."""
    images = each.cine.images
    by_slice = options.form == "slices" or (options.form is None and each.kind == PAIRS)
    if not by_slice or images.shape[1] == 1 or each.kind == SHIFTS:
        if 0 in each.truths:
            yield None, images, each.truths
        return
    for z in np.flatnonzero(images[0].any((1, 2))).tolist():
        masks = {frame: truth.mask[z, None] for frame, truth in each.truths.items() if truth.mask is not None}
        truths = outlined(masks, each.cine.spacing_mm) if masks else each.truths
        if 0 in truths:
            yield z, images[:, z, None], truths
