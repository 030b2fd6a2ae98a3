"""The passes, against the interpreter, on random programs."""

from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, note, settings
from hypothesis import strategies as st

from autotune.applying.dispatch import Dispatch
from autotune.compiler.graph import ir
from autotune.compiler.graph.building import Builder, Node
from autotune.compiler.graph.checking import check
from autotune.compiler.graph.composites import maths, rows, shapes
from autotune.compiler.graph.importers.source import Reading, TensorSpec
from autotune.compiler.graph.interpreter import Interpreter
from autotune.compiler.graph.passes import optimized
from autotune.compiler.graph.passes.lifting import lift_lambdas
from autotune.compiler.graph.printer import format_module
from autotune.compiler.ir.dtypes import ArrayType, DType
from autotune.compiler.runtime.devices import find_target
from autotune.models.backends import backend_for
from autotune.models.builds import BuildSettings
from autotune.models.model import Model
from tests.draws import draws
from tests.models.freeze_tflite import f
from tests.models.support import assert_same

NUMBER = ArrayType(DType.i64, ())
UNARY = ir.FunctionType((NUMBER,), NUMBER)


def module_of(types, body):
    builder = Builder()
    return ir.Module((builder.closed("main", types, lambda *own: builder.together(body(*own))),))


def on_kernels(module, inputs):
    source = SimpleNamespace(
        inputs=[TensorSpec(p.name, p.type.dtype, p.type.shape) for p in module.main.parameters],
        outputs=[str(own) for own in module.main.body.result.type.items],
        operators=Counter(),
        optional=set(),
        quantization={},
        read=lambda *_, **__: Reading(module, ()),
    )
    target = find_target("cpu")
    settings = BuildSettings(backend_for(target), lambda: Dispatch([], target))
    return Model(source, settings).run(*inputs)


def number(draw, numbers, functions, depth):
    """Builds a random number from those in scope, and defines and calls functions on the way."""
    builder, numbers, functions = numbers[0].builder, [*numbers], [*functions]

    def inner(*more, known=()):
        return number(draw, [*numbers, *more], [*functions, *known], depth - 1)

    def test():
        return (draw.pick(numbers) & 1).equals(0)

    def recursive():
        count, signature = draw.integer(1, 3), ir.FunctionType((NUMBER, NUMBER), NUMBER)
        names = [ir.Var("again", signature) for _ in range(count)]

        def body(fuel, x):
            def onward():
                found = Node(builder, draw.pick(names))(fuel - 1, inner(x))
                return found + draw.pick(numbers) if draw.chance(0.5) else found

            return builder.choose(fuel > 0, onward, lambda: inner(x))

        made = [builder.closed("again", signature.parameters, body) for _ in names]
        builder.define(
            ir.Function(n, own.parameters, own.body) for n, own in zip(names, made, strict=True)
        )
        return Node(builder, names[0])(draw.pick(numbers) & 3, draw.pick(numbers))

    def plain(*more):
        return builder.function("plain", [NUMBER], lambda x: inner(x, *more))

    def chosen():
        return builder.choose(test(), lambda: draw.pick(functions), plain)

    def returned():
        return builder.function("maker", [NUMBER], plain)(draw.pick(numbers))

    def passed():
        taker = builder.function("taker", [UNARY], lambda own: own(inner(known=[own])))
        return taker(builder.together([draw.pick(functions), numbers[0]]).items()[0])

    def called():
        return draw.pick(functions)(draw.pick(numbers))

    if depth > 0 and draw.chance(0.95):  # the chance lets shrinking empty a function's body
        for _ in draw.repeat(1, 3):
            makers = [plain, returned, chosen] if functions else [plain, returned]
            functions.append(draw.pick(makers)())
            numbers.append(draw.pick([called, passed, recursive])())
    return numbers[-1] * 3 + draw.pick(numbers)


def program(draw):
    module = module_of([NUMBER] * 2, lambda *own: [number(draw, own, [], 2)])
    note(format_module(module))
    return module


@given(draws, st.integers(-9, 9), st.integers(-9, 9))
def test_lifting_closes_every_function_and_keeps_the_result(draw, a, b):
    check(module := program(draw))
    inputs = np.array(a), np.array(b)
    for new in (lift_lambdas(module), optimized(module)):
        check(new)
        names = {own.var for own in new.functions}
        assert all(names.issuperset(ir.free(own)) for own in new.functions)
        assert not any([*ir.local_functions(own.body)] for own in new.functions)
        assert Interpreter(new).run(*inputs) == Interpreter(module).run(*inputs)


