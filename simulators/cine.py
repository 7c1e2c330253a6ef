"""Radial scans of a cine: held at its first phase for the lead-in, then looped."""

from dataclasses import replace

import numpy as np

from ksregnet_core.errors import InputError
from ksregnet_core.formats.grids import Cine
from ksregnet_core.geometry import Geometry
from simulators.coils import noise_covariance, surface_coils
from simulators.ocmr.reader import CoilCine
from simulators.sampler import Sampler
from simulators.scan import Scan
from simulators.settings import CineSettings
from simulators.subject import Layer, Subject


def cine_scan(cine: Cine, settings: CineSettings) -> Scan:
    """A scan of plain images, under simulated coils and a smooth phase."""
    images, geometry = cine.images, cine.geometry
    if settings.slice is not None:
        geometry, images = _one_slice(geometry, settings.slice), images[:, settings.slice, None]
    sampler = Sampler(geometry.shape, settings)
    layer = _looped(images[:, None], cine.frame_s, sampler, settings)
    coils = surface_coils(settings.coils, geometry.shape)
    return Scan(Subject(geometry, geometry.spacing_mm[0], [layer], coils, noise_covariance(settings.coils)), sampler)


def coil_cine_scan(cine: CoilCine, settings: CineSettings) -> Scan:
    """A scan of measured coil images. The noise that is added is correlated as the file's noise scans are."""
    sampler = Sampler(cine.geometry.shape, settings)
    layer = _looped(cine.images, cine.frame_s, sampler, settings)
    covariance = np.eye(cine.images.shape[1]) if cine.noise_covariance is None else cine.noise_covariance
    return Scan(Subject(cine.geometry, cine.thickness_mm, [layer], None, covariance), sampler)


def _looped(phases: np.ndarray, frame_s: float | None, sampler: Sampler, settings: CineSettings) -> Layer:
    """`phases` is (phase, channel, z, y, x). Each blends into the next, and the last into the first."""
    count = len(phases)
    if count == 1:
        return Layer(phases)
    step_s = settings.phase_ms / 1000 if settings.phase_ms else frame_s
    if not step_s:
        raise InputError("the cine does not say how long a phase lasts: give --phase-ms")
    return Layer(phases, lambda times_s: np.maximum(times_s - sampler.lead_in_s, 0) / step_s % count, looped=True)


def _one_slice(geometry: Geometry, z: int) -> Geometry:
    slices, ny, nx = geometry.shape
    if z >= slices:
        raise InputError(f"there is no slice {z}: the cine has slices 0 to {slices - 1}")
    position = geometry.affine[:3] @ [z, ny // 2, nx // 2, 1]
    return replace(geometry, shape=(1, ny, nx), position=tuple(position.tolist()))
