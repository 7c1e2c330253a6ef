"""`Tracker` on grids of any size and pixel shape, with spokes that are known in closed form."""

import numpy as np
import pytest
from scipy import ndimage, special
from skimage.draw import polygon2mask

from ksregnet_core import Tracker
from ksregnet_core.encoding.trajectories import golden_angle
from ksregnet_core.metrics import dice

RNG = np.random.default_rng(3)
BLOBS = np.column_stack([RNG.uniform(-70, 70, (90, 2)), RNG.uniform(5, 9, 90), RNG.uniform(0.2, 1, 90)])  # y, x, mm


def places(shape, pixel_mm):
    """(y, x, [y, x]) millimetres from voxel n // 2."""
    return (np.moveaxis(np.indices(shape), 0, -1) - np.array(shape) // 2) * pixel_mm


def blobs(shape, pixel_mm, shift_mm=(0, 0)):
    at = places(shape, pixel_mm) - shift_mm
    return sum(height * np.exp(-((at - (y, x)) ** 2).sum(-1) / (2 * width**2)) for y, x, width, height in BLOBS)[None]


def blob_spectrum(k, shift_mm):
    """`k` is (..., [y, x]) cycles a millimetre."""
    return sum(
        2 * np.pi * height * width**2 * np.exp(-2 * (np.pi * width) ** 2 * (k**2).sum(-1) - 2j * np.pi * k @ (y, x))
        for y, x, width, height in BLOBS
    ) * np.exp(-2j * np.pi * k @ shift_mm)


def followed(tracker, spectrum, shape, pixel_mm, frames=6):
    """The last of some frames that all show the same."""
    for first in range(0, 13 * frames, 13):
        trajectory = golden_angle(first + np.arange(13), max(shape))
        kspace = spectrum(trajectory[..., ::-1] / pixel_mm) / np.prod(pixel_mm)
        frame = tracker.step(kspace[None, None].astype(np.complex64), trajectory)
    return frame


@pytest.mark.parametrize(
    ("shape", "pixel_mm"),
    [((192, 156), (1.5, 1.5)), ((176, 132), (2, 2)), ((165, 127), (1.7, 1.7)), ((165, 76), (1.5, 3))],
)
@pytest.mark.parametrize("pixels", [0, 2])
def test_output_is_on_the_inputs_grid_with_no_half_pixel_shift(shape, pixel_mm, pixels):
    mask, shift_mm = np.linalg.norm(places(shape, pixel_mm), axis=-1)[None] < 16, pixels * np.array(pixel_mm)
    tracker = Tracker(blobs(shape, pixel_mm), (8, *pixel_mm), {"it": mask}, device="cpu")  # float64, with complex64
    frame = followed(tracker, lambda k: blob_spectrum(k, shift_mm), shape, pixel_mm)
    assert frame.trusted and frame.image.shape == frame.masks["it"].shape == frame.field_mm.shape[1:] == mask.shape
    np.testing.assert_allclose(frame.centres_mm["it"][1:] - np.array(shape) // 2 * pixel_mm, shift_mm, atol=0.25)
    assert dice(frame.masks["it"], np.roll(mask, (pixels, pixels), (1, 2))) > 0.98
    misfits = [
        np.linalg.norm(frame.image - blobs(shape, pixel_mm, shift_mm + off)) for off in np.outer([0, 0.5], pixel_mm)
    ]
    assert misfits[0] < 0.5 * misfits[1]


@pytest.mark.parametrize(("pixels", "scale"), [(6, 1), (0, 1.3)])
def test_a_discs_points_and_mask_agree_with_its_image(pixels, scale):
    shape, pixel_mm, radius = (128, 128), np.array([2.0, 2.0]), 30
    centre = np.array([0, pixels]) * pixel_mm

    def spectrum(k):
        turns = np.maximum(2 * np.pi * scale * radius * np.linalg.norm(k, axis=-1), 1e-9)
        return 2 * np.pi * (scale * radius) ** 2 * special.j1(turns) / turns * np.exp(-2j * np.pi * k @ centre)

    prior = np.clip(0.5 + (radius - np.linalg.norm(places(shape, pixel_mm), axis=-1)) / 2, 0, 1)[None]
    frame = followed(Tracker(prior, (8, *pixel_mm), {"it": prior > 0.5}, device="cpu"), spectrum, shape, pixel_mm, 10)
    turn = np.linspace(0, 2 * np.pi, 90, endpoint=False)
    rim = np.column_stack([0 * turn, np.sin(turn), np.cos(turn)]) * radius + [0, 128, 128]
    points = frame.move_points(rim)[:, 1:] / pixel_mm

    truth = np.linalg.norm(places(shape, pixel_mm) - centre, axis=-1) < scale * radius
    shown = frame.image[0] > 0.5
    assert frame.trusted and dice(shown, truth) > 0.97
    assert dice(frame.masks["it"][0], shown) > 0.975 and dice(polygon2mask(shape, points), shown) > 0.99
    np.testing.assert_allclose(ndimage.map_coordinates(frame.image[0], points.T, order=1), 0.5, atol=0.15)
    np.testing.assert_allclose(frame.centres_mm["it"][1:] - 128, centre, atol=0.5)


@pytest.mark.parametrize(
    ("image", "mask", "samples", "spokes"),
    [("f4", "u1", "c16", "f8"), (">f8", ">i2", ">c8", ">f4"), ("c16", "f8", "c8", "f4"), ("u2", "i8", "c16", "f4")],
)
def test_any_type_of_number_gives_the_same(image, mask, samples, spokes):
    shape, pixel_mm = (64, 56), (4, 4)
    prior, inside = (5000 * blobs(shape, pixel_mm)).round(), np.linalg.norm(places(shape, pixel_mm), axis=-1)[None] < 16
    trajectory = golden_angle(np.arange(13), 64)
    kspace = 5000 / 16 * blob_spectrum(trajectory[..., ::-1] / pixel_mm, np.array([3, -2]))[None, None]
    plain = Tracker(prior, (8, *pixel_mm), {"it": inside}, device="cpu").step(kspace, trajectory)
    tracker = Tracker(prior.astype(image), np.array([8, *pixel_mm]), {"it": inside.astype(mask)}, device="cpu")
    frame = tracker.step(kspace.astype(samples), trajectory.astype(spokes))
    np.testing.assert_allclose(frame.centres_mm["it"], plain.centres_mm["it"], atol=0.01)
    np.testing.assert_allclose(frame.image, plain.image, atol=1e-3 * prior.max())
