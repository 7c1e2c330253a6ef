"""Endless pairs of slices from the cines: augmented, undersampled, and with the optical flow of their full images."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ksregnet.training.cines import SubjectCine, synthetic_phase
from ksregnet.training.course import Recipe, new_rng
from ksregnet_core.encoding.trajectories import golden_angle
from ksregnet_core.errors import InputError
from ksregnet_core.methods.gridding import Gridding
from ksregnet_core.methods.terpstra.canvas import SIDE, Canvas, white_level
from ksregnet_core.methods.terpstra.flow import optical_flow
from ksregnet_core.motion.fields import identity
from ksregnet_core.motion.warping import sample

SHAPE = (1, SIDE, SIDE)
SPOKES = (5, 9, 13, 35)  # the paper trains on the last alone: tenfold undersampling
REFERENCE_BETA = 0.25  # full images need less smoothing than streaky ones; at the paper's 0.6 a heart barely contracts
KEPT_FLOWS = 1024  # of 0.2 MB each
ZOOM, GAMMA, GAIN, SNR = (0.85, 1.2), (0.7, 1.3), (0.8, 1.2), (15.0, 100.0)
ADDED_SHIFT_PX, ADDED_BEND_PX = 7.0, 2.0  # standard deviations, at the most


class Example(NamedTuple):
    gridded: Tensor  # complex ([reference, frame], y, x), both from the same spokes
    full: Tensor  # their true magnitudes
    flow: Tensor  # ([y, x], y, x) pixels


class Examples:
    """Every cine is drawn as often as any other."""

    def __init__(self, recipe: Recipe, cines: Sequence[SubjectCine], device: torch.device) -> None:
        self._cines = [cine for cine in cines if len(cine.images) > 1]
        if not self._cines:
            raise InputError(f"{recipe.method} learns from cines of two or more images: name some, or `phantom`")
        self._canvases = [Canvas(cine.images.shape[1:], cine.spacing_mm) for cine in self._cines]
        self._whites = [white_level(torch.from_numpy(np.abs(cine.images))) for cine in self._cines]
        self._recipe, self._device, self._gridding = recipe, device, Gridding(SHAPE)
        self._flow = lru_cache(KEPT_FLOWS)(self._reference_flow)

    @torch.no_grad()
    def draw(self, flows: bool = True) -> Example:
        """Without `flows`, only the images mean anything."""
        rng = new_rng()
        which = int(rng.integers(len(self._cines)))
        phases, slices = self._cines[which].images.shape[:2]
        key = (which, int(rng.integers(slices)), *rng.choice(phases, 2, replace=False).tolist())
        images = self._images(*key)
        flow = self._flow(*key).float() if flows else torch.zeros_like(images.real)
        images, flow = _moved(images, flow, rng)

        full = images.abs() ** rng.uniform(*GAMMA) * rng.uniform(*GAIN)
        images = full * images.sgn()
        if not np.iscomplexobj(self._cines[which].images):
            images = images * self._phase(which, rng)
        return Example(self._undersampled(images, rng), full, flow)

    def _images(self, which: int, z: int, *phases: int) -> Tensor:
        """Complex (phase, y, x) on the canvas, clipped to 1."""
        images = torch.from_numpy(self._cines[which].images[list(phases), z]).to(self._device)
        images = self._canvases[which].place(images / self._whites[which])
        return (images / images.abs().clamp(min=1)).to(torch.complex64)

    def _reference_flow(self, *key: int) -> Tensor:
        reference, frame = self._images(*key).abs().split(1)
        return optical_flow(reference, frame, REFERENCE_BETA)[0].half()

    def _phase(self, which: int, rng: np.random.Generator) -> Tensor:
        if self._recipe.phase_maps:
            rng = np.random.default_rng([self._recipe.seed, which, int(rng.integers(self._recipe.phase_maps))])
        return torch.from_numpy(synthetic_phase(SHAPE, self._canvases[which].spacing_mm, rng)).to(self._device)

    def _undersampled(self, images: Tensor, rng: np.random.Generator) -> Tensor:
        """Readouts may be oversampled, or end early as those of a coarser scan do. Only the frame's have noise."""
        numbers = rng.integers(10_000) + np.arange(rng.choice(self._recipe.spokes or SPOKES))
        samples = SIDE * int(rng.integers(1, 3))
        cut = max(0, round(samples * rng.uniform(-0.25, 0.25)))
        trajectory = golden_angle(numbers, samples)[:, cut : samples - cut]
        gridding = self._gridding.aim(torch.from_numpy(trajectory.copy()).to(self._device))
        reference, frame = (gridding.sample(image[None]) for image in images)
        noise = torch.randn_like(frame) * (math.sqrt(SIDE * samples) * images.abs().mean() / rng.uniform(*SNR))
        return torch.cat([gridding.grid(reference), gridding.grid(frame + noise)])


def _moved(images: Tensor, flow: Tensor, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    """Both images flipped, turned and zoomed, and the frame moved further, as by a breath; and their flow then."""
    angle = rng.uniform(0, 2 * math.pi)
    turn = np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])
    matrix = flow.new_tensor(turn * [1, rng.choice([-1, 1])] * rng.uniform(*ZOOM))
    knots = rng.normal(size=(1, 2, 1, 1)) * ADDED_SHIFT_PX + rng.normal(size=(1, 2, 5, 5)) * ADDED_BEND_PX
    added = F.interpolate(flow.new_tensor(knots * rng.uniform() ** 2), SHAPE[1:], mode="bicubic")[0]

    still = torch.tensordot(matrix, identity(SHAPE, flow.device)[0], 1)
    moved = still + added[:, None] * (2 / SIDE)
    parts = torch.stack([images.real, images.imag], 1)[:, :, None]
    real, imaginary = sample(parts, torch.stack([still, moved]), "zeros")[:, :, 0].unbind(1)
    flow = added + sample(flow[None, :, None], moved[None])[0, :, 0]
    return torch.complex(real, imaginary), torch.tensordot(matrix.inverse(), flow, 1)
