"""The networks of Figures 2 and 3, in their usual form for images of 32 by 32 pixels."""

import torch
from torch import Tensor, nn

GROWTH = 32


def _convolution(n_inputs: int, n_outputs: int, size: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(n_inputs, n_outputs, size, stride, padding=size // 2, bias=False)


def _activation(width: int) -> list[nn.Module]:
    return [nn.BatchNorm2d(width), nn.ReLU()]


def _head(width: int, n_classes: int) -> list[nn.Module]:
    return [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, n_classes)]


class _Residual(nn.Module):
    def __init__(self, n_inputs: int, width: int) -> None:
        super().__init__()
        stride = width // n_inputs
        self.change = nn.Sequential(
            _convolution(n_inputs, width, 3, stride),
            *_activation(width),
            _convolution(width, width, 3),
            nn.BatchNorm2d(width),
        )
        resizing = [_convolution(n_inputs, width, 1, stride), nn.BatchNorm2d(width)] if stride > 1 else []
        self.shortcut = nn.Sequential(*resizing)

    def forward(self, images: Tensor) -> Tensor:
        return (self.change(images) + self.shortcut(images)).relu()


class _Appending(nn.Sequential):
    def forward(self, images: Tensor) -> Tensor:
        return torch.cat([images, super().forward(images)], dim=1)


def resnet34(n_classes: int) -> nn.Sequential:
    layers, n_inputs = [_convolution(3, 64, 3), *_activation(64)], 64
    for width in [64] * 3 + [128] * 4 + [256] * 6 + [512] * 3:
        layers.append(_Residual(n_inputs, width))
        n_inputs = width
    return nn.Sequential(*layers, *_head(n_inputs, n_classes))


def densenet121(n_classes: int) -> nn.Sequential:
    width = 2 * GROWTH
    layers: list[nn.Module] = [_convolution(3, width, 3)]
    for block, depth in enumerate((6, 12, 24, 16)):
        if block:
            layers += [*_activation(width), _convolution(width, width // 2, 1), nn.AvgPool2d(2)]
            width //= 2
        for _ in range(depth):
            narrowing = [*_activation(width), _convolution(width, 4 * GROWTH, 1)]
            layers.append(
                _Appending(*narrowing, *_activation(4 * GROWTH), _convolution(4 * GROWTH, GROWTH, 3))
            )
            width += GROWTH
    return nn.Sequential(*layers, *_activation(width), *_head(width, n_classes))
