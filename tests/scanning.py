"""Random definitions with scans and scatters, alone and among other stages."""

import numpy as np

from autotune import te
from autotune.compiler.frontend.workload_text import parse_types
from autotune.compiler.operators.traced import TracedOperator
from autotune.compiler.workloads.workload import Workload

EXTENTS = [1, 2, 3, 5, 8, 17, 32, 64, 100, 257, 1024, 4099, 20011]
DTYPES = ["f32", "f32", "f64", "f16", "bf16", "i8", "i32", "u8", "bool", "i64"]
linear = te.scan(lambda p, q: (p[0] * q[0], q[0] * p[1] + q[1]), (1.0, 0.0))
running_max = te.scan(te.maximum, -np.inf)


def random_scan(draw, most):
    return over(draw, [*map(str, draw.shape(draw.integer(1, 3), EXTENTS, most))])


def over(draw, shape):
    """A workload whose values have these extents, each of which is a text."""
    way = {"reverse": draw.chance(0.3), "exclusive": draw.chance(0.3)}
    way["axis"] = draw.index(len(shape))
    size, reduce = draw.pick([1, 2, 10, 256, 3000]), draw.pick(["sum", "max", "min", "prod"])

    def bin_of(x):
        return te.clip((x.astype("f32") * 4 + 8).astype("i32"), 0, size - 1)

    function = draw.pick(
        [
            lambda x, ids: te.cumsum(x, **way),
            lambda x, ids: te.cumprod(x, **way),
            lambda x, ids: linear(te.sigmoid(x.astype("f32")), x.astype("f32"), **way)[1],
            lambda x, ids: linear(x.astype("f32") * 0.5, x.astype("f32") + 1, **way),
            lambda x, ids: running_max(x.astype("f32"), **way),
            lambda x, ids: (te.cumsum(x, **way) * 2 + x).T,
            lambda x, ids: te.cumsum(te.softmax(x.astype("f32"), -1), **way).max(0),
            lambda x, ids: te.cumsum(x, **way).cumsum(0) + te.cumsum(x, -1),
            lambda x, ids: x.cumsum(),
            *[lambda x, ids: te.scatter(ids, x, size, reduce)] * 2,
            lambda x, ids: te.scatter(ids, 1, size),
            lambda x, ids: te.scatter(bin_of(x), x, size, reduce),
            lambda x, ids: te.scatter(ids, te.cumsum(x, **way), size).cumsum(0),
            lambda x, ids: te.asarray(np.arange(size, dtype="f4"))[ids].sum() + x.ravel()[::-1],
        ]
    )
    leading = ",".join(shape[: draw.integer(1, len(shape))])
    texts = [
        f"{draw.pick(DTYPES)}[{','.join(shape)}]",
        f"{draw.pick(['i32', 'i64', 'u16'])}[{leading}]",
    ]
    return Workload.of(TracedOperator("scanning", function), parse_types(texts)[0], {})
