"""What is measured of a tracked frame. docs/evaluation.md defines each measure."""

from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage
from skimage.metrics import structural_similarity

from ksregnet.evaluation.cases import Case
from ksregnet_core.methods.terpstra.canvas import white_level
from ksregnet_core.methods.terpstra.flow import optical_flow
from ksregnet_core.metrics import centre_mm, dice, hd95_mm
from ksregnet_core.motion.fields import components, jacobian, voxel_size
from simulators.scan import TISSUE_FLOOR

REGION_MARGIN_MM = 10.0


class Measure(NamedTuple):
    title: str
    digits: int
    better: int = 0  # 1 if higher is, -1 if lower is; 0 for one that is not tested


MEASURES = {  # by their columns in the CSV
    "dice": Measure("Dice", 3, 1),
    "hd95_mm": Measure("HD95 (mm)", 2, -1),
    "centre_error_mm": Measure("Centre error (mm)", 2, -1),
    "ssim": Measure("SSIM", 3, 1),
    "field_rmse_mm": Measure("Field RMSE (mm)", 2, -1),
    "field_mean_mm": Measure("Mean field error (mm)", 2),
    "field_within_1mm_percent": Measure("Within 1 mm (%)", 1),
    "field_within_2mm_percent": Measure("Within 2 mm (%)", 1),
    "reference_motion_mm": Measure("Reference motion (mm)", 2),
    "motion_bias_mm": Measure("Motion bias (mm)", 2),
    "folding_percent": Measure("Folding (%)", 3),
    "untrusted_percent": Measure("Untrusted (%)", 1),
    "time_ms": Measure("Time (ms)", 1),
    "cpu_ms": Measure("CPU time (ms)", 1),
}


class Found(NamedTuple):
    """A method's answer for a frame. With no structure to follow, there is only the field."""

    field_mm: np.ndarray  # (3, z, y, x): frame(r) = prior(r + field(r))
    mask: np.ndarray | None
    centre_mm: np.ndarray | None


class Judge:
    """Sets answers against one case's truth. It keeps each frame's reference field for the next method."""

    def __init__(self, case: Case) -> None:
        self._case, self._spacing = case, np.array(case.spacing_mm)
        self._white = white_level(torch.from_numpy(np.abs(case.images[0])))
        self._prior = self._scaled(0)
        self._references: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        self._flowed = 0, np.zeros((3, *self._prior.shape), np.float32)  # the last frame asked for, and its flow

    def still(self) -> Found:
        """The answer of no tracking."""
        return Found(np.zeros((3, *self._prior.shape), np.float32), self._case.first.mask, self._case.first.centre_mm)

    def full_flow(self, frame: int) -> Found:
        """The answer of optical flow on the fully sampled images, slice by slice."""
        if frame != self._flowed[0]:
            flow = optical_flow(torch.from_numpy(self._prior), torch.from_numpy(self._scaled(frame))).numpy()
            self._flowed = frame, np.pad(flow.swapaxes(0, 1), [(1, 0)] + [(0, 0)] * 3)
        voxels, (_, mask, still_mm) = self._flowed[1], self.still()
        field_mm = voxels * self._spacing.astype(np.float32)[:, None, None, None]
        if mask is None:
            return Found(field_mm, None, None)
        share = pulled(mask.astype(np.float32), field_mm, self._spacing)
        return Found(field_mm, share >= 0.5, centre_mm(share, self._spacing) if share.any() else still_mm)

    def measure(self, frame: int, found: Found) -> dict[str, float]:
        """Those of `MEASURES` that the frame's truth allows, but for trust and time."""
        values = {"folding_percent": 100 * folded_share(found.field_mm, self._spacing)}
        if frame not in self._case.truths:
            return values
        truth = self._case.truths[frame]
        if truth.mask is not None and found.mask is not None:
            diagonal_mm = float(np.linalg.norm(self._spacing * truth.mask.shape))  # for a structure that is lost
            values["dice"] = dice(found.mask, truth.mask)
            values["hd95_mm"] = min(hd95_mm(found.mask, truth.mask, self._spacing), diagonal_mm)
        if truth.centre_mm is not None:
            values["centre_error_mm"] = float(np.linalg.norm(found.centre_mm - truth.centre_mm))
        values["ssim"] = ssim_after(self._prior, self._scaled(frame), found.field_mm, self._spacing)
        if frame not in self._references:
            self._references[frame] = self._reference(frame)
        voxels, reference = self._references[frame]
        return values | field_errors(found.field_mm[(slice(-reference.shape[1], None), *voxels.T)].T, reference)

    def _scaled(self, frame: int) -> np.ndarray:
        """The fully sampled magnitude, from 0 to 1."""
        return np.minimum(np.abs(self._case.images[frame]) / self._white, 1)

    def _reference(self, frame: int) -> tuple[np.ndarray, np.ndarray]:
        """The region's voxels and their vectors: known, (n, [z, y, x]), or else by optical flow, (n, [y, x])."""
        voxels, known = np.argwhere(self._region(frame)).astype(np.int16), self._case.truths[frame].field_mm
        if known:
            return voxels, known(voxels)
        return voxels, self.full_flow(frame).field_mm[(slice(1, None), *voxels.T)].T

    def _region(self, frame: int) -> np.ndarray:
        """A box around where the structure truly is; with no structure, all tissue."""
        first, truth = self._case.first, self._case.truths[frame]
        if first.mask is None or first.centre_mm is None:
            return self._prior >= TISSUE_FLOOR
        if truth.mask is None:
            inside = np.argwhere(first.mask) + (truth.centre_mm - first.centre_mm) / self._spacing
        else:
            inside = np.argwhere(truth.mask)
        margin, last = REGION_MARGIN_MM / self._spacing, np.array(first.mask.shape) - 1
        low, high = np.round([inside.min(0) - margin, inside.max(0) + margin]).clip(0, last).astype(int)
        region = np.zeros_like(first.mask)
        region[tuple(map(slice, low, high + 1))] = True
        return region


