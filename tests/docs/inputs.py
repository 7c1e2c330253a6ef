"""Small files under the names that the manual uses for the reader's own."""

from functools import cache
from pathlib import Path

from ksregnet_core.formats.contours import write_contours
from ksregnet_core.formats.dicom_export import Series, write_dicom_series
from ksregnet_core.formats.mrd_writers import write_scan
from ksregnet_core.formats.nifti import write_nifti
from ksregnet_core.formats.prior_file import load_prior, prior_series
from ksregnet_core.geometry import Geometry
from simulators.messages import scan_messages
from simulators.phantom import PhantomScan
from tests.simulators.ocmr_like import beating, write_ocmr
from tests.support.sliding_cines import SPACING, sliding, write_pairs

PHANTOM = {"matrix": 96, "coils": 2, "duration": 0.6}  # fine enough to match a plan, and long enough to adapt


@cache
def phantom():
    return PhantomScan(**PHANTOM)


@cache
def messages():
    return [message for _, message in scan_messages(phantom())]


def scan(path):
    write_scan(path, messages())


def mask(path):
    write_nifti(path, phantom().mask(), phantom().geometry)


def planned():
    return Series.of(abs(phantom().image()), phantom().geometry)


def planning_series(path):
    write_dicom_series(path, abs(phantom().image()), planned())


def structure_set(path):
    """Drawn on the exported prior if there is one, and otherwise on the planning series."""
    saved = Path("prior/prior.h5")
    series = prior_series(load_prior(saved).prior) if saved.exists() else planned()
    write_contours(path, {"GTV": phantom().mask()}, series)


def plans(path):
    path.mkdir()
    structure_set(path / "liver.dcm")


def cines(path, seeds=(0, 1)):
    path.mkdir()
    for seed in seeds:
        images = sliding(seed)[0]
        write_nifti(path / f"{seed}.nii", images, Geometry(images.shape[1:], SPACING), frame_s=0.04)


def labels(path):
    """Of `cines`: a folder for each, with an RTSTRUCT for its first phase and its last."""
    for seed in (0, 1):
        (path / str(seed)).mkdir(parents=True)
        images, masks = sliding(seed)
        series = Series.of(images[0], Geometry(images.shape[1:], SPACING))
        for phase in (0, 2):
            write_contours(path / str(seed) / f"RS0{phase}.dcm", {"LV": masks[phase], "rest": ~masks[phase]}, series)


def pairs(path):
    path.mkdir()
    write_pairs(path / "pairs.npz", subjects=2, slices=1)


# A function that writes it, or the command that the manual has given for it earlier
INPUTS = {
    **dict.fromkeys(("scan.h5", "setup-scan.h5", "later.h5", "one.h5", "two.h5"), scan),
    **dict.fromkeys(("target.nii.gz", "tumour.nii.gz", "gtv.nii.gz"), mask),
    **dict.fromkeys(("plan", "planning-mr"), planning_series),
    **dict.fromkeys(("DATA", "test"), pairs),
    "RS.dcm": structure_set,
    "plans": plans,
    "cines": cines,
    "labels": labels,
    "train": lambda path: cines(path, (7, 8)),
    "hearts.npz": lambda path: write_pairs(path, subjects=4, slices=1),
    "fs_0005_1_5T.h5": lambda path: write_ocmr(path, beating(), coils=2),
    "prior": "ksregnet prior scan.h5 --out prior",
    "run": "ksregnet track scan.h5 --contours tumour.nii.gz --contours-fit --out run",
}
