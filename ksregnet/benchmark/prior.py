"""Where the prior shows the phantom's tumour, and how well contours reach the prior and come back from a file."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy import ndimage

from ksregnet.benchmark.tracking import tracking_settings
from ksregnet.report.run import Run
from ksregnet_core.formats.contours import place_contours, read_contours, write_contours
from ksregnet_core.formats.dicom_export import Series
from ksregnet_core.formats.mrd_writers import write_scan
from ksregnet_core.formats.nifti import write_nifti
from ksregnet_core.metrics import dice
from ksregnet_core.prior.model import Prior
from ksregnet_core.prior.reconstruction import reconstruct_prior
from pipelines.run import run_scan
from simulators.messages import scan_messages
from simulators.phantom import PhantomScan

COLUMNS = ("What", "Scan", "Figure")
OFFSETS_MM = np.arange(-2, 8, 0.05)
INHALE_MM = 15
STARS = {"acquisition": "stack-of-stars"}


def gated_and_ungated(scan: PhantomScan) -> list[Prior]:
    """The second is of the same spokes: a lead-in that took no time cannot be gated."""
    kspace, trajectory, times_s = scan.lead_in()
    return [
        reconstruct_prior(kspace, trajectory, at, scan.geometry, scan.geometry.shape) for at in (times_s, 0 * times_s)
    ]


def tumour_match(scan: PhantomScan, prior: Prior) -> tuple[float, float]:
    """How far the prior's tumour lies towards the feet, in mm, and its correlation with the end-exhale one."""
    near = ndimage.binary_dilation(scan.mask(), np.ones((1, 3, 3)), 3)
    slices, columns = near.any((1, 2)), near.any((0, 1))
    truth, near = abs(scan.image(0))[near], near[slices][..., columns]
    spectrum = np.fft.fft(abs(prior.image[prior.shown])[slices][..., columns], axis=1)
    k = np.fft.fftfreq(spectrum.shape[1], scan.geometry.spacing_mm[1])[:, None]

    def correlation(offset_mm: float) -> float:
        return np.corrcoef(np.fft.ifft(spectrum * np.exp(2j * np.pi * k * offset_mm), axis=1).real[near], truth)[0, 1]

    return max(OFFSETS_MM, key=correlation), correlation(0)


def self_gating(options: dict[str, Any], device: str) -> str:
    scan = PhantomScan(**options, lead_in="free")
    gated, ungated = (abs(tumour_match(scan, prior)[0]) for prior in gated_and_ungated(scan))
    return f"The tumour lies {gated:.2f} mm from end-exhale; ungated, {ungated:.1f} mm"


def planning_position(options: dict[str, Any], device: str) -> str:
    """Planned at exhale in another contrast. The lead-in is held at inhale, and then the phantom breathes out."""
    scan = PhantomScan(**options, lead_in="held")
    start_s, seconds = scan.sampler.lead_in_s, scan.sampler.settings.duration
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        settings = tracking_settings(scan, folder, device) | {"planning_image": folder / "planning.nii"}
        write_nifti(folder / "planning.nii", abs(scan.image()) ** 0.5, scan.geometry)
        voxels = np.argwhere(scan.mask())
        breath_mm = partial(np.interp, xp=[start_s, start_s + 0.8 * seconds], fp=[INHALE_MM, 0])
        scan.body.breath_mm = breath_mm  # type: ignore[method-assign, assignment]
        write_scan(folder / "scan.h5", (message for _, message in scan_messages(scan)))
        run_scan(folder / "scan.h5", folder / "run", settings)
        run = Run.read(folder / "run")
    truth, (trace,) = scan.body.centre(voxels, run.times_s), run.traces
    errors, still = (np.linalg.norm(at - truth, axis=1) for at in (trace.tracked, trace.tracked[0]))
    return f"Mean error {errors.mean():.2f} mm, worst {errors.max():.2f} mm; no tracking, {still.mean():.1f} mm"


def round_trip(options: dict[str, Any], device: str) -> str:
    """The tumour, and all that is brighter than the mean, which has holes and thin parts."""
    scan = PhantomScan(**options)
    image = abs(scan.image())
    masks = {"tumour": scan.mask(), "bright tissue": image > image.mean()}
    with tempfile.TemporaryDirectory() as folder:
        write_contours(Path(folder, "RS.dcm"), masks, Series.of(image, scan.geometry))
        back = place_contours(read_contours(Path(folder, "RS.dcm")), scan.geometry)
    return "Dice " + "; ".join(f"{dice(back[name], mask):.3f} for the {name}" for name, mask in masks.items())


ROWS: dict[str, tuple[str, str, Callable[[str], str]]] = {
    "gating-slices": ("Self-gating", "160² × 16 slices", partial(self_gating, {"slices": 16})),
    "gating-stack-of-stars": ("Self-gating", "Stack-of-stars", partial(self_gating, STARS)),
    "gating-koosh-ball": ("Self-gating", "Koosh ball", partial(self_gating, {"acquisition": "koosh-ball"})),
    "planning-2d": ("Planning position", "192²", partial(planning_position, {"duration": 1.2})),
    "planning-3d": ("Planning position", "Stack-of-stars", partial(planning_position, STARS | {"duration": 6})),
    "rtstruct": ("RTSTRUCT, written and read", "160² × 16 slices", partial(round_trip, {"slices": 16})),
}
