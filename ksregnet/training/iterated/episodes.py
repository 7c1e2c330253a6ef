"""A batch of simulated scans: a prior, then as many frames of spokes as are asked for, with the truth."""

from typing import NamedTuple

import torch
from torch import Tensor

from ksregnet.training.iterated.bank import ABDOMEN, CINE, PAIR, SIDE, Bank
from ksregnet.training.iterated.chance import Chance
from ksregnet.training.iterated.movement import Movement
from ksregnet.training.iterated.unrest import Unrest, saturation
from ksregnet_core.encoding.density import radial_weights
from ksregnet_core.encoding.torch_backends import fastest
from ksregnet_core.encoding.trajectories import GOLDEN_ANGLE, golden_angle
from ksregnet_core.methods.iterated.formulas import sample_weight, streaks, taper
from ksregnet_core.methods.iterated.model import Measurement, split_anatomy
from ksregnet_core.methods.iterated.passes import CONTRAST_SIGMA, at_rest
from ksregnet_core.motion.fields import centres, components
from ksregnet_core.motion.filters import blur, resize, slopes

TYPICAL_SLICE_PX = 2.6
FEWEST_SPOKES = 3


class Protocol:
    """The sizes that the scans of one batch share."""

    def __init__(self, batch: int, shape: tuple[int, int, int], coils: int, spokes: int, device: torch.device) -> None:
        self.batch, self.shape, self.coils, self.spokes = batch, shape, coils, spokes
        spoke = golden_angle([0], max(shape))
        self.radii, self.density = (torch.from_numpy(x).to(device) for x in (spoke[0, :, 0], radial_weights(spoke)))
        self._counts = torch.tensor(shape[:0:-1], device=device)  # of pixels, along kx and ky
        self.encoding = fastest((batch * shape[0], *shape[1:]), device, volumetric=False)

    def weigh(self, trajectory: Tensor, kspace: Tensor, density: Tensor) -> Measurement:
        """As `Spokes.measure` does, for a batch that lies on the working grid already."""
        weights = sample_weight(trajectory[..., 0], trajectory[..., 1], density)
        cells = ((trajectory[..., 1:2, :] - trajectory[..., :1, :]) * self._counts).norm(dim=-1)
        overshoot = weights * (self.shape[1] * self.shape[2]) / cells
        weighted, total = (x.reshape(self.batch, -1).sum(1) for x in (weights * overshoot, weights))
        roots = weights[:, None].sqrt()
        return Measurement(trajectory, kspace * roots, roots, streaks(weighted / total, self.coils))


class Truth(NamedTuple):
    field: Tensor  # (batch, component, z, y / 2, x / 2), in working pixels
    tissue: Tensor  # (batch, z, y / 2, x / 2): how much the field matters
    image: Tensor  # (batch, z, y, x): the magnitude that was measured, without noise
    contrast: Tensor  # (batch, z, y, x)
    contour: Tensor  # (batch, z, y, x)
    known: Tensor  # (batch, 1, 1, 1): 0 where the heart's own motion comes on top of `field`
    contoured: Tensor  # (batch, 1, 1, 1)
    slice_px: Tensor  # (batch, 1, 1, 1): the slice spacing in working pixels


