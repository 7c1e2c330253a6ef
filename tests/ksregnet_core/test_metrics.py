import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage

from ksregnet_core.metrics import centre_mm, dice, hd95_mm

SPACING = (5.0, 1.5, 2.0)


def box(*slices, shape=(1, 40, 40)):
    mask = np.zeros(shape, bool)
    mask[slices] = True
    return mask


def test_a_square_in_a_square():
    """Most of the inner outline is 3 columns from the outer one, whose corners are 3 rows off too."""
    inner, outer = box(0, slice(13, 15), slice(13, 15)), box(0, slice(10, 18), slice(10, 18))
    assert dice(inner, outer) == pytest.approx(2 * 4 / (4 + 64))
    assert hd95_mm(inner, outer, SPACING) == hd95_mm(outer, inner, SPACING) == pytest.approx(np.hypot(4.5, 6))
    assert centre_mm(inner, SPACING) == pytest.approx([0, 13.5 * 1.5, 13.5 * 2])


def test_a_stray_voxel_does_not_count_and_a_lost_structure_is_infinitely_far():
    square = box(0, slice(5, 25), slice(5, 25))
    assert hd95_mm(square | box(0, 38, 38), square, SPACING) == 0
    assert hd95_mm(square & False, square, SPACING) == np.inf


@pytest.mark.parametrize("slices", [1, 9])
def test_blobs_against_simpleitk(slices):
    noise = ndimage.gaussian_filter(np.random.default_rng(slices).normal(size=(2, slices, 40, 36)), (0, 1, 3, 3))
    masks = np.pad(noise > noise.std() / 2, [(0, 0), (int(slices > 1),) * 2, (1, 1), (1, 1)])
    images = [sitk.GetImageFromArray((mask[0] if slices == 1 else mask).astype(np.uint8)) for mask in masks]
    for image in images:
        image.SetSpacing(SPACING[::-1][: image.GetDimension()])
    overlap = sitk.LabelOverlapMeasuresImageFilter()
    overlap.Execute(*images)
    outlines = [sitk.BinaryContour(image, fullyConnected=False) for image in images]
    distances = [sitk.SignedMaurerDistanceMap(each, squaredDistance=False, useImageSpacing=True) for each in outlines]
    directed = [
        np.percentile(sitk.GetArrayFromImage(to).clip(0)[sitk.GetArrayFromImage(points) > 0], 95)
        for points, to in zip(outlines, distances[::-1], strict=True)
    ]
    assert dice(*masks) == pytest.approx(overlap.GetDiceCoefficient())
    assert hd95_mm(*masks, SPACING) == pytest.approx(max(directed), rel=1e-5)
