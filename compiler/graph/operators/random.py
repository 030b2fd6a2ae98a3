"""Random bits, by Salmon and others' Philox4x32-10, which gives any part of its stream at once."""

from typing import Any

from autotune.compiler.frontend.functions import where
from autotune.compiler.frontend.values import Tensor, Value, compute
from autotune.compiler.graph.operators.operator import Kind, Operator

WORDS, ROUNDS = 4, 10
MULTIPLIERS, KEY_STEPS = (0xD2511F53, 0xCD9E8D57), (0x9E3779B9, 0xBB67AE85)


def _halves(word: Any) -> tuple[Any, Any]:
    return word.astype("u32"), (word >> 32).astype("u32")


def _philox(state: Tensor, count: int) -> Any:
    """`state` is three u64: the key, and the counter's low half, which wraps, and high half."""

    def element(index: Value) -> Any:
        low = state[1] + (index // WORDS).astype("u64")
        words = (*_halves(low), *_halves(state[2]))
        keys: Any = _halves(state[0])
        for _ in range(ROUNDS):
            a, b = (_halves(words[2 * n].astype("u64") * MULTIPLIERS[n]) for n in (0, 1))
            words = (b[1] ^ words[1] ^ keys[0], b[0], a[1] ^ words[3] ^ keys[1], a[0])
            keys = [key + step for key, step in zip(keys, KEY_STEPS, strict=True)]
        place = index % WORDS
        return where(place < 2, where(place == 0, *words[:2]), where(place == 2, *words[2:]))

    return compute(count, element)


OPERATORS = {"philox": Operator(Kind.PICK, _philox, exact=True)}
