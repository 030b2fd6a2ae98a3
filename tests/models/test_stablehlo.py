"""TFLite's StableHLO operators and REDUCE_WINDOW: beside LiteRT, or by the specification."""

import numpy as np
import pytest
import torch

import autotune
from tests.models.flatbuffers_by_hand import Graph, written
from tests.models.freeze_tflite import In, by_litert
from tests.models.support import assert_same, interpreted
from tests.support import THOROUGH

RNG = np.random.default_rng(0)
X, Y = RNG.standard_normal((2, 4, 5, 6), np.float32)
N, M = RNG.integers(1, 20, (2, 4, 5, 6), "i4") * RNG.choice(np.int32([-1, 1]), (2, 4, 5, 6))
ZERO, ROWS = np.float32(0), np.int64([[[0, 0], [1, 0], [2, 1]], [[0, 1], [1, 1], [0, 9]]])
EQ, NE, GE, GT, LE, LT = range(6)


def region(*kinds, dtypes=("f4", "f4"), **options):
    """A subgraph of one operator on its first two scalars. With none, it gives the second."""
    graph = Graph()
    given = [graph.input(np.zeros((), dtype)) for dtype in dtypes]
    result = "?" if "COMPARE" in kinds else dtypes[0]
    found = [graph.op(f"STABLEHLO_{kind}", *given[:2], out=result, **options) for kind in kinds]
    return graph.giving(*(found or given[1:]))


def argmax_region():
    graph = Graph()
    a, i, b, j = (graph.input(np.zeros((), dtype)) for dtype in ("f4", "i4") * 2)
    first = graph.op("STABLEHLO_COMPARE", a, b, out="?", ComparisonDirection=GE)
    pairs = ((a, b, "f4"), (i, j, "i4"))
    return graph.giving(*(graph.op("STABLEHLO_SELECT", first, p, q, out=t) for p, q, t in pairs))


def counting_regions():
    test, body = Graph(), Graph()
    (count, _), (number, data) = ([g.input(np.int32(0)), g.input(X)] for g in (test, body))
    test.giving(test.op("STABLEHLO_COMPARE", count, np.int32(3), out="?", ComparisonDirection=LT))
    after = body.op("STABLEHLO_ADD", number, np.int32(1), out="i4")
    return [test, body.giving(after, body.op("STABLEHLO_ADD", data, data, out=X))]


def convolved(x, weight, groups=1):
    wide = np.zeros((x.shape[0], x.shape[1], 2 * x.shape[2] - 1), "f4")
    wide[..., ::2] = x
    given = map(torch.from_numpy, (np.pad(wide, ((0, 0), (0, 0), (2, 0)))[..., :-1], weight.copy()))
    return torch.conv1d(*given, stride=2, dilation=3, groups=groups).numpy()


def conv_options(**more):
    places = {"InputFeature": 1, "KernelInputFeature": 1, "OutputBatch": 2, "OutputFeature": 0}
    return {
        **{f"{name}Dimension": place for name, place in places.items()},
        **{f"{s}SpatialDimensions": [n] for s, n in (("Input", 2), ("Kernel", 2), ("Output", 1))},
        **{"WindowStrides": [2], "Padding": [2, -1], "LhsDilation": [2], "RhsDilation": [3]},
        **{"FeatureGroupCount": 1, "BatchGroupCount": 1, **more},
    }


def case(kind, operands, expected, *regions, litert=False, **options):
    """With `litert`, `expected` gives only the results' types."""
    name = kind if kind.startswith("=") else f"STABLEHLO_{kind}"
    results = [np.asarray(own) for own in (expected if type(expected) is list else [expected])]
    return pytest.param(name.strip("="), operands, results, regions, litert, options, id=name)


