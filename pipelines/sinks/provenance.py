"""What made a run, with no path: folders and files are often named after the patient, so contents name them."""

from importlib.metadata import version
from pathlib import Path
from typing import Any

from ksregnet_core.files import sha256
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
