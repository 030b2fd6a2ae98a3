"""Each operator in PyTorch. Where people write it in several ways, all of them compete."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.nn import functional

from autotune.compiler.workloads.workload import Workload
from benchmarks.pipelines import BINOMIAL, heat_step, smooth_round

Form = Callable[..., Any]


def _nearest_by_products(points: Any, centres: Any) -> Any:
    return torch.addmm((centres * centres).sum(1), points, centres.T, alpha=-2).argmin(1)


def _add_rms_norm(x: Any, residual: Any, weight: Any, eps: float) -> Any:
    h = x + residual
    return functional.rms_norm(h, weight.shape, weight, eps), h


def _causal_softmax(scores: Any, scale: float) -> Any:
    later = torch.ones(scores.shape[1:], dtype=torch.bool, device=scores.device).triu(1)
    return (scores * scale).masked_fill(later, -torch.inf).softmax(2)


def _group_norm(x: Any, weight: Any, eps: float) -> Any:
    return functional.group_norm(x.flatten(1, 2), x.shape[1], weight.flatten(), eps=eps).view(
        x.shape
    )


def _quantize(x: Any) -> Any:
    scale = x.abs().amax(1) / 127
    return (x / scale[:, None]).round().to(torch.int8), scale


def _standardize(x: Any) -> Any:
    return functional.batch_norm(x, None, None, training=True, eps=1e-30)


def _gated_mlp(x: Any, gate: Any, up: Any, down: Any) -> Any:
    return (functional.silu(x @ gate) * (x @ up)) @ down


def _distances_by_products(a: Any, b: Any) -> Any:
    squares = (a * a).sum(1)[:, None] + (b * b).sum(1)
    return torch.addmm(squares, a, b.T, alpha=-2).clamp_min(0).sqrt()


def _recurrence_by_doubling(a, b):
    for power in range((a.shape[1] - 1).bit_length()):
        shift = (1 << power, -(1 << power))
        a, b = a * functional.pad(a, shift, value=1), b + a * functional.pad(b, shift)
    return b


def _attention(q: Any, k: Any, v: Any, causal: bool, **_: Any) -> Any:
    attend = functional.scaled_dot_product_attention
    return attend(q, k, v, is_causal=causal, enable_gqa=q.shape[1] != k.shape[1])


def _correlate(x: Any, weights: Any, axis: int) -> Any:
    length = x.shape[axis] - len(weights) + 1
    return sum(weights[k] * x.narrow(axis, k, length) for k in range(len(weights)))


def _blur_by_convolutions(image: Any, weights: Any) -> Any:
    across = functional.conv2d(image[None], weights.view(1, 1, 1, -1))
    return functional.conv2d(across, weights.view(1, 1, -1, 1))[0]


def _harris(image: Any, k: float) -> Any:
    def window(x: Any) -> Any:
        height, width = x.shape[0] - 2, x.shape[1] - 2
        return sum(x[i : i + height, j : j + width] for i in range(3) for j in range(3))

    down, across = (_correlate(image, (1, 2, 1), axis) for axis in (0, 1))
    ix, iy = (down[:, 2:] - down[:, :-2]) / 8, (across[2:] - across[:-2]) / 8
    sxx, syy, sxy = window(ix * ix), window(iy * iy), window(ix * iy)
    return sxx * syy - sxy * sxy - k * (sxx + syy) ** 2


def _binomial_by_slices(image: Any) -> Any:
    return _correlate(_correlate(functional.pad(image, (2, 2, 2, 2)), BINOMIAL, 2), BINOMIAL, 1)


def _binomial_by_convolutions(image: Any) -> Any:
    channels = len(image)
    weights = image.new_tensor(BINOMIAL).repeat(channels, 1, 1)
    across = functional.conv2d(image, weights[:, :, None], padding=(0, 2), groups=channels)
    return functional.conv2d(across, weights[..., None], padding=(2, 0), groups=channels)


def _unsharp(blurred: Form, image: Any, detail: float, contrast: float) -> Any:
    fine = blurred(image)
    return image + detail * (image - fine) + contrast * (fine - blurred(fine))


def _smooth(image: Any, rounds: int) -> Any:
    for _ in range(rounds):
        image = smooth_round(image)
    return image


def _heat(u: Any, steps: int, rate: float) -> Any:
    for _ in range(steps):
        u = heat_step(u, rate)
    return u


_FORMS: dict[str, list[Form]] = {
    "layer_norm": [lambda x, w, b, eps, axis: functional.layer_norm(x, w.shape, w, b, eps)],
    "rms_norm": [lambda x, w, eps, axis: functional.rms_norm(x, w.shape, w, eps)],
    "topk": [lambda x, k, axis: tuple(torch.topk(x, k, axis))],
    "nearest": [
        lambda p, c: ((p[:, None] - c[None]) ** 2).sum(2).argmin(1),
        lambda p, c: torch.cdist(p, c).argmin(1),
        _nearest_by_products,
    ],
    "cross_entropy": [partial(functional.cross_entropy, reduction="none")],
    "add_rms_norm": [_add_rms_norm],
    "cosine": [
        functional.cosine_similarity,
        lambda a, b: (a * b).sum(1) * ((a * a).sum(1) * (b * b).sum(1)).rsqrt(),
    ],
    "swiglu": [lambda x: functional.silu(x.chunk(2, 1)[0]) * x.chunk(2, 1)[1]],
    "group_norm": [_group_norm],
    "causal_softmax": [_causal_softmax],
    "kl_divergence": [lambda p, q: (p * (p / q).log()).sum(1)],
    "embedding_bag": [
        lambda table, ids: functional.embedding_bag(ids, table, mode="mean"),
        lambda table, ids: functional.embedding(ids, table).mean(1),
        lambda table, ids: table[ids].mean(1),
    ],
    "kernel_density": [
        lambda p, s: (-0.5 * ((p[:, None] - s[None]) ** 2).sum(2)).exp().mean(1),
        lambda p, s: (-0.5 * torch.cdist(p, s) ** 2).exp().mean(1),
    ],
    "standardize": [_standardize, lambda x: (x - x.mean(0)) / x.std(0, correction=0)],
    "quantize": [_quantize],
    "matmul": [torch.matmul],
    "conv2d": [functional.conv2d],
    "dense_gelu": [lambda x, weight, bias: functional.gelu(torch.addmm(bias, x, weight))],
    "gated_mlp": [_gated_mlp],
    "transpose": [
        lambda x: x.T.contiguous(),
        lambda x: x.new_empty(x.shape[::-1]).copy_(x.T),
        lambda x: torch.transpose_copy(x, 0, 1),
    ],
    "distances": [
        lambda a, b: torch.cdist(a, b),
        lambda a, b: torch.cdist(a, b, compute_mode="donot_use_mm_for_euclid_dist"),
        lambda a, b: ((a[:, None] - b[None]) ** 2).sum(2).sqrt(),
        lambda a, b: torch.linalg.vector_norm(a[:, None] - b[None], dim=2),
        _distances_by_products,
    ],
    "attention": [_attention],
    "cumsum": [lambda x, axis=0: x.cumsum(axis)],
    "recurrence": [_recurrence_by_doubling],
    "histogram": [
        lambda ids, bins: torch.bincount(ids, minlength=bins),
        lambda ids, bins: (t := ids.new_zeros(bins)).index_add_(0, ids, t.new_ones(len(ids))),
    ],
    "segment_sum": [
        lambda ids, x, segments: x.new_zeros(segments, x.shape[1]).index_add_(0, ids, x),
        lambda ids, x, segments: x.new_zeros(segments, x.shape[1]).scatter_add_(
            0, ids[:, None].expand_as(x), x
        ),
    ],
    "blur": [lambda x, w: _correlate(_correlate(x, w, 1), w, 0), _blur_by_convolutions],
    "harris": [_harris],
    "unsharp": [partial(_unsharp, way) for way in (_binomial_by_slices, _binomial_by_convolutions)],
    "smooth": [_smooth],
    "heat": [_heat],
}


def torch_forms(workload: Workload) -> list[Form]:
    name, options = workload.name, workload.options
    if name in _FORMS:
        return [partial(form, **options) for form in _FORMS[name]]
    named = {"dim": options["axis"]} if "axis" in options else {}
    if name in ("var", "std"):
        named["correction"] = options.get("ddof", 0)
    function = getattr(torch, {"max": "amax", "min": "amin"}.get(name, name))
    return [lambda tensor: function(tensor, **named)]
