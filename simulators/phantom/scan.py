"""A scan of the phantom, with its truth."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ksregnet_core.geometry import Geometry, central
from simulators.coils import noise_covariance, surface_coils
from simulators.phantom.anatomy import TUMOUR_CENTRE
from simulators.phantom.body import Body
from simulators.phantom.events import Events
from simulators.sampler import Sampler
from simulators.scan import Scan
from simulators.settings import PhantomSettings
from simulators.subject import Subject

FIELD_OF_VIEW_MM = 384
MATRIX_2D, MATRIX_3D, SLICES_3D = 192, 160, 16
PLANES = {  # position, read_dir, phase_dir and slice_dir: the middle slice cuts the tumour
    "coronal": ((0.0, TUMOUR_CENTRE[1], 0.0), (1.0, 0.0, 0.0), (0.0, 0.0, -1.0), (0.0, 1.0, 0.0)),
    "sagittal": ((TUMOUR_CENTRE[0], 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, -1.0), (-1.0, 0.0, 0.0)),
}


class PhantomScan(Scan):
    """Takes the fields of `PhantomSettings` as keywords. At time 0 the body is at end-exhale.

    `truth`, `mask` and `image` follow a cough and a shift; `events.spells` and `events.under_way` say when they are.
    """

    def __init__(self, **options: Any) -> None:
        settings = PhantomSettings.parse(options)
        geometry = _geometry(settings)
        sampler = Sampler(geometry.shape, settings)
        excited = geometry.resized((sampler.partitions, *geometry.shape[1:]))
        held = settings.lead_in == "held" if settings.lead_in else geometry.shape[0] == 1
        profile = _slab_profile(geometry.shape[0], sampler.partitions)
        self.events = events = Events(settings, sampler.lead_in_s)
        self.body = Body(excited, settings.slice_mm, profile, sampler.lead_in_s if held else 0, settings.seed, events)
        self._coils = surface_coils(settings.coils, excited.shape)
        subject = Subject(excited, settings.slice_mm, self.body.layers, self._coils, noise_covariance(settings.coils))
        if events.spells:
            pixel_mm = geometry.spacing_mm[1:]
            subject = replace(subject, shift_px=lambda times: events.shift_mm(times) / pixel_mm, gain=events.gain)
        super().__init__(subject, sampler, geometry)

    @cached_property
    def coil_maps(self) -> np.ndarray:
        """complex64 (z, coil, y, x) on `geometry`, the smooth phase included: coil images are these times `image`."""
        maps = self._coils.maps(self.subject.geometry.shape)
        return maps[central(self.geometry.shape[:1], maps.shape[:1])]

    def mask(self, time_s: float = 0) -> np.ndarray:
        """The tumour on `geometry`, boolean (z, y, x). By default at end-exhale: the contour to track."""
        return self.shown(self.subject.shifted(self.body.tumour(time_s), time_s)) > 0.5

    def truth(self, times_s: ArrayLike) -> np.ndarray:
        """(..., LPS): the centre of the tissue in `mask()`, any part that has left the volume included."""
        voxels = np.argwhere(self.mask())
        voxels[:, 0] += self.subject.geometry.shape[0] // 2 - self.geometry.shape[0] // 2
        return self.body.centre(voxels, times_s)


def _geometry(settings: PhantomSettings) -> Geometry:
    slices = settings.slices or (1 if settings.acquisition == "slices" else SLICES_3D)
    side = settings.matrix or (MATRIX_2D if slices == 1 else MATRIX_3D)
    pixel = FIELD_OF_VIEW_MM / side
    return Geometry((slices, side, side), (settings.slice_mm + settings.gap_mm, pixel, pixel), *PLANES[settings.plane])


def _slab_profile(slices: int, partitions: int) -> np.ndarray:
    """1 in the slices asked for, and falling off over those that slice oversampling adds."""
    first = partitions // 2 - slices // 2
    return np.interp(np.arange(partitions), [-1, first, first + slices - 1, partitions], [0, 1, 1, 0])
