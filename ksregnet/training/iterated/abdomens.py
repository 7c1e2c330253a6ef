"""Random abdomens: not lifelike, but with the edges, vessels, textures and contrasts that real ones have."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ksregnet.training.iterated.chance import Chance
from ksregnet_core.motion.fields import identity

SLICE_MM, SLICES = 2.0, 56
ORGANS = 7


def abdomen(side: int, pixel_mm: float, device: torch.device) -> Tensor:
    """([image, cavity], z, y, x). The cavity is what slides inside the body wall. Each slice averages 6 mm."""
    chance = Chance(1, (SLICES + 2, side, side), device, SLICE_MM / pixel_mm)
    _, y, x = identity(chance.shape, device)[0]
    power = chance.uniform(2, 4)
    radius = ((y / chance.uniform(0.6, 1.5)).abs() ** power + (x / chance.uniform(0.5, 0.95)).abs() ** power) ** (
        1 / power
    )
    radius = radius + 0.04 * chance.smooth(30) + 0.006 * chance.smooth(6)
    cavity = _inside(chance.uniform(0.76, 0.88) - radius, 0.004)

    muscle = chance.uniform(0.08, 0.35) * (1 + 0.15 * chance.smooth(2))
    fat = chance.log_uniform(0.15, 1.2)
    wall = torch.lerp(muscle, fat.expand_as(muscle), _inside(chance.smooth(4) - 1.2, 0.15))
    wall = torch.lerp(wall, fat * (1 + 0.05 * chance.smooth(3)), _inside(radius - chance.uniform(0.88, 0.98), 0.004))
    image = torch.lerp(wall, _organs(chance, fat), cavity) * _inside(1 - radius, 0.004)
    return F.avg_pool3d(torch.cat([image.clamp(min=0), cavity]), (3, 1, 1), 1)


def _organs(chance: Chance, fat: Tensor) -> Tensor:
    bowel = _inside(chance.smooth(5) + 0.4 * chance.smooth(2) + 0.3, 0.1)
    image = torch.lerp(fat * 0.8, chance.uniform(0.05, 0.6) * (1 + 0.3 * chance.smooth(3)), bowel)
    for organ in range(ORGANS):
        sigma = (8, 10, 14, 18, 24, 32, 40)[organ]
        depth = (chance.smooth(sigma) + 0.05 * chance.smooth(5) - chance.uniform(0.3, 1.3) + 0.1 * organ) * sigma
        lung = organ == ORGANS - 2
        level = chance.uniform(0.01, 0.05) if lung else chance.log_uniform(0.1, 0.6 if organ > 3 else 1.0)
        tissue = level * (1 + chance.uniform(0, 0.1) * chance.smooth(1.5) + chance.uniform(0, 0.1) * chance.smooth(6))
        if organ > 3:
            vessels = torch.maximum(
                _tubes(chance, 16, chance.uniform(1, 3.5)), _tubes(chance, 7, chance.uniform(0.4, 1.3))
            )
            tissue = torch.lerp(tissue, (level + 0.08) * chance.log_uniform(0.3, 4), vessels)
            tissue = torch.lerp(tissue, level * chance.log_uniform(0.4, 2.5), _inside(chance.smooth(7) - 2.1, 0.05))
        outline = 1 - chance.uniform(-0.5, 1) * torch.exp(-(depth**2))
        image = torch.lerp(image, tissue, _inside(depth, 0.3)) * outline
    return image


def _tubes(chance: Chance, sigma: float, radius_px: Tensor) -> Tensor:
    """Two smooth fields both cross zero along winding lines."""
    distance = chance.smooth(sigma, 2).square().sum(0).sqrt() * sigma * 1.4
    return _inside(radius_px * (1 + 0.4 * chance.smooth(20)) - distance, 0.4)


def _inside(depth: Tensor, width: float) -> Tensor:
    return torch.sigmoid(depth / width)
