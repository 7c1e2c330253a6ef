"""Files of any format: output that is whole or absent and replaces nothing unasked, and names by content."""

import hashlib
import os
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from ksregnet_core.errors import InputError


def check_free(path: Path | str, overwrite: bool) -> None:
    if Path(path).exists() and not overwrite:
        raise InputError(f"{path} already exists, and is left as it is")


def check_empty(folder: Path, but: Collection[str] = ()) -> None:
    """`but` has patterns of the names that it may hold all the same."""
    if folder.exists() and not (folder.is_dir() and all(any(map(path.match, but)) for path in folder.iterdir())):
        raise InputError(f"{folder} already exists, and is left as it is")


def nearest_existing(folder: Path) -> Path:
    """The folder itself, or what it would be made in."""
    return next(path for path in (folder, *folder.absolute().parents) if path.exists())


@contextmanager
def filling(folder: Path) -> Iterator[Path]:
    """A place for the files of a new or empty `folder`, which gets them only if all are written."""
    check_empty(folder)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=nearest_existing(folder)) as partial:
        yield Path(partial)
        folder.mkdir(parents=True, exist_ok=True)
        for path in Path(partial).iterdir():
            check_free(folder / path.name, overwrite=False)
            path.rename(folder / path.name)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A place to write a file, which takes the place of `path` in one step: an interruption leaves the old whole."""
    (partial := path.with_name(f".{path.name}.partial")).unlink(missing_ok=True)
    yield partial
    partial.replace(path)


def sha256(path: Path) -> str:
    """Of a file; of a folder, that of the sorted hashes of its files, at any depth."""
    if path.is_dir():
        hashes = sorted(sha256(file) for file in path.rglob("*") if file.is_file() and os.access(file, os.R_OK))
        return hashlib.sha256("".join(hashes).encode()).hexdigest()
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
