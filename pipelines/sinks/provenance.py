"""What made a run, with no path: folders and files are often named after the patient, so contents name them."""

import hashlib
import os
from importlib.metadata import version
from pathlib import Path
from typing import Any

from ksregnet_core.methods import LEARNED
from pipelines.chain import Chain


def provenance(chain: Chain) -> dict[str, Any]:
    """JSON values for the run's record."""
    paths = paths_of(chain)
    hashes = {name: f"sha256:{sha256(path)}" for name, path in paths.items()}
    settings = chain.pipeline.values()
    weights = (
        sha256(paths.get("weights") or _shipped(settings["method"])) if settings.get("method") in LEARNED else None
    )
    return {
        "version": version("ksregnet"),
        "weights_sha256": weights,
        "pipeline": chain.pipeline.name,
        "gadgets": [gadget.name for gadget in chain.gadgets],
        "settings": settings | hashes,
    }


def paths_of(chain: Chain) -> dict[str, Path]:
    """The settings that name a file or a folder."""
    return {name: value for _, group in chain.pipeline.stages for name, value in group if isinstance(value, Path)}


def _shipped(method: str) -> Path:
    from ksregnet_core.weights import shipped  # imports torch

    return shipped(method)


def sha256(path: Path) -> str:
    """Of a file; of a folder, that of the sorted hashes of its files, at any depth."""
    if path.is_dir():
        hashes = sorted(sha256(file) for file in path.rglob("*") if file.is_file() and os.access(file, os.R_OK))
        return hashlib.sha256("".join(hashes).encode()).hexdigest()
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
