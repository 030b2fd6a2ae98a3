"""TFLite's operators with state, or sizes from data, beside LiteRT over several runs."""

import os
from pathlib import Path

import numpy as np
import pytest
import tflite

import autotune
from tests.models.flatbuffers_by_hand import Graph, written
from tests.models.freeze_tflite import In
from tests.models.support import assert_same

RNG = np.random.default_rng(0)
TANH, RELU, TIME, BATCH, WIDTH, CELLS, PROJECTED = 4, 1, 5, 2, 3, 4, 6


class State(tuple):
    """A variable tensor of this shape."""


def f(*shape):
    return RNG.standard_normal(shape, np.float32) * np.float32(0.6)


def one(kind, *operands, **options):
    graph = Graph()

    def tensor(own):
        if isinstance(own, State):
            return graph.tensor(own, "f4", IsVariable=True)
        return graph.input(own.array) if isinstance(own, In) else own

    found = graph.op(kind, *map(tensor, operands), **options)
    graph.giving(*(found if isinstance(found, list) else [found]))
    first = [np.asarray(own.array) for own in operands if isinstance(own, In)]
    runs = [
        first,
        [np.flip(own, 0) if own.dtype.kind in "fb" and own.ndim else own for own in first],
    ]
    return pytest.param([graph], runs, {kind}, id=kind)


def lstm_weights(coupled=False, peeking=False, projected=False):
    out = PROJECTED if projected else CELLS

    def gates(*shape):
        return [None if coupled else f(*shape), *(f(*shape) for _ in range(3))]

    peepholes = gates(CELLS)[:3] if peeking else [None] * 3
    projection = [f(out, CELLS), f(out)] if projected else [None] * 2
    weights = [*gates(CELLS, WIDTH), *gates(CELLS, out), *peepholes, *gates(CELLS), *projection]
    return weights, [State((BATCH, out)), State((BATCH, CELLS))], gates(CELLS)


def recurrent():
    plain, rich = lstm_weights(), lstm_weights(True, True, True)
    clips = {"FusedActivationFunction": TANH, "CellClip": 0.6, "ProjClip": 0.9}
    yield one("LSTM", In(f(BATCH, WIDTH)), *rich[0], *rich[1], *rich[2], **clips)
    for (weights, state, norms), x, way in (
        (plain, f(BATCH, TIME, WIDTH), {"FusedActivationFunction": TANH, "TimeMajor": False}),
        (lstm_weights(peeking=True), f(TIME, BATCH, WIDTH), {**clips, "TimeMajor": True}),
    ):
        more = norms if way["TimeMajor"] else []
        yield one("UNIDIRECTIONAL_SEQUENCE_LSTM", In(x), *weights, *state, *more, **way)
    both = (*rich[0], *lstm_weights(True, True, True)[0], *rich[1], *rich[1])
    others = [None, *(f(CELLS, WIDTH) for _ in range(3))]
    x, second = In(f(TIME, BATCH, WIDTH)), In(f(TIME, BATCH, WIDTH))
    kind = "BIDIRECTIONAL_SEQUENCE_LSTM"
    yield one(kind, x, *both, second, *others, *others, MergeOutputs=True, **clips)
    yield one(kind, x, *both, second, *[None] * 8, out=["f4"] * 2, **clips)

    def rnn():
        return f(CELLS, WIDTH), f(CELLS, CELLS), f(CELLS), State((BATCH, CELLS))

    yield one("RNN", In(f(BATCH, WIDTH)), *rnn(), FusedActivationFunction=RELU)
    x = In(f(BATCH, TIME, WIDTH))
    yield one("UNIDIRECTIONAL_SEQUENCE_RNN", x, *rnn(), FusedActivationFunction=TANH)
    further = (In(f(BATCH, TIME, 7)), f(CELLS, 7), f(CELLS, 7))
    kind = "BIDIRECTIONAL_SEQUENCE_RNN"
    yield one(kind, x, *rnn(), *rnn(), *further, out=["f4"] * 2, FusedActivationFunction=TANH)
    filters = (f(6, WIDTH), f(6, TIME), f(3), State((BATCH, 6 * TIME)))
    yield one("SVDF", In(f(BATCH, WIDTH)), *filters, Rank=2, FusedActivationFunction=RELU)


