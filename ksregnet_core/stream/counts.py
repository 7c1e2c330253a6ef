"""How many spokes make a frame and a lead-in. The tracker and the simulator share these defaults."""

import math

from ksregnet_core.geometry import Shape

SPOKES, PRIOR_SPOKES, FEWEST = 13, 403, 8  # per slice or partition
KOOSH_SLICES = 32  # by default a koosh ball takes as long as a stack of its slices, or of so many
KOOSH_UNDERSAMPLING = 8  # the most that a prior bears, against the Nyquist count


def spoke_counts(spokes: int | None, prior_spokes: int | None, ball: Shape | None) -> tuple[int, int, int]:
    """Spokes per lane: in a frame, in the lead-in, and the fewest that make a usable prior.

    `ball` is the image's shape if the scan is a koosh ball.
    """
    if not ball:
        return spokes or SPOKES, prior_spokes or PRIOR_SPOKES, FEWEST
    fewest = math.ceil(math.pi / 2 * math.prod(sorted(ball)[1:]) / KOOSH_UNDERSAMPLING)
    slices = min(ball[0], KOOSH_SLICES)
    return spokes or slices * SPOKES, prior_spokes or max(slices * PRIOR_SPOKES, fewest), fewest