WEIGHT, ORDER = Y[:, :, :3].copy(), np.argsort(-N // 4, 1, kind="stable")
ODD = np.float32([np.nan, -0.0, 0.0, -np.inf, 1])
GATHER = {"OffsetDims": [2, 3], "CollapsedSliceDims": [0], "StartIndexMap": [1, 0]}
SCATTER = {"UpdateWindowDims": [2, 3], "InsertedWindowDims": [0], "IndexVectorDim": 2}
SCATTER |= {"ScatterDimsToOperandDims": [1, 0], "UpdateComputationSubgraphIndex": 1}
WINDOW = {"WindowDimensions": [2, 1, 3], "WindowStrides": [2, 1, 2], "BodySubgraphIndex": 1}
WINDOW |= {"BaseDilations": [2, 1, 1], "WindowDilations": [1, 1, 2], "Padding": [1, 0, 0, 0, 2, -1]}
UPDATES = RNG.standard_normal((2, 3, 2, 2), np.float32)
UNARY = {"ABS": abs, "CBRT": np.cbrt, "COSINE": np.cos, "EXPONENTIAL": np.exp, "FLOOR": np.floor}
UNARY |= {"NEGATE": np.negative, "TANH": np.tanh, "LOGISTIC": lambda x: 1 / (1 + np.exp(-x))}
CASES = [
    *(case(kind, [In(X)], function(X)) for kind, function in UNARY.items()),
    case("LOG", [In(abs(X))], np.log(abs(X))),
    case("RSQRT", [In(abs(X))], abs(X) ** -0.5),
    case("SUBTRACT", [In(X), Y], X - Y),
    case("POWER", [In(abs(X)), Y], abs(X) ** Y),
    case("DIVIDE", [In(N), M], np.trunc(N / M).astype("i4")),
    case("REMAINDER", [In(N), M], np.fmod(N, M)),
    case("REMAINDER", [In(X), Y], np.fmod(X, Y)),
    case("AND", [In(N), M], N, litert=True),
    case("OR", [In(N > 0), M > 0], (N > 0) | (M > 0)),
    case("SHIFT_LEFT", [In(abs(N)), abs(M)], N, litert=True),
    case("CLAMP", [np.float32(-0.5), In(X), abs(Y)], X.clip(-0.5, abs(Y))),
    case("SELECT", [In(N > 0), X, In(Y)], np.where(N > 0, X, Y)),
    case("CONVERT", [In(X * 9)], (X * 9).astype("i2")),
    *(
        case("COMPARE", [In(N // 9), M // 9], function(N // 9, M // 9), ComparisonDirection=way)
        for way, function in enumerate(
            [np.equal, np.not_equal, np.greater_equal, np.greater, np.less_equal, np.less]
        )
    ),
    case(
        "COMPARE",
        [In(ODD), np.roll(ODD, -1)],
        np.array([False, True, False, True, True]),
        ComparisonDirection=LT,
        CompareType=2,
    ),
    case("RESHAPE", [In(X)], X.reshape(10, 12)),
    case("TRANSPOSE", [In(X)], X.transpose(2, 0, 1), Permutation=[2, 0, 1]),
    case("CONCATENATE", [In(X), Y], np.concatenate([X, Y], 1), Dimension=1),
    case("IOTA", [], np.indices((3, 4), "f4")[1], IotaDimension=1),
    case(
        "BROADCAST_IN_DIM",
        [In(X[0, :, :1])],
        np.broadcast_to(X[0, :, 0], (3, 2, 5)),
        BroadcastDimensions=[2, 0],
    ),
    case(
        "SLICE",
        [In(X)],
        X[1:4:2, :, 2:5],
        StartIndices=[1, 0, 2],
        LimitIndices=[4, 5, 5],
        Strides=[2, 1, 1],
    ),
    case(
        "DYNAMIC_SLICE",
        [In(X), *map(In, np.int64([-1, 1, 9]))],
        X[:2, 1:3, 3:],
        SliceSizes=[2, 2, 3],
    ),
    case(
        "DYNAMIC_UPDATE_SLICE",
        [In(X[0]), Y[0, :2], *map(In, np.int64([7, -2]))],
        np.r_[X[0, :3], Y[0, :2]],
    ),
    case(
        "DOT_GENERAL",
        [In(X), Y.transpose(2, 1, 0).copy()],
        np.einsum("bic,bjc->bij", X, Y),
        LhsBatchingDimensions=[0],
        RhsBatchingDimensions=[2],
        LhsContractingDimensions=[2],
        RhsContractingDimensions=[0],
    ),
    case(
        "CONVOLUTION",
        [In(X), WEIGHT],
        convolved(X, WEIGHT[..., ::-1]).transpose(1, 2, 0),
        **conv_options(WindowReversal=[True]),
    ),
    case(
        "CONVOLUTION",
        [In(X), WEIGHT],
        convolved(np.concatenate([X[:2], X[2:]], 1), WEIGHT, 2).transpose(1, 2, 0),
        **conv_options(BatchGroupCount=2),
    ),
    case(
        "GATHER",
        [In(X), In(ROWS)],
        UPDATES,
        litert=True,
        **GATHER,
        IndexVectorDim=2,
        SliceSizes=[1, 2, 2],
    ),
    *(
        case("SCATTER", [In(X), In(ROWS), In(UPDATES)], X, region(*kinds), litert=True, **SCATTER)
        for kinds in (["ADD"], ["MAXIMUM"], [])
    ),
    *(
        case("REDUCE_WINDOW", [In(X), first], X[:, :, :2], region(kind), litert=True, **WINDOW)
        for kind, first in (("ADD", ZERO), ("MAXIMUM", ZERO), ("MULTIPLY", np.float32(1)))
    ),
    *(
        case(
            "=REDUCE_WINDOW",
            [In(N), np.int32(3), *np.int64([[2, 2, 1], [1, 2, 3], [2, 1, 1]])],
            N[:2, :2, :2],
            litert=True,
            ReduceFunction=function,
        )
        for function in (1, 2, 3, 4)
    ),
    case(
        "REDUCE",
        [In(X), ZERO],
        X.sum((0, 2)),
        region("ADD"),
        Dimensions=[2, 0],
        BodySubgraphIndex=1,
    ),
    case(
        "REDUCE",
        [In(X), np.indices(X.shape, "i4")[1], np.float32(-np.inf), np.int32(0)],
        [X.max(1), X.argmax(1).astype("i4")],
        argmax_region(),
        Dimensions=[1],
        BodySubgraphIndex=1,
    ),
    case(
        "SORT",
        [In(-(-N // 4)), In(X)],
        [np.take_along_axis(own, ORDER, 1) for own in (-(-N // 4), X)],
        region("COMPARE", dtypes=("i4", "i4", "f4", "f4"), ComparisonDirection=GT),
        Dimension=1,
        ComparatorSubgraphIndex=1,
    ),
    case(
        "WHILE",
        [In(np.int32(0)), In(X)],
        [np.int32(3), X * 8],
        *counting_regions(),
        CondSubgraphIndex=1,
        BodySubgraphIndex=2,
    ),
    *(
        case(
            "RNG_BIT_GENERATOR",
            [In(state)],
            [state, np.zeros((3, 5), dtype)],
            litert=True,
            Algorithm=1,
        )
        for state, dtype in ((np.uint64([7, 2**64 - 2, 5]), "u4"), (np.uint64([2**40, 9]), "u8"))
    ),
]
KINDS = {own.values[0] for own in CASES}
IN_LOOPS = ("SORT", "WHILE", "GATHER", "SCATTER", "RNG_BIT_GENERATOR", "CONVOLUTION")


@pytest.mark.parametrize(("kind", "operands", "expected", "regions", "litert", "options"), CASES)
def test_an_operator_is_right(kind, operands, expected, regions, litert, options, tmp_path):
    graph, inputs = Graph(), [np.asarray(own.array) for own in operands if isinstance(own, In)]
    given = [graph.input(own.array) if isinstance(own, In) else own for own in operands]
    content = written(graph.giving(*graph.op(kind, *given, out=expected, **options)), *regions)
    (path := tmp_path / "net.tflite").write_bytes(content)
    if litert:
        pytest.importorskip("ai_edge_litert")
        expected = by_litert(content, inputs)
    assert_same(interpreted(path, inputs), expected)
    if THOROUGH or kind.removeprefix("STABLEHLO_") in IN_LOOPS:
        assert_same(autotune.load_model(path).run(*inputs), expected)