def variables():
    """A total that starts at a constant. A loop adds the input to it three times in each run."""
    main, start, test, body, x = Graph(), Graph(), Graph(), Graph(), f(4)

    def handle(graph):
        found = graph.op("VAR_HANDLE", out="i4", Container="", SharedName="total")
        graph.tensors[found]["Type"] = tflite.TensorType.RESOURCE
        return found

    start.op("ASSIGN_VARIABLE", handle(start), f(4), out=[])
    (count, _), (number, step) = ([g.input(np.int32(0)), g.input(x)] for g in (test, body))
    test.giving(test.op("LESS", count, np.int32(3), out="?"))
    total = body.op("READ_VARIABLE", own := handle(body), out=x)
    body.op("ASSIGN_VARIABLE", own, body.op("ADD", total, step, out=x, PotScaleInt16=False), out=[])
    body.giving(body.op("ADD", number, np.int32(1), out="i4", PotScaleInt16=False), step)
    main.op("CALL_ONCE", out=[], InitSubgraphIndex=1)
    subgraphs = {"CondSubgraphIndex": 2, "BodySubgraphIndex": 3}
    main.op("WHILE", np.int32(0), main.input(x), out=["i4", x], **subgraphs)
    main.giving(main.op("READ_VARIABLE", handle(main), out=x))
    kinds = {"ASSIGN_VARIABLE", "CALL_ONCE", "READ_VARIABLE", "VAR_HANDLE"}
    return pytest.param([main, start, test, body], [[x], [-2 * x]], kinds, id="variables")


def sparse():
    """Blocks of 2 by 2, of which the first row has two and the second one."""
    graph, levels = Graph(), [2, ([0, 2, 3], [0, 2, 1]), 2, 2]
    form = {"levels": levels, "order": [0, 1, 2, 3], "blocked": [0, 1]}
    dense = graph.op("DENSIFY", graph.tensor((4, 6), "f4", f(12).tobytes(), **form), out=f(4, 6))
    graph.giving(graph.op("MUL", graph.input(f(4, 6)), dense, FusedActivationFunction=0))
    return pytest.param([graph], [[f(4, 6)]], {"DENSIFY"}, id="DENSIFY")


def sized_by_data():
    graph = Graph()
    graph.giving(graph.op("WHERE", graph.input(f(3, 4) > 0), out="i8"))
    masks = [np.arange(12).reshape(3, 4) * 5 % 12 < count for count in (5, 0, 1, 12, 2)]
    yield pytest.param([graph], [[own] for own in masks], {"WHERE"}, id="WHERE")
    yield one("UNIQUE", In(np.round(f(90) * 9)), out=["f4", "i4"], IdxOutType=2)
    yield one("SEGMENT_SUM", In(f(5, 3)), In(np.int32([0, 0, 1, 2, 2])))
    corners = RNG.random((60, 2), np.float32)
    boxes = (In(np.c_[corners, corners + np.float32(0.4)]), In(RNG.random(60, np.float32)))
    limits = (np.int32(25), np.float32(0.4), np.float32(0.2))
    yield one("NON_MAX_SUPPRESSION_V4", *boxes, *limits, out=["i4", "i4"])
    yield one("NON_MAX_SUPPRESSION_V5", *boxes, *limits, np.float32(0.5), out=["i4", "f4", "i4"])


def others():
    yield one("BITCAST", In(f(3, 2)), out="u1")
    yield one("BITCAST", In(RNG.integers(0, 99, (3, 2), "i2")), out="i4")
    yield one("FAKE_QUANT", In(f(50)), Min=-0.77, Max=0.9, NumBits=5)
    yield one("TOPK_V2", In(np.round(f(2, 300) * 20)), np.int32(130), out=["f4", "i4"])
    for kind in ("RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL"):
        yield one(kind, np.int32([3, 5]), Seed=2**40 + 1, Seed2=7)
    entries = (In(np.int32([1, 3, 0, 1])), In(np.int32([[0, 0], [0, 2], [2, 0], [2, 1]])))
    for way in (1, 2):
        given = (*entries, In(np.int32([3, 3])), In(abs(f(4))), In(f(4, 5)))
        yield one("EMBEDDING_LOOKUP_SPARSE", *given, Combiner=way)


