"""Pairs of a planning image and a prior, with the true place of the target in each."""

from dataclasses import replace
from functools import cache

import numpy as np
from scipy import ndimage, optimize

from ksregnet_core.geometry import Geometry, central
from ksregnet_core.planning.placement import place_contours
from ksregnet_core.planning.structures import Structure, Volume, sphere
from simulators.phantom import PhantomScan

CONTRASTS = {
    "same": lambda image: image,
    "inverted": lambda image: 1000 - 900 * image,
    "shuffled": lambda image: np.interp(image, [0, 0.24, 0.36, 0.62, 0.8, 1], [0, 0.5, 0.7, 0.45, 0.3, 0.1]),
}


def noisy(image, rng, level=0.03):
    """As a scanner shows it: shaded by coils, with complex noise."""
    shading = np.linspace(0.6, 1.3, image.shape[-1])
    return image * shading + level * (rng.standard_normal(image.shape) + 1j * rng.standard_normal(image.shape))


def planning_image(image, geometry, contrast, rng):
    values = CONTRASTS[contrast](image)
    return Volume(values + 0.015 * np.ptp(values) * rng.standard_normal(values.shape), geometry.affine)


@cache
def phantom(seed, slices, plane, slice_mm=6):
    """A scan, and the time of one of its deepest inhalations."""
    scan = PhantomScan(seed=seed, slices=slices, plane=plane, slice_mm=slice_mm, coils=1, lead_in="free")
    times = np.arange(0, 5, 0.05)
    return scan, times[scan.body.breath_mm(times).argmax()]


def breath(seed, contrast, slices=1, plane="coronal"):
    """Arguments of `carry_contours`, planned at exhale with a prior at inhale, and the true centre in the prior."""
    (scan, inhale), rng = phantom(seed, slices, plane), np.random.default_rng(seed)
    structures = {"gtv": Structure(scan.mask(), scan.geometry.affine).cropped()}
    planning = planning_image(scan.image(0), scan.geometry, contrast, rng)
    return (structures, planning, noisy(scan.image(inhale), rng), scan.geometry), scan.truth(inhale)


def heart(file, seed, contrast, single):
    """The same for a real heart under a known field: a shift of 10 to 20 mm, and waves of 3 mm on top."""
    rng = np.random.default_rng(seed)
    with np.load(file) as cine:
        images, spacing, ventricle = cine["images"], cine["spacing_mm"], cine["ed_mask"]
    kept = slice(5, 6) if single else slice(None)
    planned = images[0, kept] / np.percentile(images[0], 99.5)
    geometry = Geometry(planned.shape, tuple(spacing))
    angle, phases = rng.uniform(0, 2 * np.pi), rng.uniform(0, 2 * np.pi, 2)
    shift = rng.uniform(10, 20) * np.array([np.sin(angle), np.cos(angle)])

    def field(y, x):
        return shift[0] + 3 * np.sin(x / 45 + y / 70 + phases[0]), shift[1] + 3 * np.sin(y / 45 + phases[1])

    z, y, x = np.indices(planned.shape)
    dy, dx = field(y * spacing[1], x * spacing[2])
    prior = ndimage.map_coordinates(planned, [z, y + dy / spacing[1], x + dx / spacing[2]], mode="nearest")
    centre = np.r_[0 if single else 5, np.argwhere(ventricle[5]).mean(0)] * spacing + [0, *rng.uniform(-30, 30, 2)]
    moved = optimize.fixed_point(lambda point: centre[1:] - np.array(field(*point)), centre[1:], method="iteration")
    structures = {"gtv": sphere(geometry.to_lps(centre), 15)}
    planning = planning_image(planned, geometry, contrast, rng)
    return (structures, planning, noisy(prior, rng), geometry), geometry.to_lps([centre[0], *moved])


def beside_the_wall(seed, contrast, left_mm, up_mm=-20, brighter=0.0):
    """A patch of liver that slides along the still chest wall, whose ribs are the boldest thing near it."""
    (scan, inhale), rng = phantom(seed, 1, "coronal"), np.random.default_rng(seed)
    geometry, centre = scan.geometry, np.array([left_mm, 0, up_mm])
    structures = {"gtv": sphere(centre, 9)}
    truth = scan.body.centre(np.argwhere(place_contours(structures, geometry)["gtv"]), inhale)
    lps = geometry.to_lps(np.moveaxis(np.indices(geometry.shape), 0, -1) * geometry.spacing_mm)
    exhaled, inhaled = (
        scan.image(time) + brighter * np.clip((10 - np.linalg.norm(lps - point, axis=-1)) / 2, 0, 1)
        for time, point in ((0, centre), (inhale, truth))
    )
    return (structures, planning_image(exhaled, geometry, contrast, rng), noisy(inhaled, rng), geometry), truth


def planned_in_3d(seed, contrast, plane, slices):
    """The planning image is a volume of axial slices, 2.5 mm apart, and the prior one slice or a slab."""
    (scan, inhale), rng = phantom(seed, 24, plane, 3), np.random.default_rng(seed)
    axial = Geometry((90, 200, 200), (2.5, 1.1, 1.1), (-60, 0, 5))
    to_scan = np.linalg.inv(scan.geometry.affine) @ axial.affine
    image = ndimage.affine_transform(scan.image(0), to_scan, output_shape=axial.shape, order=1, mode="nearest")
    pairs = scan.image(inhale).reshape(12, 2, *scan.geometry.shape[1:]).mean(1)
    position = np.array(scan.geometry.position) + 1.5 * np.array(scan.geometry.slice_dir)
    geometry = replace(scan.geometry, spacing_mm=(6, *scan.geometry.spacing_mm[1:]), position=tuple(position))
    geometry = geometry.resized((slices, *pairs.shape[1:]))
    truth = geometry.from_lps(scan.truth(inhale)) * [slices > 1, 1, 1]
    structures = {"gtv": Structure(scan.mask(), scan.geometry.affine).cropped()}
    prior = noisy(pairs[central(geometry.shape, pairs.shape)], rng)
    return (structures, planning_image(image, axial, contrast, rng), prior, geometry), geometry.to_lps(truth)
