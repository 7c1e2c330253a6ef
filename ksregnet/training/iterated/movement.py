"""Known motion for training: breathing that slides, a slow wobble, a local beat, and now and then a jolt."""

import torch
from torch import Tensor

from ksregnet.training.iterated.chance import Chance
from ksregnet_core.motion.filters import blur, slopes

DEEPEST_BREATH_PX = 12.0
THROUGH_PLANE_IN_2D = 0.3  # of the motion within the slice: a 2D slice is planned along the main direction


class Movement:
    """Fields are ([z, y, x], batch, z, y, x), in working pixels along all three axes, and 0 in the prior."""

    def __init__(self, chance: Chance, cavity: Tensor, slice_px: Tensor, strength: Tensor) -> None:
        self._chance = chance
        self._patterns = torch.stack(
            [
                _breathing(chance, cavity) * chance.uniform() ** 0.6 * DEEPEST_BREATH_PX,
                (chance.smooth(20, 3) + 0.2 * chance.smooth(8, 3)) * chance.log_uniform(0.05, 1.5),
                _beat(chance, slice_px) * chance.uniform(0, 4) * chance.sometimes(0.35),
                chance.normal(3).expand(-1, -1, *chance.shape) * chance.uniform(0, 5) * chance.sometimes(0.12),
            ]
        )
        self._patterns *= strength
        if chance.shape[0] == 1:
            self._patterns[:, 0] *= chance.uniform(0, THROUGH_PLANE_IN_2D) * chance.sometimes(0.8)
        pace = chance.log_uniform(0.04, 1.2)
        self._paces = torch.stack([pace, pace * chance.uniform(0.3, 2), pace * chance.uniform(1, 5)])
        self._phases = torch.stack([chance.uniform(0, 2 * torch.pi) for _ in range(3)])
        self._dwell, self._depth = chance.uniform(1, 2.5), torch.ones_like(self._phases)
        self._in_prior, self._jolted = self._levels(), chance.sometimes(0.3)
        self._phases += chance.normal(3) * 2 * chance.sometimes(0.7)
        # Slices that are measured one after another see the breath at different moments.
        order = torch.rand(1, chance.shape[0], 1, 1, device=chance.device) - 0.5
        self._lag = (order - order.mean()) * chance.uniform(0, 0.6) * chance.sometimes(0.4)
        self._window = chance.uniform() * chance.sometimes(0.6)

    def advance(self) -> tuple[Tensor, Tensor, Tensor]:
        """The next frame's field at the middle of its window; as each slice sees it; and its change over the spokes."""
        chance, before = self._chance, self._levels()
        self._phases = (
            self._phases + self._paces * (1 + 0.2 * chance.normal(3)) + chance.normal(3) * chance.sometimes(0.03)
        )
        self._depth = (self._depth + 0.1 * self._paces.clamp(max=1) * chance.normal(3)).clamp(0.5, 1.4)
        self._jolted = self._jolted ^ chance.sometimes(0.15)
        levels = self._levels()
        shares = torch.cat([levels - self._in_prior, self._jolted[None]])
        field = (self._patterns * shares[:, None]).sum(0)
        change = self._patterns[0] * (levels - before)[0]
        return field, field + change * self._lag, (change * self._window).clamp(-2, 2)

    def _levels(self) -> Tensor:
        return (0.5 + 0.5 * self._phases.cos()).clamp(min=0) ** self._dwell * self._depth


def _breathing(chance: Chance, cavity: Tensor) -> Tensor:
    direction = torch.nn.functional.normalize(chance.normal(3), dim=0)
    reach = (chance.uniform(0.5, 0.9) + chance.uniform(0.05, 0.35) * chance.smooth(32)).clamp(-0.1, 1.3)
    field = (
        direction * reach
        + chance.uniform(0, 0.2) * chance.smooth(24, 3)
        + chance.uniform(0, 0.04) * chance.smooth(8, 3)
    )
    # What has no cavity of its own gets a random one. At its wall, tissue moves along the wall and not through it.
    invented = torch.sigmoid((chance.smooth(30) + chance.uniform(0.3, 1.5)) / chance.log_uniform(0.02, 0.6))
    cavity = blur(torch.where(cavity.amax((1, 2, 3), keepdim=True) > 0.5, cavity, invented), 1.0)
    normal = torch.stack(slopes(blur(cavity, 7.0)))
    along = field[1:] - normal * (normal * field[1:]).sum(0) / (normal.square().sum(0) + 6e-4)
    sliding = torch.cat([field[:1], along]) * cavity + (1 - cavity) * chance.uniform(0, 0.2) * chance.smooth(24, 3)
    return torch.lerp(field, sliding, chance.sometimes(0.7).float())


def _beat(chance: Chance, slice_px: Tensor) -> Tensor:
    """A ball of tissue that swells and shifts, fading out gently or ending in a sharp slip."""
    axes = [
        torch.arange(count, device=chance.device) - (count - 1) * chance.uniform(0.25, 0.75) for count in chance.shape
    ]
    offset = torch.stack(torch.broadcast_tensors(axes[0].transpose(1, 3) * slice_px, axes[1].mT, axes[2]))
    offset = offset / chance.uniform(6, 18)
    ball = torch.exp(-(offset.square().sum(0) ** torch.where(chance.sometimes(0.25), 4, 1)))
    return (offset * chance.normal() + 0.6 * chance.normal(3)) * ball
