"""From what a person names as a source to something that can be played."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import h5py

from ksregnet_core.errors import InputError
from ksregnet_core.formats.cine import read_cine
from ksregnet_core.formats.mrd_file import parsed_header
from ksregnet_core.stream import shapes
from ksregnet_core.stream.layout import kind_of
from simulators.cine import cine_scan, coil_cine_scan
from simulators.messages import first_spokes
from simulators.ocmr.download import NAME
from simulators.ocmr.reader import read_ocmr
from simulators.phantom import PhantomScan
from simulators.scan import Scan
from simulators.settings import CineSettings, PhantomSettings

PHANTOM = "phantom"
MRD_SUFFIXES = (".h5", ".hdf5", ".mrd")


def names_a_download(source: str) -> bool:
    """Whether `source` is the bare name of an OCMR file that is not in the current folder."""
    return bool(NAME.fullmatch(source)) and not Path(source).exists()


def open_source(source: str, options: Mapping[str, Any], group: str | None = None) -> Scan | Path:
    """A scan to simulate, or the path of a radial MRD file to replay. An option that does not apply is refused."""
    if source == PHANTOM:
        _refuse_others(options, set(PhantomSettings.model_fields), "the phantom")
        return PhantomScan(**options)
    path = Path(source)
    if not path.exists():
        raise InputError(
            f"{path}: no such file. A source is `{PHANTOM}`, a file, a DICOM folder or an OCMR file's name"
        )
    if not is_mrd(path):
        _refuse_others(options, set(CineSettings.model_fields), "an image cine")
        return cine_scan(read_cine(path), CineSettings.parse(options))
    if not is_radial(path, group):
        _refuse_others(options, set(CineSettings.model_fields) - {"coils"}, "an OCMR file")
        settings = CineSettings.parse(options)
        return coil_cine_scan(read_ocmr(path, settings.slice, group), settings)
    _refuse_others(options, set(), "a radial MRD file, which is replayed as it is")
    return path


def is_mrd(path: Path) -> bool:
    return path.is_file() and (path.suffix.lower() in MRD_SUFFIXES or h5py.is_hdf5(path))


def is_radial(path: Path, group: str | None) -> bool:
    """Or else Cartesian; any other scan is refused. A stored trajectory outweighs the header's word."""
    header = parsed_header(path, group)
    kind_of(header)
    spokes = first_spokes(path, group, header)
    stored = shapes.stored_trajectories(spokes) if spokes else None
    if stored is None:
        return header.trajectory != "cartesian"
    try:
        shapes.check_radial(stored[..., : 3 if shapes.is_ball(stored) else 2])
    except shapes.NotRadial:
        if header.trajectory == "cartesian":
            return False
        raise
    return True


def _refuse_others(options: Mapping[str, Any], known: set[str], source: str) -> None:
    for name in options:
        if name not in known:
            raise InputError(f"--{name.replace('_', '-')} does not apply to {source}")
