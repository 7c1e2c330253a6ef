"""The spokes that a scanner would have measured of a case. Every method is given the same ones."""

import math
from typing import NamedTuple

import numpy as np

from ksregnet.evaluation.cases import Case
from ksregnet.evaluation.options import Options
from ksregnet.training.cines import synthetic_phase
from ksregnet_core.encoding.density import radial_weights
from ksregnet_core.encoding.finufft_backend import Finufft
from ksregnet_core.encoding.trajectories import GOLDEN_ANGLE, planar, readout
from simulators.coils import surface_coils
from simulators.scan import noise_for_snr

TOLERANCE = 1e-4  # ten times finer than tracking uses, and within single precision


class Sampling(NamedTuple):
    spokes: int  # in each slice of a frame
    prior_lost: float = 0  # the share of a fully sampled prior's spokes


def nyquist_spokes(shape: tuple[int, ...]) -> int:
    """How many sample a (z, y, x) image fully: 352 for 224 pixels, and 403 for 256."""
    return math.ceil(max(shape[1:]) * math.pi / 2)


class Acquisition:
    """Golden-angle spokes, the same in every slice. Phase and coils stay still while the tissue moves."""

    def __init__(self, case: Case, options: Options) -> None:
        self._images, self._shape = case.images, case.images.shape[1:]
        self._seed = [options.seed, case.cine, case.slice or 0]
        rng = np.random.default_rng(self._seed)
        self._first_angle = rng.uniform(0, 2 * np.pi)
        self._phase = 1 if np.iscomplexobj(case.images) else synthetic_phase(self._shape, case.spacing_mm, rng)
        self.coil_maps = surface_coils(options.coils, self._shape).maps(self._shape) if options.coils > 1 else None
        side = max(self._shape[1:])
        self._radii = readout(round(side * options.readout_oversampling))
        self._noise = noise_for_snr(np.abs(case.images[0]), len(self._radii) * side, options.snr)
        self._encoding = Finufft(self._shape, TOLERANCE)

    def image(self, frame: int) -> np.ndarray:
        """Complex (z, y, x)."""
        return self._images[frame] * self._phase

    def prior(self, lost: float = 0) -> np.ndarray:
        """Frame 0; or, as Shao et al. spoil it, gridded from evenly spaced spokes less a share lost at random."""
        if not lost:
            return self.image(0)
        count = nyquist_spokes(self._shape)
        order = np.random.default_rng([*self._seed, 0, 1]).permutation(count)
        angles = np.sort(order[: max(1, round(count * (1 - lost)))]) * np.pi / count
        trajectory = planar(angles, readout(2 * max(self._shape[1:])))  # or the corners would fold in
        gaps = np.diff(angles, append=angles[0] + np.pi)
        density = radial_weights(trajectory) * ((gaps + np.roll(gaps, 1)) / 2 / gaps.mean())[:, None]
        encoding = self._encoding.aim(trajectory)
        return encoding.adjoint(encoding.forward(self.image(0)[:, None]) * density)[:, 0]

    def frame(self, frame: int, spokes: int) -> tuple[np.ndarray, np.ndarray]:
        """The (kspace, trajectory) that `Tracker.step` takes. The angles go on from frame to frame."""
        trajectory = planar(self._first_angle + GOLDEN_ANGLE * (frame * spokes + np.arange(spokes)), self._radii)
        image = self.image(frame)[:, None]
        kspace = self._encoding.aim(trajectory).forward(image if self.coil_maps is None else image * self.coil_maps)
        white = np.random.default_rng([*self._seed, frame]).standard_normal((*kspace.shape, 2), np.float32)
        return kspace + white.view(np.complex64)[..., 0] * (self._noise / math.sqrt(2)), trajectory
