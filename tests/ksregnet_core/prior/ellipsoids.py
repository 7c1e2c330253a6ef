"""A body of ellipsoids, seen by coils made of plane waves: its k-space is known in closed form, spoke by spoke."""

from dataclasses import dataclass, field

import numpy as np
from scipy import special

from ksregnet_core.encoding.density import radial_weights
from ksregnet_core.encoding.finufft_backend import Finufft
from ksregnet_core.encoding.trajectories import golden_angle, golden_means
from ksregnet_core.geometry import Geometry
from ksregnet_core.prior.reconstruction import reconstruct_prior

# name: (brightness, centre, radii), in (x, y, z) mm. The head lies towards +y.
PARTS = {
    "trunk": (0.5, (0, 0, 0), (105, 90, 70)),
    "lung": (-0.45, (-30, 45, 0), (40, 30, 40)),
    "liver": (0.4, (-20, -20, 0), (55, 35, 40)),
    "tumour": (0.8, (-28, -12, 0), (10, 10, 10)),
    "heart": (0.5, (45, 35, 0), (22, 22, 22)),
}
CORONAL = {"read_dir": (1, 0, 0), "phase_dir": (0, 0, 1), "slice_dir": (0, -1, 0)}
FLAT = Geometry((1, 64, 64), (8, 4, 4), **CORONAL)
STACK = Geometry((6, 64, 64), (8, 4, 4), **CORONAL)
SLAB = Geometry((8, 48, 48), (20, 5, 5), **CORONAL)
CUBE = Geometry((32, 32, 32), (7.5, 7.5, 7.5), **CORONAL)


def still(times_s):
    return np.zeros_like(times_s)


def breathing(times_s, period_s=4.0, power=4):
    """Millimetres towards the feet."""
    return 14 * abs(np.sin(np.pi * times_s / period_s + 0.7)) ** power


@dataclass
class Body:
    coils: int = 4
    breath: object = still
    heartbeat: float = 0.0  # relative change of the heart's radii
    settling: float = 0.0  # relative excess of signal at time 0
    noise: float = 0.0
    parts: dict = field(default_factory=lambda: dict(PARTS))

    def kspace(self, geometry, trajectory, times_s):
        if trajectory.shape[-1] == 3:
            return self._star(geometry, trajectory, times_s, None)
        count = geometry.shape[0]
        heights = (np.arange(count) - count // 2) * geometry.spacing_mm[0]
        trajectory = np.broadcast_to(trajectory, (count, *trajectory.shape[-3:]))
        times_s = np.broadcast_to(times_s, trajectory.shape[:2])
        return np.stack([self._star(geometry, *star) for star in zip(trajectory, times_s, heights, strict=True)])

    def _star(self, geometry, trajectory, times_s, height):
        axes, random = trajectory.shape[-1], np.random.default_rng(0)
        spacing = np.array(geometry.spacing_mm[::-1][:axes])
        waves = np.array([[0, 0, 0], [1, 0, 0.3], [0, 1, -0.3], [-0.7, -0.7, 0]]) / 450
        mix = random.normal(size=(self.coils, 4, 2)) @ [0.3, 0.3j] + [1, 0, 0, 0]
        mix = mix * np.exp(2j * np.pi * (waves[:, 2] * (height or 0) + random.random((self.coils, 1))))
        spectra = [self._spectrum(trajectory / spacing - wave[:axes], times_s, height) for wave in waves]
        signal = np.tensordot(mix, spectra, 1) / spacing.prod()
        signal *= 1 + self.settling * np.exp(-times_s / 0.4)[:, None]
        noise = np.random.default_rng(int(1e6 * times_s[0])).normal(size=(*signal.shape, 2)) @ [1, 1j]
        return (signal + self.noise * noise / np.sqrt(2)).astype(np.complex64)

    def _spectrum(self, k, times_s, height):
        total, depth = 0, self.breath(times_s)[:, None]
        for name, (brightness, centre, radii) in self.parts.items():
            centre, radii = (np.tile(np.array(v, float), (len(times_s), 1)) for v in (centre, radii))
            centre -= depth * [0, {"liver": 1, "tumour": 1, "lung": 0.5}.get(name, 0), 0]
            radii += depth * [0, 0.5 * (name == "lung"), 0]
            radii *= 1 + (name == "heart") * self.heartbeat * np.sin(2 * np.pi * 1.15 * times_s)[:, None]
            if height is not None:
                radii = radii[:, :2] * np.sqrt(np.maximum(1 - ((height - centre[:, 2:]) / radii[:, 2:]) ** 2, 0))
            u = 2 * np.pi * np.linalg.norm(k * radii[:, None], axis=-1) + 1e-3
            form = 4 * np.pi * (np.sin(u) - u * np.cos(u)) / u**3 if height is None else 2 * np.pi * special.j1(u) / u
            shift = np.exp(-2j * np.pi * np.sum(k * centre[:, None, : k.shape[-1]], -1))
            total = total + brightness * radii.prod(1)[:, None] * form * shift
        return total


def timing(stars, spokes, seconds, block=1):
    """(star, spoke) times, when each star in turn gets `block` spokes."""
    spoke = np.arange(spokes)
    readout = spoke // block * block * stars + np.arange(stars)[:, None] * block + spoke % block
    return readout * seconds / (stars * spokes)


def slices(geometry, spokes, seconds=1.0, block=1, samples=None, own_angles=False, first=0):
    count = geometry.shape[0]
    numbers = first + np.arange(spokes) + (37 * np.arange(count)[:, None] if own_angles else 0)
    return golden_angle(numbers, samples or max(geometry.shape[1:])), timing(count, spokes, seconds, block)


def stack_of_stars(geometry, spokes, seconds=1.0, block=1, encoded=None, missing=0, own_angles=False, first=0):
    encoded = encoded or geometry.shape[0]
    kz = (np.arange(missing, encoded) - encoded // 2) / encoded
    planar, times_s = slices(
        geometry.resized((len(kz), *geometry.shape[1:])), spokes, seconds, block, None, own_angles, first
    )
    planar = np.broadcast_to(planar, (len(kz), *planar.shape[-3:]))
    heights = np.broadcast_to(kz[:, None, None, None], (*planar.shape[:-1], 1))
    order = np.argsort(times_s.ravel())
    trajectory = np.concatenate([planar, heights], -1, dtype=np.float32).reshape(-1, planar.shape[-2], 3)
    return trajectory[order], times_s.ravel()[order]


def koosh_ball(geometry, spokes, seconds=1.0, first=0):
    return golden_means(first + np.arange(spokes), max(geometry.shape)), timing(1, spokes, seconds)[0]


def prior_of(body, geometry, trajectory, times_s, encoded_shape=None):
    kspace = body.kspace(geometry, trajectory, times_s)
    return reconstruct_prior(kspace, trajectory, times_s, geometry, encoded_shape or geometry.shape)


def misfit(prior, kspace, trajectory, below=0.25):
    """The relative, density-weighted error with which the prior predicts `kspace`, `below` cycles per voxel."""
    trajectory, kspace = prior.correct(trajectory), prior.compress(kspace).astype(complex)
    coil_images = prior.image[:, None] * (1 if prior.coil_maps is None else prior.coil_maps)
    error = Finufft(prior.geometry.shape).aim(trajectory).forward(coil_images) - kspace
    weights = (radial_weights(trajectory) * (np.linalg.norm(trajectory, axis=-1) < below))[..., None, :, :]
    return np.sqrt(np.sum(weights * abs(error) ** 2) / np.sum(weights * abs(kspace) ** 2))
