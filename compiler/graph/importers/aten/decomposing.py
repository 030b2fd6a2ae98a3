"""The decompositions that bring a graph down to the operators in the table."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, get_decompositions
from torch.nn import functional

aten = torch.ops.aten
# Core operators that are worth decomposing further, since kernels then take their parts.
_ALSO_DECOMPOSED = (
    "_adaptive_avg_pool2d",
    "_native_batch_norm_legit",
    "_native_batch_norm_legit_functional",
)
_BY_KEY = 1  # the type of a mask that is [batch, keys]


@cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    """PyTorch's own, down to Core ATen. Attention stays whole, as its gradient expects."""
    found = dict(core_aten_decompositions())
    found |= get_decompositions([getattr(aten, name) for name in _ALSO_DECOMPOSED])
    del found[aten._scaled_dot_product_flash_attention_for_cpu.default]
    return found | {aten._transformer_encoder_layer_fwd.default: _encoder_layer}


def _encoder_layer(x: Any, width: int, heads: int, *given: Any) -> Any:
    """nn.TransformerEncoderLayer's path for inference, which PyTorch does not decompose."""
    qkv, mixing, (uses_gelu, norm_first, eps) = given[:2], given[2:4], given[4:7]
    norms, widening, narrowing = (given[7:9], given[9:11]), given[11:13], given[13:15]
    mask, mask_type = (*given[15:], None, None)[:2]
    if mask is not None:  # anything but zero hides a key
        mask = (mask[:, None, None] if mask_type == _BY_KEY else mask) == 0

    def attend(own: Any) -> Any:
        parts = functional.linear(own, *qkv).unflatten(-1, (3, heads, -1)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(parts[0], parts[1], parts[2], mask)
        return functional.linear(mixed.transpose(1, 2).flatten(2), *mixing)

    def feed(own: Any) -> Any:
        activation = functional.gelu if uses_gelu else functional.relu
        return functional.linear(activation(functional.linear(own, *widening)), *narrowing)

    for block, (weight, bias) in zip((attend, feed), norms, strict=True):
        if norm_first:
            x = x + block(functional.layer_norm(x, [width], weight, bias, eps))
        else:
            x = functional.layer_norm(x + block(x), [width], weight, bias, eps)
    return x.contiguous()
