"""One kernel for every size of its ranges. On a CPU, the checker puts guard pages by its inputs."""

from dataclasses import replace

import pytest
from hypothesis import assume, given, note, reject, settings

import autotune
from autotune.compiler.ir.dtypes import ArrayType
from autotune.compiler.ir.extents import Symbol, UnknownExtentError
from autotune.compiler.runtime.devices import find_target
from autotune.compiler.schedule.printer import format_plan
from autotune.compiler.workloads.buckets import checked_at
from autotune.kernels import make_kernel
from autotune.measure.checker import Checker
from autotune.search_space.users import template_of
from tests.definitions import random_program
from tests.draws import draws
from tests.support import AVX512, is_simulated

fewer = settings(max_examples=settings().max_examples // 10)
TARGETS = ["cpu", "cuda-sim", pytest.param("cuda", marks=pytest.mark.gpu)]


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


def assert_right_at_some_sizes(draw, workload, target, most=3_000_000):
    machine = designed_for = find_target(target)
    highs = [symbol.high for symbol in workload.symbols]
    assume(checked_at(workload, *highs).work < (most // 100 if is_simulated(target) else most))
    if target == "cpu":
        designed_for = replace(draw.pick([machine, AVX512]), threads=3)
    template = template_of(workload, designed_for)
    config = draw.config(template.space)
    note(f"{workload} {config}\n{format_plan(plan := template.plan(config))}")
    code = make_kernel(workload, plan, machine)
    each = [
        (own.low, own.high, draw.integer(own.low, own.high), draw.integer(own.low, own.high))
        for own in workload.symbols
    ]
    for sizes in sorted({*zip(*each, strict=True)}):
        note(f"at {sizes}")
        sized = checked_at(workload, *sizes)
        fault = Checker(sized).fault(code.for_workload(sized, *sizes))
        assert fault is None, fault


def sizes_for(target, *large):
    return [1, 2, 3, 8, 21, 40] if is_simulated(target) else [1, 2, 3, 8, 21, 64, 130, *large]


@pytest.mark.parametrize("target", TARGETS)
@fewer
@given(draws)
def test_a_built_in_operator_along_any_axis(target, draw):
    name = draw.pick(["sum", "argmax", "var", "mean", "softmax", "logsumexp", "layer_norm", "topk"])
    shape = extents(draw, sizes_for(target, 700, 5000), draw.integer(1, 3))
    dtype = draw.pick(["f32", "f32", "f16", "f64", *(["u8", "i32"] if len(name) < 7 else [])])
    more = ", k=1" if name == "topk" else ""
    text = f"{name}({dtype}[{','.join(shape)}], axis={draw.index(len(shape))}{more})"
    assert_right_at_some_sizes(draw, autotune.workload(text), target)


@pytest.mark.parametrize("target", TARGETS)
@fewer
@given(draws)
def test_a_random_definition(target, draw):
    program = random_program(draw, 600 if is_simulated(target) else 20_000)
    (first, second), dynamic = program.types, {}
    for n in first.shape:
        if n > 1 and draw.chance(0.6):
            dynamic[n] = Symbol(f"n{n}", draw.pick([2, n // 4 + 2, 1]), n + 1).extent
    assume(dynamic)
    types = [
        ArrayType(own.dtype, tuple(dynamic.get(n, n) for n in own.shape)) for own in (first, second)
    ]
    note(" ".join(map(repr, types)))
    try:
        workload = replace(program, types=types).workload()
    except UnknownExtentError:  # one step asks how large its operand is
        reject()
    assume(workload.computation.symbolic)
    assert_right_at_some_sizes(draw, workload, target)


@pytest.mark.parametrize("target", TARGETS)
@fewer
@given(draws)
def test_a_matrix_product(target, draw):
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
    assert_right_at_some_sizes(draw, autotune.workload(text), target, 20_000_000)


@pytest.mark.parametrize("target", TARGETS)
@fewer
@given(draws)
def test_attention(target, draw):
    queries, keys = extents(draw, sizes_for(target, 300, 700), 2)
    batch, groups, width = draw.pick([1, "b[1:3]"]), draw.integer(1, 2), draw.pick([4, 16, 24])
    q = f"f32[{batch},{groups * draw.integer(1, 3)},{queries},{width}]"
    k = f"f32[{batch},{groups},{keys},{width}]"
    mask = draw.pick(["", "", f", bool[{queries},{keys}]", f", f32[1,{keys}]"])
    text = f"attention({q}, {k}, {k}{mask}, causal={draw.chance(0.5)})"
    assert_right_at_some_sizes(draw, autotune.workload(text), target, 20_000_000)


@pytest.mark.parametrize("target", TARGETS)
@fewer
@given(draws)
def test_a_window_over_an_image(target, draw):
    batch, height, width = extents(draw, [1, 2, 5, 9, 20, 33], 3)
    channels, size, last = draw.pick([1, 3, 8]), draw.pick([1, 3]), draw.chance(0.5)

    def array(*shape):
        return f"f32[{','.join(map(str, [shape[0], *shape[2:], shape[1]] if last else shape))}]"

    options = (
        f"stride={draw.integer(1, 2)}, padding={size // 2}, layout='{'nhwc' if last else 'nchw'}'"
    )
    image, weight = array(batch, channels, height, width), array(10, channels, size, size)
    text = draw.pick([f"conv2d({image}, {weight}, ", f"max_pool2d({image}, {size}, "])
    assert_right_at_some_sizes(draw, autotune.workload(f"{text}{options})"), target)
