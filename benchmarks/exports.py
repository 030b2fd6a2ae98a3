"""PyTorch modules with random weights, to export as ONNX."""

import warnings
from collections.abc import Sequence

import torch
from torch import Tensor, nn

# MobileNetV3-Large, from its paper. For each block: its window, its inner and output channels,
# whether it has a squeeze-and-excitation, and its stride. The first six have ReLU.
_MOBILE = [
    (3, 16, 16, 0, 1), (3, 64, 24, 0, 2), (3, 72, 24, 0, 1), (5, 72, 40, 1, 2), (5, 120, 40, 1, 1),
    (5, 120, 40, 1, 1), (3, 240, 80, 0, 2), (3, 200, 80, 0, 1), (3, 184, 80, 0, 1),
    (3, 184, 80, 0, 1), (3, 480, 112, 1, 1), (3, 672, 112, 1, 1), (5, 672, 160, 1, 2),
    (5, 960, 160, 1, 1), (5, 960, 160, 1, 1),
]  # fmt: skip


class _Residual(nn.Module):
    def __init__(self, body: list[nn.Module], skip: Sequence[nn.Module] = ()) -> None:
        super().__init__()
        self.body, self.skip = nn.Sequential(*body), nn.Sequential(*skip)

    def forward(self, x: Tensor) -> Tensor:
        return self.body(x) + self.skip(x)


class _Excitation(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        few = -(-channels // 32) * 8
        layers = nn.Conv2d(channels, few, 1), nn.ReLU(), nn.Conv2d(few, channels, 1)
        self.gate = nn.Sequential(nn.AdaptiveAvgPool2d(1), *layers, nn.Hardsigmoid())

    def forward(self, x: Tensor) -> Tensor:
        return x * self.gate(x)


def _normal(
    before: int, after: int, size: int, stride: int = 1, groups: int = 1
) -> list[nn.Module]:
    norm = nn.BatchNorm2d(after)
    for values in (norm.weight.data, norm.bias.data, norm.running_mean, norm.running_var):
        values.uniform_(0.5, 1.5)
    return [nn.Conv2d(before, after, size, stride, size // 2, groups=groups, bias=False), norm]


def resnet(blocks: list[int], width: int = 64, *, bottleneck: bool = False) -> nn.Module:
    """ResNet-18 has the blocks `[2, 2, 2, 2]`, and ResNet-50 has `[3, 4, 6, 3]` bottlenecks."""
    torch.manual_seed(0)
    layers, before = [*_normal(3, width, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)], width
    for stage, count in enumerate(blocks):
        inner = width << stage
        after = 4 * inner if bottleneck else inner
        for stride in [2 if stage else 1, *[1] * (count - 1)]:
            body = [*_normal(before, inner, 1), nn.ReLU()] if bottleneck else []
            body += [*_normal(inner if bottleneck else before, inner, 3, stride), nn.ReLU()]
            body += _normal(inner, after, 1 if bottleneck else 3)
            skip = _normal(before, after, 1, stride) if before != after else []
            layers, before = [*layers, _Residual(body, skip), nn.ReLU()], after
    pooled = nn.AdaptiveAvgPool2d(1), nn.Flatten()
    return nn.Sequential(*layers, *pooled, nn.Linear(before, 1000)).eval()


def mobilenet_v3() -> nn.Module:
    torch.manual_seed(0)
    layers, before = [*_normal(3, 16, 3, 2), nn.Hardswish()], 16
    for place, (size, inner, after, excites, stride) in enumerate(_MOBILE):
        activation = nn.ReLU() if place < 6 else nn.Hardswish()
        body = [*_normal(before, inner, 1), activation] if inner != before else []
        body += [*_normal(inner, inner, size, stride, inner), activation]
        body += [*([_Excitation(inner)] if excites else []), *_normal(inner, after, 1)]
        layers += [_Residual(body)] if (before, stride) == (after, 1) else body
        before = after
    layers += [*_normal(before, 960, 1), nn.Hardswish(), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    return nn.Sequential(
        *layers, nn.Linear(960, 1280), nn.Hardswish(), nn.Linear(1280, 1000)
    ).eval()


class _Recurrent(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.mix = nn.Linear(width, width)

    def forward(self, rows: Tensor, turns: Tensor) -> tuple[Tensor, Tensor]:
        state, states = rows[0], []
        for place in range(rows.size(0)):
            state = torch.tanh(self.mix(state) + rows[place])
            states.append(state)
        for _ in range(int(turns)):
            state = self.mix(state) if bool(state.sum() > 0) else state + rows.mean(0)
        return torch.stack(states), state


def scripted_loop(width: int) -> nn.Module:
    """One loop gathers a list. The other has a branch, and as many turns as an input says."""
    torch.manual_seed(0)
    with warnings.catch_warnings(action="ignore"):
        return torch.jit.script(_Recurrent(width).eval())
