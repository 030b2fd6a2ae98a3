"""Random sums of narrow products, and of packed weights."""

import autotune
from autotune import te

SIZES = [1, 2, 3, 7, 16, 33, 64]
FACTORS = {
    "plain": lambda x: x.astype("i32"),
    "zero point": lambda x: x.astype("i32") - 3,
    "seven bits": lambda x: te.clip(x.astype("i32"), -64, 64),
    "nibble": lambda x: (x >> 4).astype("i32"),
    "wrapping": lambda x: x,
}


def traced(function, *types):
    return autotune.operator(function).workload(*types)


def by_shifts(x, packed, scales):
    k = te.reduce_axis(x.shape[-1])
    fields, bits = x.shape[-1] // packed.shape[1], 8 * packed.dtype.itemsize
    block, bits = x.shape[-1] // scales.shape[1], bits // fields

    def element(m, n):
        weight = (packed[n, k // fields] >> (k % fields * bits)) & (2**bits - 1)
        return te.sum((weight.astype("f32") - 2) * scales[n, k // block] * x[m, k], axis=k)

    return te.compute((x.shape[0], packed.shape[0]), element)


def random_product(draw, *, ranged=False):
    dtypes = [draw.pick(["i8", "u8", "i8", "u8", "i16"]) for _ in range(2)]
    factors = [draw.pick([*FACTORS.values()]) for _ in range(2)]
    marked = draw.pick(["{}", "const({})"]).format
    if ranged:
        return _matmul(draw, *dtypes, *factors, marked, draw.pick(["2:20", "m[1:9]"]))
    return draw.pick([_matmul, _matmul, _convolution, _convolution, _packed])(
        draw, *dtypes, *factors, marked
    )


def _matmul(draw, left, right, one, other, marked, rows=None):
    m, n, k = (draw.pick(SIZES) for _ in range(3))
    flipped, depth = draw.chance(0.5), draw.pick([k, "k[5:40]"]) if rows else k

    def product(a, b):
        return te.matmul(one(a), other(b), transpose_b=flipped)

    weight = f"{right}[{n},{depth}]" if flipped else f"{right}[{depth},{n}]"
    return traced(product, f"{left}[{rows or m},{depth}]", marked(weight) if depth == k else weight)


def _convolution(draw, left, right, one, other, marked):
    filters, channels, last = draw.pick(SIZES), draw.pick(SIZES), draw.chance(0.5)
    size, groups = draw.pick([1, 3, 4]), draw.pick([1, channels])
    options = {"stride": draw.integer(1, 2), "padding": draw.integer(0, 1), "groups": groups}

    def convolution(x, w):
        return te.conv2d(one(x), other(w), layout="nhwc" if last else "nchw", **options)

    def typed(dtype, count, height, width, depth):
        shape = (count, height, width, depth) if last else (count, depth, height, width)
        return f"{dtype}{list(shape)}"

    image = typed(left, 1, 5, draw.pick([6, 6, 150]) if channels < 4 else 6, channels)
    taps = typed(right, filters if groups == 1 else channels, size, size, channels // groups)
    return traced(convolution, image, marked(taps))


def _packed(draw, left, right, one, other, marked):
    dtype, fields = draw.pick([("u8", 2), ("i8", 2), ("u8", 4), ("i32", 8), ("u16", 4)])
    rows, columns, blocks = draw.pick([1, 1, 5]), draw.pick(SIZES), draw.integer(1, 3)
    depth = blocks * draw.pick([8, 24, 32])
    weight = marked(f"{dtype}[{columns},{depth // fields}]")
    return traced(by_shifts, f"f32[{rows},{depth}]", weight, f"f32[{columns},{blocks}]")
