"""Small cines of a textured blob that slides by known steps, for evaluation."""

import numpy as np
from scipy import ndimage

SIDE, SPACING = 48, (8.0, 2.0, 2.5)
RADIUS = np.hypot(*(np.indices((SIDE, SIDE)) - SIDE // 2))


def sliding(seed, shifts_px=((0, 0), (2, -1), (3, -2)), slices=1):
    """Images and masks, each (phase, z, y, x)."""
    texture = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(slices, SIDE, SIDE)), (0, 2, 2))
    image = np.abs(0.4 + 1.5 * texture + 0.6 * (RADIUS < 6)) / (1 + np.exp(RADIUS - 16))
    mask = np.broadcast_to(RADIUS < 6, image.shape)
    return tuple(np.array([np.roll(each, shift, (1, 2)) for shift in shifts_px]) for each in (image, mask))


def write_pairs(path, subjects=6, slices=2):
    images, masks = (
        np.concatenate(x, 1) for x in zip(*(sliding(s, slices=slices) for s in range(subjects)), strict=True)
    )
    names = np.repeat([f"SECRET-{number:02}" for number in range(subjects)], slices)
    ends = {"ed": images[0], "es": images[2], "ed_mask": masks[0], "es_mask": masks[2]}
    np.savez(path, **ends, subject=names, slice=[*range(slices)] * subjects, spacing_mm=SPACING)
    return str(path)