@settings(max_examples=settings.default.max_examples // 10)
@given(draws)
def test_closures_and_recursion_run_on_kernels(draw):
    module, inputs = program(draw), (np.array(3), np.array(6))
    assert_same(on_kernels(module, inputs), Interpreter(module).run(*inputs))


def test_a_called_function_takes_its_captures_and_one_that_is_a_value_is_a_closure():
    def body(x):
        add = x.builder.function("add", [NUMBER], lambda y: x + y)
        return [add(x), add]

    assert format_module(lift_lambdas(module_of([NUMBER], body))).splitlines() == [
        "fn @main(%0: i64[]):",
        "  %1: i64[] = @add1(%0, %0)",
        "  %2: fn(i64[]) -> i64[] = closure(@add1, %0)",
        "  %3: (i64[], fn(i64[]) -> i64[]) = tuple(%1, %2)",
        "  %3",
        "",
        "fn @add1(%0: i64[], %4: i64[]):",
        "  %5: i64[] = add(%0, %4)",
        "  %5",
    ]


def test_the_checker_refuses_a_free_variable():
    stray = ir.Function.of("main", (), ir.Block((), ir.Var("stray", NUMBER)))
    with pytest.raises(TypeError, match="stray is not in scope"):
        check(ir.Module((stray,)))


def spelled_softmax(x):
    powers = (x - rows.reduce("max", x, [1])).apply("exp")
    return powers / rows.reduce("sum", powers, [1])


def dense_layer(x):
    weight = x.builder.constant(f(24, 32)).transpose(1, 0) * 2
    x.apply("sin")  # which nothing reads
    return maths.gelu(x.apply("matmul", weight) + x.builder.constant(f(24)), False)


@pytest.mark.parametrize(
    "body",
    [spelled_softmax, lambda x: rows.normalized("layer_norm", x, [1], 1e-5) * 2, dense_layer],
)
def test_small_operators_fuse_into_one_kernel(body):
    module = module_of([ArrayType.of(x := f(9, 32))], lambda own: [body(own)])
    assert [type(let.value) for let in optimized(module).main.body.bindings] == [ir.Fused, ir.Tuple]
    assert_same(on_kernels(module, [x]), Interpreter(module).run(x), 1e-4, 1e-4)


def normal(draw, *shape):
    return draw.rng.standard_normal(shape, "f4")


def step(draw, x, earlier):
    """A random operator on an array of three axes, which gives another."""
    axis, builder = draw.index(3), x.builder
    alike = [own for own in earlier if own.shape == x.shape]
    extent = x.shape[axis]
    return draw.pick(
        [
            lambda: x.apply("tanh"),
            lambda: x + draw.pick(alike),
            lambda: x * builder.constant(normal(draw, x.shape[-1])),
            lambda: x - rows.reduce(draw.pick(["max", "mean"]), draw.pick(alike), [axis]),
            lambda: rows.reduce("sum", x, [axis]),
            lambda: x.apply("softmax", axis=axis),
            lambda: x.transpose(*draw.shuffled(range(3))),
            lambda: x.reshape(*draw.shuffled(x.shape)),
            lambda: x.apply(
                "matmul", builder.constant(normal(draw, x.shape[-1], draw.integer(1, 20)) / 4)
            ),
            lambda: x.apply("matmul", draw.pick(alike).transpose(0, 2, 1)) / 8,
            lambda: shapes.sliced(
                x, {axis: slice(draw.index(extent), None, draw.pick([1, 2, -1]))}
            ),
            lambda: shapes.padded(x, [(draw.integer(0, 1), draw.integer(0, 1)) for _ in range(3)]),
            lambda: shapes.joined([x, draw.pick(alike)], axis),
            lambda: shapes.picked(x, [draw.index(extent) for _ in range(5)], axis),
        ]
    )()


@settings(max_examples=settings.default.max_examples // 5)
@given(draws)
def test_fused_groups_with_shared_memory_compute_what_the_graph_does(draw):
    def body(*values):
        for _ in draw.repeat(2, 10):
            values += (step(draw, draw.pick(values[-2:]), values),)
        return [values[-1], draw.pick(values)]

    x = normal(draw, *(draw.pick([1, 2, 3, 8, 17]) for _ in range(3)))
    module = module_of([ArrayType.of(x)], body)
    note(format_module(module))
    assert_same(on_kernels(module, [x]), Interpreter(module).run(x), 1e-3, 1e-3)
