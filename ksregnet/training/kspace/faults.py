"""Faults by which to check that adapted weights raise as much alarm as the shipped ones.

Trust takes two measures from the network: the error that it expects, and the detail that it puts down to no motion.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from ksregnet.training.kspace.mishaps import noisier
from ksregnet.training.kspace.scans import Frame
from ksregnet_core.encoding.finufft_backend import Finufft
from ksregnet_core.metrics import centre_mm
from ksregnet_core.motion.contours import Structure
from ksregnet_core.prior.model import Prior
from ksregnet_core.registration import Motion

NOISE_GAIN = 0.5  # times the median sample: a frame stays trusted as a whole, so that the network has the last word
PATCH_MM = 7.0  # the radius of the tissue that vanishes
TISSUE = 0.2  # of the brightest patch


class Fault(NamedTuple):
    name: str
    spoil: Callable[[Frame], Frame]
    alarm: Callable[[Motion], np.ndarray]  # of a trusted frame: numbers that rise with the cause for doubt


def faults_of(prior: Prior) -> list[Fault]:
    spacing_mm = prior.geometry.spacing_mm
    smooth = ndimage.uniform_filter(abs(prior.image), [1, *(math.ceil(4 * PATCH_MM / mm) for mm in spacing_mm[1:])])
    brightest = np.unravel_index(smooth.argmax(), smooth.shape)
    y, x = ((np.arange(smooth.shape[axis]) - brightest[axis]) * spacing_mm[axis] for axis in (1, 2))
    patch = np.broadcast_to(np.hypot(y[:, None], x) <= PATCH_MM, smooth.shape)  # in every slice
    in_body, in_patch = (_evidence_in(mask, prior) for mask in (smooth > TISSUE * smooth.max(), patch))
    return [
        Fault("no fault", lambda frame: frame, lambda motion: in_body(motion)[1:]),
        Fault(
            "added noise", partial(noisier, NOISE_GAIN, np.random.default_rng(0)), lambda motion: in_body(motion)[1:]
        ),
        Fault("a patch of tissue gone", partial(_without, prior, patch), in_patch),
    ]


def _evidence_in(mask: np.ndarray, prior: Prior) -> Callable[[Motion], np.ndarray]:
    """As trust would read it for a structure there: the size of the unexplained detail, and the expected error."""
    structure, centre = Structure(mask, prior.geometry.spacing_mm), centre_mm(mask, prior.geometry.spacing_mm)

    def read(motion: Motion) -> np.ndarray:
        assert motion.evidence is not None, "a trusted frame has it"
        unexplained, _, doubt_mm = structure.mean_around(centre, motion.evidence.cpu().numpy(), motion.deformation.box)
        return np.array([math.sqrt(unexplained), doubt_mm])

    return read


def _without(prior: Prior, patch: np.ndarray, frame: Frame) -> Frame:
    gone = (prior.image * patch)[:, None] * (1 if prior.coil_maps is None else prior.coil_maps)
    return frame._replace(kspace=frame.kspace - Finufft(prior.geometry.shape).aim(frame.trajectory).forward(gone))
