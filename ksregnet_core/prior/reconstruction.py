"""From the lead-in's spokes to a prior that predicts the spokes to come."""

from dataclasses import replace

import numpy as np

from ksregnet_core.encoding import coils
from ksregnet_core.errors import InputError
from ksregnet_core.geometry import Geometry, Shape, central
from ksregnet_core.prior.delays import delayed, estimate_delays
from ksregnet_core.prior.exhale import end_exhale
from ksregnet_core.prior.lead_in import LeadIn, Star, split
from ksregnet_core.prior.model import Prior
from ksregnet_core.prior.noise import noise_level
from ksregnet_core.prior.solver import NormalEquations
from ksregnet_core.prior.survey import survey

VIRTUAL_COILS = 8
COMPRESSION_SPOKES = 400  # enough to learn how the coils overlap
ITERATIONS = 10  # at most: oversampled spokes converge in a few
GATED_ITERATIONS = 6  # of undersampled spokes: more would fit noise and leftover motion
SPARSE_ITERATIONS = 4  # of a gated stack of slices with few spokes: more cost much time, and add little
SPARSE_SPOKES = 0.6  # for each column


def reconstruct_prior(
    kspace: np.ndarray, trajectory: np.ndarray, times_s: np.ndarray, geometry: Geometry, encoded_shape: Shape
) -> Prior:
    """Reconstruct the prior, at end-exhale if the lead-in shows breathing.

    `kspace` and `trajectory` are as `encoding.operator` describes them, whitened if there was a noise scan; `times_s`
    is (z, spoke) or (spoke,). `geometry` is the image that the user asked for, and `encoded_shape` counts the voxels
    of that size which the sampling covers without aliasing. Spokes that are empty or not finite are left out.
    """
    lead_in = split(kspace, trajectory, np.asarray(times_s, float), geometry.shape[0]).each(_usable)
    compression, scale = _compression(lead_in)
    lead_in = lead_in.each(lambda star: replace(star, mixing=compression / scale))
    noise = noise_level(lead_in) * scale
    delays = estimate_delays(lead_in)
    if delays is not None:
        lead_in = lead_in.each(lambda star: replace(star, trajectory=delayed(star.trajectory, delays)))

    covered = _covered_shape(lead_in, geometry.shape, encoded_shape)
    coarse = survey(lead_in, geometry, covered)  # before gating: fewer streaks, and tissue wherever it goes
    shape = coarse.shape_to_hold_signal(geometry, covered)
    exhale = end_exhale(lead_in, geometry)
    lead_in, gated = exhale or lead_in, exhale is not None
    if shape[0] > 1:  # the weakest coil takes as long as the strongest
        lead_in = lead_in.first_coils(coarse.coils_needed())
    equations = NormalEquations(lead_in, shape)
    grown = geometry.resized(shape)
    maps = coarse.coil_maps(grown) if len(compression) > 1 else None
    image = equations.image(maps, _gated_iterations(lead_in, shape) if gated else ITERATIONS) * scale
    return Prior(image, maps, compression, noise, grown, central(geometry.shape, shape), gated, delays)


def _gated_iterations(lead_in: LeadIn, shape: Shape) -> int:
    sparse = max(len(star.times_s) for star in lead_in.stars) < SPARSE_SPOKES * max(shape[1:])
    return SPARSE_ITERATIONS if sparse and lead_in.is_sliced and shape[0] > 1 else GATED_ITERATIONS


def _usable(star: Star) -> Star:
    """The star without its broken spokes. A slice may be empty, as long as it is finite."""
    with np.errstate(invalid="ignore", over="ignore"):  # one pass over the largest array answers both questions
        sums = star.kspace @ np.ones(star.received.shape[-1], star.received.dtype)
    finite = np.isfinite(sums).all(0)
    if not finite.any():
        raise InputError("A slice or partition of the lead-in has no spoke with finite samples.")
    good = finite & sums.any(0)
    good = good if good.any() else finite
    return star if good.all() else star.spokes(good)


def _compression(lead_in: LeadIn) -> tuple[np.ndarray, float]:
    """The coil compression, and the size of the signal, by which single precision is kept in range."""
    stride = 1 + sum(len(star.times_s) for star in lead_in.stars) // COMPRESSION_SPOKES
    signals = []
    for star in lead_in.stars:
        some = star.spokes(np.s_[::stride])
        radius = np.linalg.norm(some.trajectory, axis=-1)
        low = radius < 0.25  # further out, noise outweighs the weaker coils
        signals.append(some.kspace[:, low] * np.sqrt(radius[low] + 1e-3))
    joined = np.concatenate(signals, 1)
    if not joined.any():
        raise InputError("The lead-in holds no signal, so there is no prior to track with.")
    return coils.compression(joined, VIRTUAL_COILS), float(abs(joined).max())


def _covered_shape(lead_in: LeadIn, shape: Shape, encoded_shape: Shape) -> Shape:
    """The largest grid worth solving for. Spokes oversample y as they do x, even where a header says so of x alone."""
    reach_x, reach_y = 1 / np.maximum(abs(lead_in.stars[0].steps[:, :2]).max(0), 0.5 / max(encoded_shape))
    z, y, x = np.max([shape, encoded_shape, (1, round(reach_y), round(reach_x))], 0).tolist()
    return shape[0] if lead_in.is_sliced else z, y, x
