"""The four gadgets together, on an oblique, non-square grid of oblong pixels whose k-space is known in closed form."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from gadgets.messages import GateBoundary, Pictures, Plan, Series, Tracked
from ksregnet.exports.frame import export_frame
from ksregnet_core.encoding.trajectories import golden_angle
from ksregnet_core.formats.header import ScanHeader, Space, header_xml
from ksregnet_core.formats.images import image_geometry
from ksregnet_core.formats.messages import Acquisition, Close, Header
from ksregnet_core.formats.mrd_writers import ImageWriter
from ksregnet_core.formats.nifti import write_nifti
from ksregnet_core.formats.nrrd import read_nrrd
from ksregnet_core.geometry import Geometry
from ksregnet_core.prior.model import Prior
from pipelines.chain import Chain, flow
from pipelines.loader import load_pipeline

READ, PHASE, NORMAL = Rotation.from_euler("xyz", [50, -20, 110], degrees=True).as_matrix().T
POSITION, PIXEL_MM, SAMPLES = np.array([30.0, -45, 12]), np.array([2.0, 3.0]), 160  # pixels as (x, y)
GRID = Geometry((1, 55, 80), (5, 3, 2), tuple(POSITION), tuple(READ), tuple(PHASE), tuple(NORMAL))
TARGET_MM, SHIFT_MM = np.array([16.0, -12]), np.array([4.0, 6])  # whole pixels, as a mask moves by no less
RNG = np.random.default_rng(0)
BLOBS = [(TARGET_MM, 5, 2.5), ((0, 0), 35, 1), *((RNG.uniform(-50, 50, 2), 4, 0.4) for _ in range(60))]
BEYOND = ((0, 95), 6, 1)  # outside the field of view, so that the prior has to grow


def spoke(number, shift_mm):
    trajectory = golden_angle(number, SAMPLES)
    k = trajectory / PIXEL_MM
    data = sum(
        height * width**2 * np.exp(-2 * (np.pi * width) ** 2 * (k**2).sum(1) - 2j * np.pi * k @ (centre + shift_mm))
        for centre, width, height in [*BLOBS, BEYOND]
    )
    noise = RNG.standard_normal(2 * SAMPLES).view(complex)
    pose = {"position": POSITION, "read_dir": READ, "phase_dir": PHASE, "slice_dir": NORMAL}
    return Acquisition.of((data + noise)[None], trajectory, center_sample=SAMPLES // 2, **pose)


def in_patient(xy_mm):
    return POSITION + xy_mm[0] * READ + xy_mm[1] * PHASE


def centre_of(image, weights):
    """By the image's own header."""
    return (image_geometry(image).affine @ [*np.average(np.argwhere(weights), 0, weights[weights > 0]), 1])[:3]


@pytest.fixture(scope="module")
def scan():
    encoded = Space((1, SAMPLES, SAMPLES), (5, 3 * SAMPLES, 2 * SAMPLES))
    header = ScanHeader(encoded, Space(GRID.shape, (5, 165, 160)), "radial", tr_ms=3)
    shifts = [0 * SHIFT_MM] * 403 + [SHIFT_MM] * 13 * 4
    return [Header(header_xml(header)), *(spoke(*each) for each in enumerate(shifts)), Close()]


def outputs(scan, **settings):
    chain = Chain(load_pipeline("ksregnet_2d.xml").overridden(settings))
    return [output for message in scan for output in flow(chain.gadgets, message)]


def last_images(messages):
    pictures = [message for message in messages if isinstance(message, Pictures)]
    return {image.head.image_series_index: image for each in (pictures[0], pictures[-1]) for image in each.render()}


def test_a_contour_moves_with_its_image(scan, tmp_path):
    y, x = np.indices((55, 80))
    disc = np.hypot((x - 40) * 2 - TARGET_MM[0], (y - 27) * 3 - TARGET_MM[1]) <= 9.5
    write_nifti(tmp_path / "=Läsion, <b>.nii", disc[None], GRID)
    messages = outputs(scan, contours=tmp_path / "=Läsion, <b>.nii", extra_images="undersampled,field,coil_maps")
    kinds = [type(message) for message in messages if not isinstance(message, GateBoundary)]
    assert kinds == [Header, Plan, Pictures, *[Tracked, Pictures] * 4, Close]

    images, tracked, truth = last_images(messages), messages[-3], in_patient(TARGET_MM + SHIFT_MM)
    assert {image.data.shape[1:] for image in images.values()} == {GRID.shape}
    assert set(images) == set(Series) - {Series.COARSE_FIELD, Series.GATE}
    assert np.linalg.norm(tracked.centres["=Läsion, <b>"] - truth) < 0.75
    assert images[Series.MASKS].meta["structures"] == "=Läsion, <b>"
    assert not tracked.beam

    def peak(series, magnitude=None):
        magnitude = abs(images[series].data[0]) if magnitude is None else magnitude
        return centre_of(images[series], np.maximum(magnitude - 0.7 * magnitude.max(), 0))

    moved = peak(Series.DEFORMED) - peak(Series.PRIOR)
    mask = images[Series.MASKS].data[0]
    true_prior = sum(
        height * np.exp(-(((x - 40) * 2 - cx) ** 2 + ((y - 27) * 3 - cy) ** 2) / (2 * width**2))
        for (cx, cy), width, height in BLOBS
    )
    assert np.linalg.norm(peak(Series.PRIOR) - peak(Series.PRIOR, true_prior[None])) < 0.2
    np.testing.assert_allclose(image_geometry(images[Series.PRIOR]).affine, GRID.affine, atol=1e-3)
    assert np.linalg.norm(centre_of(images[Series.MASKS], mask) - in_patient(TARGET_MM) - moved) < 0.5
    np.testing.assert_allclose(images[Series.FIELD].data[:, mask > 0].mean(1), in_patient(TARGET_MM) - truth, atol=1)


def test_without_contours_only_deformed_images_are_made(scan, monkeypatch):
    monkeypatch.delattr(Prior, "grid")
    messages = outputs(scan)
    assert sorted(last_images(messages)) == [Series.PRIOR, Series.DEFORMED]
    assert messages[-3].centres == {}


def test_the_exported_field_is_the_tracked_one(scan, tmp_path):
    messages = outputs(scan, extra_images="field")
    with ImageWriter(tmp_path / "images.h5") as writer:
        for pictures in (message for message in messages if isinstance(message, Pictures)):
            for image in (*pictures.for_record(), *pictures.render()):
                writer.write(image)
    export_frame(tmp_path, 3, tmp_path / "frame")
    exported = read_nrrd(tmp_path / "frame/field.nrrd")
    np.testing.assert_allclose(exported.affine, GRID.affine, atol=1e-3)
    np.testing.assert_allclose(exported.values, last_images(messages)[Series.FIELD].data, atol=1e-3)
