"""The registration stage: from each frame's spokes to a deformation and a verdict. It owns the warm start."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ksregnet_core.checks import check_frame, checked_image, checked_maps, checked_spacing
from ksregnet_core.devices import choose_device, to_tensor
from ksregnet_core.errors import InputError
from ksregnet_core.methods import LEARNED, maker
from ksregnet_core.methods.trial import finds_a_known_shift
from ksregnet_core.motion.deformation import Deformation
from ksregnet_core.motion.warping import Grid
from ksregnet_core.trust import BLIND, INCAPABLE, Trust, sees_every_direction

COLD_AFTER = 3  # untrusted frames in a row
HOPELESS_MISFIT = 2.0  # the deformation that comes with it means nothing


@dataclass(frozen=True)
class Motion:
    deformation: Deformation
    confidence: float  # 0 to 1
    trusted: bool
    reason: str  # why it is not trusted
    evidence: torch.Tensor | None = None  # (channel, *the field's grid): see `trust.Surroundings`


class Registration:
    """The arguments are those of `Tracker`."""

    @torch.inference_mode()
    def __init__(
        self,
        prior: np.ndarray,
        spacing_mm: Sequence[float],
        coil_maps: np.ndarray | None = None,
        method: str = "iterated",
        device: str = "auto",
        weights: Path | str | None = None,
    ) -> None:
        make = maker(method)
        if weights is not None and method not in LEARNED:
            raise InputError(f"the {method} method is not learned, and takes no weights")
        prior, spacing, on = checked_image(prior), checked_spacing(spacing_mm), choose_device(device)
        maps = None if coil_maps is None else to_tensor(checked_maps(coil_maps, prior.shape), np.complex64, on)
        self._slices, self._coils = len(prior), 1 if maps is None else maps.shape[1]
        self._method = make(to_tensor(prior, np.complex64, on), spacing, maps, weights)
        proven = method == "iterated" and weights is None
        self._capable = proven or finds_a_known_shift(self._method, prior, spacing, coil_maps)
        self._trust = Trust()
        self._last_trusted = Deformation.none(Grid.of(prior.shape, spacing), on)
        self._start: Any | None = None
        self._untrusted = 0

    @torch.inference_mode()
    def step(self, kspace: np.ndarray, trajectory: np.ndarray, due_s: float = np.inf) -> Motion:
        """Arrays of the wrong shape raise `InputError`; unusable samples only give an untrusted frame.

        `due_s` is as for `Method.fit`.
        """
        kspace, trajectory = (
            np.require(x, kind, ["C", "W"]) for x, kind in ((kspace, np.complex64), (trajectory, np.float32))
        )
        check_frame(kspace, trajectory, self._slices, self._coils)
        if not (np.isfinite(kspace.view(np.float32)).all() and np.isfinite(trajectory).all()):
            return self._doubt(self._last_trusted, 0.0, "the samples are not finite")
        if not sees_every_direction(trajectory, self._slices):
            return self._doubt(self._last_trusted, 0.0, BLIND)
        fit = self._method.fit(kspace, trajectory, self._start, due_s)
        if not (fit.misfit < HOPELESS_MISFIT and np.isfinite(fit.deformation.range_mm).all()):
            return self._doubt(self._last_trusted, 0.0, "the spokes hold no signal of the patient")
        confidence, reason = self._trust.judge(fit) if self._capable else (0.0, INCAPABLE)
        if reason:
            return self._doubt(fit.deformation, confidence, reason)
        self._last_trusted, self._start, self._untrusted = fit.deformation, fit.state, 0
        return Motion(fit.deformation, confidence, True, "", fit.evidence)

    def _doubt(self, deformation: Deformation, confidence: float, reason: str) -> Motion:
        self._untrusted += 1
        if self._untrusted >= COLD_AFTER:
            self._start = None
        return Motion(deformation, confidence, False, reason)
