"""PyTorch modules with random weights, to export as ONNX."""

import warnings

import torch
from torch import Tensor, nn


class _Residual(nn.Module):
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        stride = after // before
        self.body = nn.Sequential(
            *_normal(before, after, 3, stride), nn.ReLU(), *_normal(after, after, 3, 1)
        )
        self.skip = nn.Sequential(*_normal(before, after, 1, stride) if stride > 1 else ())

    def forward(self, x: Tensor) -> Tensor:
        return torch.relu(self.body(x) + self.skip(x))


def _normal(before: int, after: int, size: int, stride: int) -> list[nn.Module]:
    norm = nn.BatchNorm2d(after)
    for values in (norm.weight.data, norm.bias.data, norm.running_mean, norm.running_var):
        values.uniform_(0.5, 1.5)
    return [nn.Conv2d(before, after, size, stride, size // 2, bias=False), norm]


def resnet(blocks: list[int], width: int = 64) -> nn.Module:
    """With `[2, 2, 2, 2]` it has the layers of ResNet-18."""
    torch.manual_seed(0)
    widths = [width << stage for stage, count in enumerate(blocks) for _ in range(count)]
    return nn.Sequential(
        *_normal(3, width, 7, 2),
        nn.ReLU(),
        nn.MaxPool2d(3, 2, 1),
        *map(_Residual, [width, *widths], widths),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(widths[-1], 1000),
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
