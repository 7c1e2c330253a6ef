"""OCMR's file names, and fetching a file by its name."""

import re
from pathlib import Path

from ksregnet_core.errors import InputError

BASE_URL = "https://ocmr.s3.us-east-2.amazonaws.com/data/"
NAME = re.compile(r"(fs|us)_\d{4}_(pt_)?(0_55T|1_5T|3T)(\.h5)?")
TERMS = "OCMR is for research and education, under CC BY-NC 4.0 and the terms at ocmr.info/download"


def refuse_undersampled(name: str) -> None:
    if name.startswith("us_"):
        raise InputError(f"{name} is one of OCMR's undersampled files, and would replay aliased: choose an fs_ file")


def fetch(name: str, base_url: str = BASE_URL, cache: Path | None = None) -> Path:
    """The file in `cache` (default: the user's), downloaded if need be. Only a whole HDF5 file ever gets there."""
    import h5py
    import pooch

    def download(url: str, partial: str, _: object) -> None:
        pooch.HTTPDownloader(chunk_size=2**20)(url, partial, None)
        if not h5py.is_hdf5(partial):
            raise InputError(f"what the server sent for {name} is not an HDF5 file")

    if not NAME.fullmatch(name):
        raise InputError(f"{name} is not the name of an OCMR file, such as fs_0005_1_5T.h5")
    refuse_undersampled(name)
    name = name.removesuffix(".h5") + ".h5"
    url, folder = f"{base_url.rstrip('/')}/{name}", cache or pooch.os_cache("ksregnet") / "ocmr"
    try:
        return Path(pooch.retrieve(url, None, name, folder, downloader=download))
    except OSError as error:
        raise InputError(f"{name} could not be fetched: {error}") from None
