"""The convolution, and the normalisation layers with Keras's constants."""

import torch
from torch import Tensor, nn

_EPSILON = 1e-3


class ChannelsLastConv(nn.Conv2d):
    """Runs channels-last, however its kernel is stored and whatever the layout of the images."""

    def channels_last_kernel(self) -> Tensor:
        return self.weight.to(memory_format=torch.channels_last)

    def forward(self, input: Tensor) -> Tensor:
        maps: Tensor = self._conv_forward(input, self.channels_last_kernel(), self.bias)
        return maps


class BatchNorm(nn.BatchNorm2d):
    def __init__(self, maps: int) -> None:
        super().__init__(maps, eps=_EPSILON, momentum=0.01)

    def forward(self, input: Tensor) -> Tensor:
        if self.training and input.numel() == self.num_features:
            # PyTorch refuses one value a map. Two copies of it have the same statistics.
            return super().forward(input.repeat(2, 1, 1, 1))[:1]
        return super().forward(input)


class InstanceNorm(nn.GroupNorm):
    """Written out, because PyTorch's own kernels are slow on channels-last maps."""

    def __init__(self, maps: int) -> None:
        super().__init__(maps, maps, eps=_EPSILON)

    def forward(self, input: Tensor) -> Tensor:
        centred = input - input.mean(dim=(2, 3), keepdim=True)
        variance = centred.square().mean(dim=(2, 3), keepdim=True)
        scale = self.weight[:, None, None] * (variance + self.eps).rsqrt()
        return torch.addcmul(self.bias[:, None, None], centred, scale)
