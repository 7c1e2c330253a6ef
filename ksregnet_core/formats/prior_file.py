"""A prior saved as HDF5, for later scans of the same patient on the same table."""

import hashlib
import json
from dataclasses import asdict, astuple, dataclass, replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ksregnet_core.errors import InputError
from ksregnet_core.files import check_free
from ksregnet_core.formats.dicom_export import Series
from ksregnet_core.formats.grids import FURTHEST_MM
from ksregnet_core.geometry import Geometry, central
from ksregnet_core.prior.model import Prior

FORMAT, VERSION = "ksregnet prior", 1
ARRAYS = ("image", "coil_maps", "compression", "delays", "whitening")
SAME_PLACE_MM = 0.2
LARGEST_GAIN = 1e18  # whose square single precision still holds
SAME_NOISE = 2.0  # the most by which one mix of the coils can have grown noisier than another


@dataclass(frozen=True, eq=False)
class Setup:
    """What must hold from one scan to the next for a prior to serve both."""

    geometry: Geometry  # of the image that the header asks for
    coils: int
    whitening: np.ndarray | None = None  # (coil, coil), applied to each readout; None with no noise scan
    conjugate: bool = False  # whether the samples were conjugated after that
    frame_of_reference: str | None = None

    def mixing(self) -> np.ndarray:
        """(coil, coil): what was done to the samples, as it acts on them once any conjugation is done."""
        matrix = np.eye(self.coils) if self.whitening is None else self.whitening
        return matrix.conj() if self.conjugate else matrix


def prior_series(prior: Prior, frame_of_reference: str | None = None) -> Series:
    """The identity of the prior as it is exported: `prior.image[prior.shown]`. Saving and loading keep it."""
    image = prior.image[prior.shown]
    return Series.of(image, prior.geometry.resized(image.shape), frame_of_reference)


@dataclass(frozen=True, eq=False)
class SavedPrior:
    prior: Prior
    setup: Setup  # of the scan that it came from

    @property
    def id(self) -> str:
        return prior_series(self.prior).id

    def for_scan(self, scan: Setup) -> Prior:
        """The prior for a scan whose samples were whitened in their own way. One that does not fit is refused."""
        misfit = _other_place(self.setup, scan) or _other_coils(self.setup, scan)
        if misfit:
            raise InputError(f"the saved prior does not fit this scan: {misfit}. Make a new prior")
        compression = self.prior.compression @ self.setup.mixing() @ np.linalg.inv(scan.mixing())
        noise = self.prior.noise_level
        if self.setup.whitening is not None and scan.whitening is not None:  # the bandwidth may differ
            noise *= float(np.linalg.norm(compression) / np.linalg.norm(self.prior.compression))
        return replace(self.prior, compression=compression.astype(np.complex64), noise_level=noise)


def save_prior(path: Path | str, prior: Prior, setup: Setup, overwrite: bool = False) -> None:
    check_free(path, overwrite)
    facts, arrays = to_parts(SavedPrior(prior, setup))
    text = json.dumps(facts)
    with h5py.File(path, "w" if overwrite else "x") as file:
        file.update(arrays)
        file.attrs.update(format=FORMAT, version=VERSION, id=prior_series(prior).id, facts=text)
        file.attrs["sha256"] = _checksum(text, arrays)


def load_prior(path: Path | str) -> SavedPrior:
    if not Path(path).is_file():
        raise InputError(f"{path}: no such file")
    try:
        with h5py.File(path, "r") as file:
            if file.attrs.get("format") != FORMAT:
                raise InputError(f"{path} is not a saved prior")
            if file.attrs["version"] > VERSION:
                raise InputError(f"{path} was saved by a later release, in format {file.attrs['version']}: upgrade")
            arrays, text = {name: file[name][()] for name in ARRAYS if name in file}, file.attrs["facts"]
            if file.attrs["sha256"] != _checksum(text, arrays):
                raise InputError(f"{path} is damaged: it has changed since it was saved")
        return from_parts(json.loads(text), arrays)
    except (InputError, PermissionError):
        raise
    except (OSError, KeyError, ValueError, TypeError, RuntimeError):
        raise InputError(f"{path} is cut off, damaged or not a saved prior") from None


def to_parts(saved: SavedPrior) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """JSON values and arrays."""
    prior, setup = saved.prior, saved.setup
    found = {name: getattr(setup if name == "whitening" else prior, name) for name in ARRAYS}
    arrays = {name: np.asarray(array) for name, array in found.items() if array is not None}
    facts = {
        "geometry": {name: np.asarray(vector).tolist() for name, vector in asdict(prior.geometry).items()},
        "shown_shape": prior.image[prior.shown].shape,
        "noise_level": float(prior.noise_level),
        "gated": bool(prior.gated),
        "conjugate": bool(setup.conjugate),
        "frame_of_reference": setup.frame_of_reference,
    }
    return facts, arrays


