"""The noise level of a scan that brings no noise readouts."""

import numpy as np

from ksregnet_core.prior.lead_in import LeadIn

MOST_SPOKES = 2000
QUIET = 0.15  # the quantile of places along the projections that is taken to hold no signal


def noise_level(lead_in: LeadIn) -> float:
    """The standard deviation of one complex sample.

    The far end of a spoke holds little signal, and its Fourier transform puts that little where the body is. What each
    coil sees in its quietest places is noise. If detail fills the whole field of view, this errs on the high side.
    """
    stride = 1 + sum(len(star.times_s) for star in lead_in.stars) // MOST_SPOKES
    samples = lead_in.stars[0].trajectory.shape[1]
    length = max(samples // 8, 4)
    far_end = slice(length) if np.median(lead_in.stars[0].centres) > samples / 2 + 1 else slice(-length, None)
    tails = np.concatenate([star.spokes(np.s_[::stride]).samples(far_end).kspace for star in lead_in.stars], 1)
    window = np.hanning(length + 2)[1:-1]
    power = abs(np.fft.fft(tails * window / np.linalg.norm(window))) ** 2
    typical = np.median(power, 1) / np.log(2)  # the mean of an exponential distribution, untouched by spikes
    return float(np.sqrt(np.quantile(typical, QUIET, axis=1).mean()))
