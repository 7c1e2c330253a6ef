"""Changes in an image that are not motion, and that a tracker must not follow."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ksregnet.training.iterated.chance import Chance
from ksregnet_core.motion.filters import blur, slopes

WIDEST_VESSEL_PX = 7


class Unrest:
    """`vascular` says which scans of the batch may have their vessels changed."""

    def __init__(self, chance: Chance, vascular: Tensor) -> None:
        self._chance, self.level = chance, chance.uniform() ** 2
        self._inflow = vascular * chance.uniform(0.1, 0.6) * chance.sometimes(0.7)
        self._lasting, self._pulsing = chance.smooth(5), chance.smooth(3)
        self._slant = chance.smooth(5, 2) * chance.uniform(0, 0.8)

    def disturb(self, image: Tensor) -> Tensor:
        """Detail flickers, brightness sways, patches come and go, and vessels change."""
        chance = self._chance
        flicker = 0.3 * (chance.smooth(5) + self._lasting) * (image - blur(image, 2.0))
        patches = (chance.smooth(4).abs() - 2.2).clamp(min=0) * chance.normal() + 0.05 * chance.smooth(16)
        return image + self.level * (flicker + patches * image) + self._vessel_change(image)

    def _vessel_change(self, image: Tensor) -> Tensor:
        """Inflowing blood brightens with the pulse. A vessel that crosses the slice at a slant seems to move alone."""
        chance, vessels = self._chance, image - _brightest(-_brightest(-image))
        pulse = 0.7 * self._lasting + 0.7 * self._pulsing * chance.normal() + 0.4 * chance.smooth(2)
        down, right = slopes(vessels)
        slip = down * self._slant[0] + right * self._slant[1]
        return vessels * (self._inflow * pulse).clamp(max=1).expm1() + self._inflow * slip


def saturation(chance: Chance) -> Tensor:
    """The share of the signal that a crossing slice takes away: a line that stays put while the tissue moves."""
    rows, columns = (torch.arange(count, device=chance.device) - count / 2 for count in chance.shape[1:])
    angle = chance.uniform(0, torch.pi)
    distance = rows[:, None] * angle.cos() + columns * angle.sin() + 15 * chance.normal()
    profile = (distance / chance.uniform(1, 4)).square().clamp(max=30).neg().exp()
    return profile * chance.uniform(0.1, 0.7) * chance.sometimes(0.35)


def _brightest(image: Tensor) -> Tensor:
    """Within a vessel's width of each pixel."""
    reach = WIDEST_VESSEL_PX // 2
    padded = F.pad(image, (reach,) * 4, "replicate")
    return padded.unfold(-2, WIDEST_VESSEL_PX, 1).amax(-1).unfold(-1, WIDEST_VESSEL_PX, 1).amax(-1)
