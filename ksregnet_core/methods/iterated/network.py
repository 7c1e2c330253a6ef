"""The U-Net of one pass. Its convolutions lie within slices; a volume adds layers that mix neighbouring slices."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from ksregnet_core.methods.iterated.layers import Conv, SliceMix, activate, add_doubled

IN_PLANE_FEATURES, THROUGH_PLANE_FEATURES, CONTEXT, MEMORY, OUTPUTS = 8, 6, 8, 16, 13
COARSEST = 16  # working pixels in one pixel of the lowest level


class UpdateNetwork(nn.Module):
    """Slices lie along the batch axis. A number in a name is the size of that level's pixels, in working pixels."""

    def __init__(self) -> None:
        super().__init__()
        self.in_plane = Conv(IN_PLANE_FEATURES, 32, (4, 4), 2, linear=True)
        self.through_plane = Conv(THROUGH_PLANE_FEATURES, 32, (2, 2), 2, linear=True)
        self.context = Conv(CONTEXT, 32, (1, 1), linear=True)
        self.down4, self.mix_down4, self.at4 = Conv(32, 48, stride=2), SliceMix(48), Conv(48 + MEMORY, 48)
        self.down8, self.mix_down8, self.at8 = Conv(48, 64, stride=2), SliceMix(64), Conv(64, 64)
        self.down16, self.mix_down16 = Conv(64, 96, stride=2), SliceMix(96)
        self.overall, self.at16, self.mix_at16 = nn.Linear(96, 96), Conv(96, 96, linear=True), SliceMix(96)
        self.up16, self.mix_up16 = Conv(96, 64), SliceMix(64)
        self.up8, self.mix_up8 = Conv(64, 48), SliceMix(48)
        self.up4, self.up2 = Conv(48, 32), Conv(32, 16)
        self.remember, self.head = Conv(48, 2 * MEMORY, (1, 1), linear=True), Conv(16, OUTPUTS, linear=True)
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(
        self,
        features: Tensor,
        across: Tensor | None,
        context: Tensor,
        memory: Tensor,
        slices: int,
        add_doubled: Callable[[Tensor, Tensor], Tensor] = add_doubled,
    ) -> tuple[Tensor, Tensor]:
        """Features are at level 1, context and the outputs at level 2, and the memory and the notes for it at 4."""
        x2 = self.in_plane(self._taken_in(features)).add_(self.context(self._taken_in(context)))
        x2 = activate(x2 if across is None else x2.add_(self.through_plane(self._taken_in(across))))
        x4 = self.at4(torch.cat([self.mix_down4.across(self.down4(x2), slices), memory.to(x2.dtype)], 1))
        x8 = self.at8(self.mix_down8.across(self.down8(x4), slices))
        x16 = self.mix_down16.across(self.down16(x8), slices)
        overall = self.overall(x16.unflatten(0, (-1, slices)).mean((1, 3, 4)))[..., None, None]
        x16 = self.at16(x16) + (overall if len(overall) == 1 else overall.repeat_interleave(slices, 0))
        x16 = self.mix_at16.across(activate(x16), slices)
        x8 = add_doubled(x8, self.mix_up16.across(self.up16(x16), slices))
        x4 = add_doubled(x4, self.mix_up8.across(self.up8(x8), slices))
        x2 = add_doubled(x2, self.up4(x4))
        return self.head(self.up2(x2)), self.remember(x4)

    def _taken_in(self, x: Tensor) -> Tensor:
        return x.to(self.head.weight.dtype).contiguous(memory_format=torch.channels_last)
