"""Random workloads with dynamic extents. A generator may give None, if its draw is unusable."""

import math
from contextlib import nullcontext
from dataclasses import replace

import autotune
from autotune import te
from autotune.compiler.frontend.workload_text import parse_types
from autotune.compiler.ir.dtypes import ArrayType, DType
from autotune.compiler.ir.extents import Symbol, UnknownExtentError
from autotune.compiler.operators.traced import TracedOperator
from autotune.compiler.runtime.devices import find_target
from autotune.compiler.schedule.printer import format_plan
from autotune.compiler.workloads.buckets import checked_at
from autotune.compiler.workloads.workload import Workload
from autotune.kernels import make_kernel
from autotune.search_space.users import template_of
from tests.definitions import random_program
from tests.emulation import CPUS, emulating
from tests.quantized import random_product
from tests.scanning import over
from tests.support import AVX512, THOROUGH, checker_if_possible, is_simulated, quick_to_simulate


def extents(draw, sizes, count):
    """So many extents as text. At least one is a range, and some may be the same range."""
    named, sure = {}, draw.index(count)

    def extent(place):
        high = draw.pick(sizes)
        if place != sure and draw.chance(0.5):
            return str(high)
        name = draw.pick("nmp")
        high = max(high, 2)
        named.setdefault(name, f"{name}[{draw.pick([1, 1, high // 4 + 1, high - 1])}:{high}]")
        return draw.pick(["{}", "{}", "{}", "{}", "2*{}", "{}+1"]).format(named[name])

    return [extent(place) for place in range(count)]


def sizes_for(target, *large):
    return [1, 2, 3, 8, 21, 40] if is_simulated(target) else [1, 2, 3, 8, 21, 64, 130, *large]


def small(workload, target, most=3_000_000):
    highs = [symbol.high for symbol in workload.symbols]
    limit = most // 100 if is_simulated(target) else most
    return workload if checked_at(workload, *highs).work < limit else None


def along_any_axis(draw, target):
    name = draw.pick(["sum", "argmax", "var", "mean", "softmax", "logsumexp", "layer_norm", "topk"])
    shape = extents(draw, sizes_for(target, 700, 5000), draw.integer(1, 3))
    dtype = draw.pick(["f32", "f32", "f16", "f64", *(["u8", "i32"] if len(name) < 7 else [])])
    more = ", k=1" if name == "topk" else ""
    text = f"{name}({dtype}[{','.join(shape)}], axis={draw.index(len(shape))}{more})"
    return small(autotune.workload(text), target)