CASES = [*recurrent(), variables(), sparse(), *sized_by_data(), *others()]
KINDS = {"MULTINOMIAL"}.union(*(own.values[2] for own in CASES))


def litert_runs(content, runs):
    module = pytest.importorskip("ai_edge_litert.interpreter")
    kernels = module.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = module.Interpreter(model_content=content, experimental_op_resolver_type=kernels)
    interpreter.allocate_tensors()
    for inputs in runs:
        for spec, array in zip(interpreter.get_input_details(), inputs, strict=True):
            interpreter.set_tensor(spec["index"], array)
        interpreter.invoke()
        yield [
            interpreter.get_tensor(own["index"])
            if own["shape"].all()
            else np.empty(own["shape"], own["dtype"])
            for own in interpreter.get_output_details()
        ]


def check(graphs, runs, path, target="cpu"):
    path.write_bytes(content := written(*graphs))
    model, expected = autotune.load_model(path, target=target), [*litert_runs(content, runs)]
    for inputs, outputs in zip(runs, expected, strict=True):
        assert_same(model.run(*inputs), outputs)
    model.reset()
    assert_same(model.run(*runs[0]), expected[0])


@pytest.mark.parametrize(("graphs", "runs", "kinds"), CASES)
def test_each_run_matches_litert(graphs, runs, kinds, tmp_path):
    assert kinds <= {own[0] for graph in graphs for own in graph.operators}
    check(graphs, runs, tmp_path / "net.tflite")


@pytest.mark.parametrize("name", ["UNIDIRECTIONAL_SEQUENCE_RNN", "WHERE"])
def test_loops_and_sizes_from_data_work_on_a_gpu(name, tmp_path, fake_cuda):
    graphs, runs, _ = next(own.values for own in CASES if own.id == name)
    check(graphs, runs[:2], tmp_path / "net.tflite", "cuda")


def test_multinomial_draws_with_literts_frequencies(tmp_path):
    graphs, runs, _ = one("MULTINOMIAL", In(f(2, 5)), np.int32(20000), out="i8", Seed=1).values
    (path := tmp_path / "net.tflite").write_bytes(content := written(*graphs))
    (ours,), (theirs,) = autotune.load_model(path).run(*runs[0]), next(litert_runs(content, runs))
    shares = [[np.bincount(row, minlength=5) / 20000 for row in own] for own in (ours, theirs)]
    np.testing.assert_allclose(*shares, atol=0.02)


def test_a_damaged_sparse_tensor_is_refused(tmp_path):
    (graph,), _, _ = sparse().values
    graph.tensors[0]["levels"][1] = ([0, 2, 3], [0, 7, 1])
    (path := tmp_path / "net.tflite").write_bytes(written(graph))
    with pytest.raises(autotune.Error, match="the sparse tensor 't0' is damaged"):
        autotune.load_model(path)


def test_the_public_quantised_lstm_agrees_with_litert():
    if not (paths := [*Path(os.environ.get("AUTOTUNE_MODELS", "none")).glob("**/keras_lstm_*")]):
        pytest.skip("AUTOTUNE_MODELS does not have it")
    y, x = np.mgrid[:28, :28]
    strokes = (abs(x - 14) < 2, abs(np.hypot(y - 14, 1.4 * (x - 14)) - 9) < 2, abs(x + y - 30) < 3)
    runs = [[(255 * (own & (abs(y - 14) < 10)))[None].astype("u1")] for own in strokes]
    model = autotune.load_model(paths[0])
    for inputs, (expected,) in zip(runs, litert_runs(paths[0].read_bytes(), runs), strict=True):
        np.testing.assert_allclose(model.run(*inputs)[0].astype(int), expected, atol=4)