def field_errors(found: np.ndarray, reference: np.ndarray) -> dict[str, float]:
    """Between two sets of vectors, (n, component) in millimetres."""
    errors, found_mm, reference_mm = (np.linalg.norm(each, axis=1) for each in (found - reference, found, reference))
    return {
        "field_rmse_mm": float(np.sqrt(np.mean(errors**2))),
        "field_mean_mm": float(errors.mean()),
        "field_within_1mm_percent": 100 * float(np.mean(errors <= 1)),
        "field_within_2mm_percent": 100 * float(np.mean(errors <= 2)),
        "reference_motion_mm": float(reference_mm.mean()),
        "motion_bias_mm": float(found_mm.mean() - reference_mm.mean()),
    }


def pulled(volume: np.ndarray, field_mm: np.ndarray, spacing_mm: np.ndarray) -> np.ndarray:
    """volume(r + field(r)), by SciPy: a judge that shared the methods' warp would share its faults."""
    at = np.indices(volume.shape, np.float32) + field_mm / spacing_mm.astype(np.float32)[:, None, None, None]
    return ndimage.map_coordinates(volume, at, order=1, mode="nearest")


def ssim_after(prior: np.ndarray, frame: np.ndarray, field_mm: np.ndarray, spacing_mm: np.ndarray) -> float:
    """Wang et al.'s SSIM of the deformed prior and the frame, both (z, y, x) from 0 to 1: the mean over slices."""
    moved = pulled(prior, field_mm, spacing_mm)
    wang = {"gaussian_weights": True, "sigma": 1.5, "use_sample_covariance": False}
    return float(structural_similarity(moved, frame, data_range=1, channel_axis=0, **wang))


def folded_share(field_mm: np.ndarray, spacing_mm: np.ndarray) -> float:
    """The share of voxels at which a (3, z, y, x) field's Jacobian is not positive."""
    shape = field_mm.shape[1:]
    voxels = torch.from_numpy(field_mm / spacing_mm.astype(np.float32)[:, None, None, None])[-components(shape) :]
    return float((jacobian((voxels * voxel_size(shape, voxels.device))[None]) <= 0).float().mean())