def from_parts(facts: dict[str, Any], arrays: dict[str, np.ndarray]) -> SavedPrior:
    """Parts that do not belong together raise `ValueError`, `TypeError` or `LookupError`."""
    geometry = Geometry(**{name: tuple(vector) for name, vector in facts["geometry"].items()})
    if not (np.abs(np.array(astuple(geometry), float).reshape(6, 3)) < FURTHEST_MM).all():
        raise ValueError("the prior lies nowhere")
    kinds: dict[str, Any] = {"gated": bool, "conjugate": bool, "frame_of_reference": str | None}
    if not all(isinstance(facts[name], kind) for name, kind in kinds.items()):
        raise TypeError("a fact is of the wrong kind")
    asked = geometry.resized(tuple(facts["shown_shape"]))
    prior = Prior(
        image=arrays["image"],
        coil_maps=arrays.get("coil_maps"),
        compression=arrays["compression"],
        noise_level=float(facts["noise_level"]),
        geometry=geometry,
        shown=central(asked.shape, geometry.shape),
        gated=facts["gated"],
        delays=arrays.get("delays"),
    )
    coils = prior.compression.shape[1]
    _check_parts(prior, asked, arrays)
    return SavedPrior(
        prior, Setup(asked, coils, arrays.get("whitening"), facts["conjugate"], facts["frame_of_reference"])
    )


def _check_parts(prior: Prior, asked: Geometry, arrays: dict[str, np.ndarray]) -> None:
    (virtual, coils), (nz, ny, nx) = prior.compression.shape, prior.geometry.shape
    shapes: dict[str, list[tuple[int, ...]]] = {
        "image": [(nz, ny, nx)],
        "coil_maps": [(nz, virtual, ny, nx)],
        "compression": [(virtual, coils)],
        "delays": [(2, 2), (3, 3)],
        "whitening": [(coils, coils)],
    }
    sound = all(array.shape in shapes[name] and np.isfinite(array).all() for name, array in arrays.items())
    mixings = [arrays[name] for name in ("compression", "whitening") if name in arrays]
    sound = sound and all(1 / LARGEST_GAIN < np.abs(mixing).max() < LARGEST_GAIN for mixing in mixings)
    placed = np.isfinite(prior.geometry.affine).all() and prior.image[prior.shown].shape == asked.shape
    if not (sound and placed and 0 <= prior.noise_level < np.inf):
        raise ValueError("the parts of the prior do not belong together")


def _checksum(text: str, arrays: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256(text.encode())
    for name, array in arrays.items():
        digest.update(f"{name} {array.dtype.str} {array.shape}".encode())
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


def _other_place(saved: Setup, scan: Setup) -> str:
    old, new = saved.geometry, scan.geometry
    if saved.frame_of_reference and scan.frame_of_reference not in (None, saved.frame_of_reference):
        return "its frame of reference is another, so the patient has been set up again"
    if tuple(old.shape) != tuple(new.shape):
        return f"its matrix is {tuple(old.shape)}, and the scan's {tuple(new.shape)}"
    if np.abs(np.subtract(old.spacing_mm, new.spacing_mm) * old.shape).max() / 2 > SAME_PLACE_MM:
        sizes = [" × ".join(f"{mm:.4g}" for mm in grid.spacing_mm) for grid in (old, new)]
        return f"its voxels are {sizes[0]} mm, and the scan's {sizes[1]} mm"
    if (moved := np.linalg.norm(np.subtract(old.position, new.position))) > SAME_PLACE_MM:
        return f"the field of view has moved by {moved:.1f} mm"
    if np.linalg.norm(old.axes - new.axes, 2) * np.multiply(old.shape, old.spacing_mm).max() / 2 > SAME_PLACE_MM:
        return "the field of view has been turned"
    return ""


def _other_coils(saved: Setup, scan: Setup) -> str:
    if saved.coils != scan.coils:
        return f"it has {saved.coils} coils, and the scan {scan.coils}"
    if saved.conjugate != scan.conjugate:
        return f"it was made with conjugate={saved.conjugate}"
    known = saved.whitening is not None and scan.whitening is not None
    if known and np.linalg.cond(saved.mixing() @ np.linalg.inv(scan.mixing())) > SAME_NOISE:
        return "the noise scans differ, so the coils are others, in another order, or one has failed"
    return ""
