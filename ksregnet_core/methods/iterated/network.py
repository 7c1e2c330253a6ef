"""The U-Net of one pass. Its convolutions lie within slices; a volume adds layers that mix neighbouring slices."""

import torch
from torch import nn

from ksregnet_core.methods.iterated.formulas import Value
from ksregnet_core.methods.iterated.layers import Conv, SliceMix, Steps

IN_PLANE_FEATURES, THROUGH_PLANE_FEATURES, CONTEXT, MEMORY, OUTPUTS = 8, 6, 8, 16, 13
COARSEST = 16  # working pixels in one pixel of the lowest level
ON_TENSORS = Steps()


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
        self, features: Value, across: Value | None, context: Value, memory: Value, slices: int, on: Steps = ON_TENSORS
    ) -> tuple[Value, Value]:
        """Features are at level 1, context and the outputs at level 2, and the memory and the notes for it at 4."""
        conv, mix = on.convolved, on.mixed
        x2 = on.taken_in(self.in_plane, features)
        if across is not None:
            x2 = on.summed(x2, on.taken_in(self.through_plane, across), linear=True)
        x2 = on.summed(x2, on.taken_in(self.context, context))
        x4 = conv(self.at4, on.beside(mix(self.mix_down4, conv(self.down4, x2), slices), memory))
        x8 = conv(self.at8, mix(self.mix_down8, conv(self.down8, x4), slices))
        x16 = mix(self.mix_down16, conv(self.down16, x8), slices)
        x16 = mix(self.mix_at16, on.with_overall(conv(self.at16, x16), x16, self.overall, slices), slices)
        x8 = on.with_doubled(x8, mix(self.mix_up16, conv(self.up16, x16), slices))
        x4 = on.with_doubled(x4, mix(self.mix_up8, conv(self.up8, x8), slices))
        x2 = on.with_doubled(x2, conv(self.up4, x4))
        return conv(self.head, conv(self.up2, x2)), conv(self.remember, x4)
