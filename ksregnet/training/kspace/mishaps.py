"""What one minute of a scan seldom shows, but a network must go on coping with: a shift, changed tissue, noise.

The spokes that judge the network stay as they were measured.
"""

import random
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ksregnet.training.kspace.patient import Patient
from ksregnet.training.kspace.scans import Frame
from ksregnet_core.methods.iterated.model import Anatomy

SHIFT_MM = 4.0  # the standard deviation along each axis of the plane
BLEMISHED_SHARE, BLEMISHES, BLEMISH_MM = 0.5, 6, (4.0, 12.0)  # the last is the range of their radii


class Scene(NamedTuple):
    seen: Anatomy  # the prior as the network gets it
    table: Tensor  # the same without blemishes, by which its field is judged: hiding one by motion earns nothing


def mishap(patient: Patient, dice: random.Random) -> Scene:
    """To the network, a prior that has moved under the coils is a patient who has."""
    table = patient.anatomy.table
    pixel_mm = patient.grid.pixel_mm * patient.grid.shape[-1] / table.shape[-1]
    table = table.roll([round(dice.gauss(0, SHIFT_MM / pixel_mm)) for _ in "yx"], (-2, -1))
    gain = table.new_ones(table.shape[-2:])
    for _ in range(BLEMISHES if dice.random() < BLEMISHED_SHARE else 0):
        y, x = (torch.arange(count, device=gain.device) - dice.uniform(0, count) for count in gain.shape)
        inside = (dice.uniform(*BLEMISH_MM) / pixel_mm - y[:, None].hypot(x)).div(3).add(0.5).clamp(0, 1)
        gain = gain * (1 + dice.uniform(-1, 1) * inside)
    return Scene(patient.anatomy._replace(table=table * gain), table)


def noisier(gain: float, rng: np.random.Generator, frame: Frame) -> Frame:
    """With more noise: in each of the real and imaginary parts, `gain` times the size of the median sample."""
    noise = rng.standard_normal((*frame.kspace.shape, 2), np.float32).view(np.complex64)[..., 0]
    return frame._replace(kspace=frame.kspace + noise * (gain * np.median(abs(frame.kspace))))