def definition(draw, target):
    program = random_program(draw, 600 if is_simulated(target) else 20_000)
    (first, second), dynamic = program.types, {}
    for n in first.shape:
        if n > 1 and draw.chance(0.6):
            dynamic[n] = Symbol(f"n{n}", draw.pick([2, n // 4 + 2, 1]), n + 1).extent
    types = [
        ArrayType(own.dtype, tuple(dynamic.get(n, n) for n in own.shape)) for own in (first, second)
    ]
    try:
        workload = replace(program, types=types).workload()
    except UnknownExtentError:  # one step asks how large its operand is
        return None
    return small(workload, target) if workload.computation.symbolic else None


def scan_or_scatter(draw, target):
    shape = extents(draw, sizes_for(target, 700, 5000), draw.integer(1, 3))
    return small(over(draw, shape), target, 1_000_000)


def product(draw, target):
    batch, m, n, k = extents(draw, sizes_for(target, 300), 4)
    flips, dtype = [draw.chance(0.3), draw.chance(0.4)], draw.pick(["f32", "f32", "f16", "i32"])
    a, b = (
        ",".join(own[:: -1 if flip else 1])
        for own, flip in zip([(m, k), (k, n)], flips, strict=True)
    )
    outer = f"{batch}," if draw.chance(0.3) or "[" not in a + b else ""
    b = f"{dtype}[{outer if draw.chance(0.5) else ''}{b}]"
    b = f"const({b})" if "[" not in b[4:] and draw.chance(0.5) else b
    text = f"matmul({dtype}[{outer}{a}], {b}, transpose_a={flips[0]}, transpose_b={flips[1]})"
    return small(autotune.workload(text), target, 20_000_000)


def attention(draw, target):
    sizes = [1, 3, 21, 40, 70, 140] if is_simulated(target) else sizes_for(target, 300, 700)
    queries, keys, width, columns = extents(draw, sizes, 4)
    width, columns = (
        own if draw.chance(0.1) else draw.pick([4, 16, 24]) for own in (width, columns)
    )
    batch, groups = draw.pick([1, "b[1:3]"]), draw.integer(1, 2)
    dtype = draw.pick(["f32", "f32", "f16", "bf16"])
    q = f"{dtype}[{batch},{groups * draw.integer(1, 3)},{queries},{width}]"
    k, v = (f"{dtype}[{batch},{groups},{keys},{own}]" for own in (width, columns))
    mask = draw.pick(["", "", f", bool[{queries},{keys}]", f", f32[1,{keys}]"])
    text = f"attention({q}, {k}, {v}{mask}, causal={draw.chance(0.5)})"
    return small(autotune.workload(text), target, 100_000_000 if THOROUGH else 20_000_000)


def users_attention(draw, target):
    window, late = draw.pick([5, 40, 100]), draw.pick([0, 30])
    change = draw.pick(
        [
            lambda s, i, j: te.where((j <= i + late) & (i - j < window), s, -math.inf),
            lambda s, i, j: te.where(j < i - late, -math.inf, s),
            lambda s, i, j: s - 0.25 * abs(i - j).astype("f32"),
            lambda s, i, j: 3 * te.tanh(s / 3),
        ]
    )
    term = draw.pick([lambda a, b: a * b, lambda a, b: a * b, lambda a, b: -abs(a - b)])
    ending, dtype = draw.pick(["rows", "columns", "logsumexp"]), draw.pick(["f32", "f16"])

    def function(q, k, v):
        d, shape = te.reduce_axis(q.shape[1]), (q.shape[0], k.shape[0])
        scores = te.compute(
            shape, lambda i, j: change(te.sum(term(q[i, d], k[j, d]), axis=d), i, j)
        )
        top = te.max(scores, axis=1, keepdims=True)
        total = te.sum(powers := te.exp(scores - top), axis=1, keepdims=True)
        result = (powers @ v / total).astype(dtype)
        if ending == "logsumexp":
            return result, top + te.log(total)
        return result if ending == "rows" else result.T

    highs = (draw.pick([3, 16, 70, 150]) for _ in range(2))
    n, m = (
        Symbol(name, draw.pick([high, 2]), high).extent
        for name, high in zip("nm", highs, strict=True)
    )
    shapes = [(n, 16), (m, 16), (m, draw.pick([5, 16]))]
    types = [ArrayType(DType[dtype], own) for own in shapes]
    return Workload.of(TracedOperator("traced", function), types, {})


def stencil(draw, target):
    height, width = extents(draw, sizes_for(target, 300, 700), 2)
    steps = [
        (draw.integer(-2, 2), draw.integer(-9, 9), draw.chance(0.5)) for _ in draw.repeat(1, 3)
    ]

    def function(x):
        for down, across, clamps in steps:

            def element(i, j, x=x, down=down, across=across, clamps=clamps):
                beside = (
                    x[i, te.clip(j + across, 0, x.shape[1] - 1)] if clamps else x.get(i, j + across)
                )
                return beside + x.get(i + down, j - 1, fill=1) * x[i, j]

            x = te.compute(x.shape, element)
        return x

    types, _ = parse_types([f"f32[{height},{width}]"])
    return small(Workload.of(TracedOperator("traced", function), types, {}), target)


def window(draw, target):
    batch, height, width = extents(draw, [1, 2, 5, 9, 20, 33, *sizes_for(target)[6:]], 3)
    channels, size, last = draw.pick([1, 3, 8]), draw.pick([1, 3]), draw.chance(0.5)

    def array(*shape):
        return f"f32[{','.join(map(str, [shape[0], *shape[2:], shape[1]] if last else shape))}]"

    padding = draw.pick([size // 2, "'same'"])
    options = (
        f"stride={draw.integer(1, 2)}, padding={padding}, layout='{'nhwc' if last else 'nchw'}'"
    )
    image, weight = array(batch, channels, height, width), array(10, channels, size, size)
    text = draw.pick([f"conv2d({image}, {weight}, ", f"max_pool2d({image}, {size}, "])
    return small(autotune.workload(f"{text}{options})"), target)


def narrow_product(draw, _):
    return random_product(draw, ranged=True)


GENERATORS = (
    *(along_any_axis, definition, product, narrow_product),
    *(attention, users_attention, stencil, window, scan_or_scatter),
)


def fault_at_some_sizes(draw, workload, target):
    """What is wrong with a random config. On a CPU, the checker puts guard pages by its inputs."""
    machine = designed_for = find_target(target)
    if target == "cpu":
        designed_for = replace(draw.pick([machine, AVX512, CPUS["avx512-vnni"]]), threads=3)
    template = template_of(workload, designed_for)
    any_speed = THOROUGH or not is_simulated(target)
    config = draw.config(
        template.space, lambda own: any_speed or quick_to_simulate(template.plan(own))
    )
    draw.note(f"{workload} {config}\n{format_plan(plan := template.plan(config))}")
    with emulating() if target == "cpu" else nullcontext():
        code = make_kernel(workload, plan, machine)
    each = [
        (own.low, own.high, draw.integer(own.low, own.high), draw.integer(own.low, own.high))
        for own in workload.symbols
    ]
    for sizes in sorted({*zip(*each, strict=True)}) or [()]:
        sized = checked_at(workload, *sizes)
        checker = checker_if_possible(sized)  # at a size of 1, a definition may be all rounding
        if fault := checker and checker.fault(code.for_workload(sized, *sizes)):
            return f"{workload} {config} at {sizes}: {fault}"
    return None