class Episode:
    """`shares` are those of abdomens, pairs and cines. `estimate` is the tracker's, carried from frame to frame."""

    def __init__(self, bank: Bank, protocol: Protocol, shares: tuple[float, float, float]) -> None:
        self._bank, self.protocol = bank, protocol
        chance = self._chance = Chance(protocol.batch, protocol.shape, bank.device, TYPICAL_SLICE_PX)
        series = self._series = bank.draw(protocol.batch, shares)
        made_up = series.kind == ABDOMEN
        self._beating = ~made_up & ((series.kind == CINE) | chance.sometimes(0.7 if protocol.shape[0] == 1 else 0.5))
        self._phase = self._prior_phase = (chance.uniform() * series.phases).floor() * chance.sometimes(0.4)
        self._phases_a_frame = chance.uniform(0.6, 2.5)
        self._place()

        rows, columns = protocol.shape[1:]
        fine = self._read(2 * rows, 2 * columns, torch.zeros(3, 1, 1, 1, 1, device=bank.device))
        strength = torch.where(self._beating, 0.5 * chance.sometimes(0.4), 1.0)
        self._movement = Movement(chance, resize(fine[1], protocol.shape) * made_up, self._slice_px, strength)
        self._choose_scanner()
        grain = blur(torch.randn(2, *fine.shape[1:], device=bank.device), 1.0) * chance.log_uniform(0.002, 0.06)
        table = self._signal(fine[0], resize(self._shading, fine.shape[2:])) + torch.complex(*grain)
        anatomy, self._brightness = split_anatomy(table, self._maps)
        self.anatomy = anatomy._replace(table=torch.cat([anatomy.table, fine[1][:, None]], 1))
        self.estimate = at_rest(self.anatomy, protocol.shape[0])

    def next_frame(self) -> tuple[Measurement, Truth]:
        chance, series, (slices, rows, columns) = self._chance, self._series, self.protocol.shape
        other_end = torch.where(chance.sometimes(0.85), 1 - self._prior_phase, self._prior_phase)
        later = torch.where(series.kind == PAIR, other_end, self._phase + self._phases_a_frame)
        self._phase = torch.where(self._beating, later, self._phase)
        field, as_seen, sweep = self._movement.advance()
        image, contour = self._read(rows, columns, as_seen)
        signal = self._signal(self._unrest.disturb(image), self._shading) / self._brightness[:, None, None, None]
        measured = self._measure(signal * (1 + 0.1j * self._unrest.level * chance.smooth(30)), sweep)
        image, coarse = signal.abs() * self.anatomy.shading, (slices, rows // 2, columns // 2)
        down, right = slopes(image)
        return measured, Truth(
            field=resize(field[-components(coarse) :], coarse).transpose(0, 1),
            tissue=resize((blur(image, 3.0) * 12).clamp(0.1, 1) * self.anatomy.shading.clamp(0.1, 1), coarse),
            image=image,
            contrast=(blur(down**2 + right**2, CONTRAST_SIGMA) + 0.015**2).sqrt(),
            contour=contour,
            known=(~self._beating).float(),
            contoured=(self._beating & (series.kind == PAIR)).float(),
            slice_px=self._slice_px,
        )

    def _place(self) -> None:
        """Turn, mirror, zoom and shift each subject, and pick its slices."""
        chance, series, slices = self._chance, self._series, self.protocol.shape[0]
        made_up = series.kind == ABDOMEN
        turn, mirror = chance.uniform(0, 2 * torch.pi), torch.where(chance.sometimes(0.5), -1, 1)
        zoom = chance.log_uniform(0.8, 1.15) * 4 / SIDE
        tall, wide = zoom * chance.uniform(0.93, 1.07), zoom * mirror
        self._to_bank = (tall * turn.cos(), -wide * turn.sin(), tall * turn.sin(), wide * turn.cos())
        self._shift = 0.12 * chance.normal(2)
        stride = torch.where(made_up, chance.uniform(2, 5), 1.0)
        self._slice_px = torch.where(made_up, stride * 0.75, 3.2)
        first = (chance.uniform() * (series.depth - stride * (slices - 1))).floor()
        order = torch.arange(slices, device=chance.device)[:, None, None]
        backwards = chance.sometimes(0.5)
        self._z = first + stride * torch.where(backwards, slices - 1 - order, order)
        self._z_per_px = torch.where(backwards, -stride, stride) / self._slice_px

    def _read(self, rows: int, columns: int, field: Tensor) -> Tensor:
        (a, b, c, d), device = self._to_bank, self._chance.device
        y = centres(rows, device)[:, None] * (self.protocol.shape[1] / 2) + field[1]
        x = centres(columns, device) * (self.protocol.shape[2] / 2) + field[2]
        z, phase = self._z + field[0] * self._z_per_px, self._phase.round() % self._series.phases
        return self._bank.read(self._series, phase, z, a * y + b * x + self._shift[0], c * y + d * x + self._shift[1])

    def _choose_scanner(self) -> None:
        """Contrast, shading, phase, coils, the field of view, noise and the number of spokes."""
        chance, protocol = self._chance, self.protocol
        self._gamma, self._tissue_phase = chance.uniform(0.6, 1.2), chance.normal() * chance.sometimes(0.5)
        # A volume takes a heartbeat or so to measure, shows its vessels' course, and has no slice crossing it.
        one_slice = ~self._beating & (protocol.shape[0] == 1)
        self._shading = torch.exp(chance.uniform(0, 0.4) * chance.smooth(32)) * (1 - one_slice * saturation(chance))
        self._unrest = Unrest(chance, one_slice)
        y, x = (centres(count, chance.device) for count in protocol.shape[1:])
        covered = [(chance.uniform(0.75, 1.6) - at.abs()).mul(len(at) / 2).clamp(0, 1) for at in (y, x)]
        coils = torch.complex(*chance.smooth(40, 2, protocol.coils)).movedim(0, 2)
        coils = (
            coils / torch.linalg.vector_norm(coils, dim=2, keepdim=True) if protocol.coils > 1 else coils.new_ones(())
        )
        phase = torch.exp(1j * chance.uniform(0, 0.8) * chance.smooth(40))
        self._maps = coils * (covered[0].mT * covered[1] * phase)[:, :, None]
        self._noise = chance.log_uniform(0.001, 0.025)
        fewer = chance.uniform(FEWEST_SPOKES, protocol.spokes + 1).floor()
        self._spokes = torch.where(chance.sometimes(0.5), fewer, protocol.spokes)
        own_angles = torch.rand(protocol.batch, protocol.shape[0], 1, 1, device=chance.device) * chance.sometimes(0.3)
        self._angle = chance.uniform(0, 2 * torch.pi) + own_angles * torch.pi

    def _signal(self, image: Tensor, shading: Tensor) -> Tensor:
        magnitude = (image.clamp(min=0) + 0.01) ** self._gamma - 0.01**self._gamma
        return torch.polar(magnitude * shading, self._tissue_phase * magnitude)

    def _measure(self, signal: Tensor, sweep: Tensor) -> Measurement:
        """The tissue moves by `sweep` between the first spoke and the last."""
        protocol = self.protocol
        spoke = torch.arange(protocol.spokes, device=signal.device)[:, None]
        angles, self._angle = self._angle + spoke * GOLDEN_ANGLE, (self._angle + self._spokes * GOLDEN_ANGLE) % torch.pi
        trajectory = torch.stack([angles.cos() * protocol.radii, angles.sin() * protocol.radii], -1).flatten(0, 1)
        density = (protocol.density * (spoke < self._spokes) / self._spokes).expand(-1, protocol.shape[0], -1, -1)
        down, right = slopes(signal)
        encoding = protocol.encoding.aim(trajectory)
        middle, change = (
            encoding.forward((self._maps * image[:, :, None]).flatten(0, 1))
            for image in (signal, down * sweep[1] + right * sweep[2])
        )
        kspace = middle + change * ((spoke + 0.5) / self._spokes - 0.5).repeat_interleave(protocol.shape[0], 0)
        pixels = protocol.shape[1] * protocol.shape[2]
        level = self._noise.repeat_interleave(protocol.shape[0], 0) * (2 * pixels) ** 0.5
        window = taper(trajectory)
        kspace = kspace + torch.randn_like(kspace) * level * (window[..., 0] * window[..., 1])[:, None]
        return protocol.weigh(trajectory, kspace, density.flatten(0, 1))
