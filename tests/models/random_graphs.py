"""Random small ONNX graphs, and what ONNX Runtime gives for them.

Each node runs there by itself, and again several times on values that are shaken by a rounding
error or so. How far those runs stray is the tolerance, so cancellation needs no special case.
"""

import warnings
from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import autotune
from tests.models.differences import error_floor, is_left_out
from tests.models.random_nodes import EXACT, FLOATS, INTEGERS, MAKERS, Free, pick, values

SHAKEN_RUNS, MARGIN = 12, 6
SHAKE = {2: 2.0**-10, 4: 2.0**-21, 8: 2.0**-49}  # relative, by a float's bytes
MOST_ELEMENTS = 6000

onnxruntime.set_default_logger_severity(4)
OPTIONS = onnxruntime.SessionOptions()
OPTIONS.intra_op_num_threads = 1


@dataclass
class Value:
    name: str
    runs: list  # the first is not shaken

    @property
    def array(self):
        return self.runs[0]


def model_of(nodes, inputs, weights, outputs):
    input_specs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in inputs.items()
    ]
    results = [*map(helper.make_empty_tensor_value_info, outputs)]
    weights = [*map(numpy_helper.from_array, weights.values(), weights)]
    graph = helper.make_graph(nodes, "random", input_specs, results, weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 23)], ir_version=10)


def random_shape(rng):
    """One in ten is a scalar's or is empty."""
    shape = [pick(rng, [1, 2, 3, 5, 8, 17]) for _ in range(pick(rng, [1, 2, 2, 3, 3, 4, 4]))]
    shape[-1] = pick(rng, [shape[-1], shape[-1], 70]) if len(shape) < 4 else shape[-1] % 9
    empty = [*shape]
    empty[rng.integers(len(shape))] = 0
    return pick(rng, [[], empty, *[shape] * 18])


class Graph:
    def __init__(self, seed, kinds=MAKERS, x=None, most_nodes=5):
        """`x` is the first input. Without it that is random too, and may be a weight."""
        self.rng = rng = np.random.default_rng(seed)
        self.nodes, self.inputs, self.weights, self.computed = [], {}, {}, []
        self.kinds, is_input = kinds, x is not None or rng.random() < 0.9
        x = values(rng, random_shape(rng), pick(rng, FLOATS * 2 + INTEGERS)) if x is None else x
        first = self.given(x, is_input)
        wanted = rng.integers(most_nodes) + 1
        for _ in range(200):
            if len(self.nodes) < wanted:
                self.attempt(pick(rng, [*self.computed[-1:] * 8, *self.computed, first]))
        last = self.computed[-1:]
        self.outputs = [x for x in self.computed[:-1] if rng.random() < 0.2] + last

    def __str__(self):
        return " ".join(onnx.printer.to_text(node).strip() for node in self.nodes)

    def given(self, array, is_input=False):
        name = f"x{len(self.inputs) + len(self.weights)}"
        (self.inputs if is_input else self.weights)[name] = array = np.asarray(array)
        return Value(name, [array] * (1 + SHAKEN_RUNS))

    def operand(self, wanted):
        if not isinstance(wanted, Free):
            return None if wanted is None else self.given(wanted)
        own = (wanted.shape, wanted.dtype)
        alike = [x for x in self.computed if (x.array.shape, x.array.dtype) == own]
        if alike and self.rng.random() < 0.5:
            return pick(self.rng, alike)
        return self.given(values(self.rng, *own), self.rng.random() < 0.5)

    def attempt(self, x):
        """Adds a node, unless ONNX Runtime refuses it or differs on purpose."""
        kind, before = pick(self.rng, self.kinds), (dict(self.inputs), dict(self.weights))
        try:
            others, attributes = MAKERS[kind](self.rng, x.array)
        except (ArithmeticError, IndexError, ValueError):  # it has too few axes, or an empty one
            return
        operands = [x, *map(self.operand, others)]
        names = [f"y{len(self.nodes)}_{n}" for n in range(2 if kind == "TopK" else 1)]
        try:
            node = helper.make_node(kind, [own.name if own else "" for own in operands], names)
            node.attribute.extend(helper.make_attribute(*each) for each in attributes.items())
            runs = self.by_onnx_runtime(node, [own for own in operands if own], attributes)
        except Exception:  # its errors have no common base
            runs = None
        if runs and runs[0][0].size <= MOST_ELEMENTS and runs[0][0].ndim <= 4:
            self.nodes.append(node)
            self.computed += map(Value, names, map(list, zip(*runs, strict=True)))
        else:
            self.inputs, self.weights = before

    def by_onnx_runtime(self, node, operands, attributes):
        arrays = [[own.runs[run] for own in operands] for run in range(1 + SHAKEN_RUNS)]
        if any(is_left_out(node.op_type, own, attributes) for own in arrays):
            return None
        feeds = [dict(zip((own.name for own in operands), run, strict=True)) for run in arrays]
        model = model_of([node], feeds[0], {}, node.output)
        onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
        session = onnxruntime.InferenceSession(model.SerializeToString(), OPTIONS)
        kind, runs = node.op_type, [session.run(None, feeds[0])]
        for own in feeds[1:]:
            shaken = [*own][: 1 if kind in ("Resize", "Pow") else None]  # not scales or exponents
            own |= {name: self.shaken(own[name], kind) for name in shaken}
            floor = 0 if attributes.get("mode") == "nearest" else error_floor(kind, arrays[0][0])
            results = (self.shaken(y, kind, floor) for y in session.run(None, own))
            runs.append([self.with_either_zero(y) for y in results])
        return runs

    def shaken(self, x, kind, floor=0):
        """`floor` is the size below which an error is absolute, and not relative."""
        if kind in EXACT or x.dtype.kind != "f":
            return x
        ends, wide = np.finfo(x.dtype), x.astype("f8")
        size = np.maximum(abs(wide), floor) * SHAKE[x.itemsize]
        size = size + np.where(x != 0, ends.smallest_subnormal, 0)
        if x.itemsize > 2:  # exp may give zero there
            size = np.where(abs(wide) < 2 * ends.tiny, np.maximum(size, abs(wide)), size)
        moved = wide + size * self.rng.uniform(-1, 1, x.shape)
        return np.where(np.isfinite(x) & (size > 0), moved, x).astype(x.dtype)

    def with_either_zero(self, x):
        return np.where((x == 0) & (self.rng.random() < 0.5), -x, x) if x.dtype.kind == "f" else x

    def model(self):
        return model_of(self.nodes, self.inputs, self.weights, [x.name for x in self.outputs])


def leave_extents_free(model, rng):
    """Names some of the inputs' sizes, so that they are taken at run time if they can be."""
    axes = [axis for own in model.graph.input for axis in own.type.tensor_type.shape.dim]
    free = {size for size in sorted({axis.dim_value for axis in axes}) if rng.random() < 0.6}
    for axis in (axis for axis in axes if axis.dim_value in free):
        axis.dim_param = f"n{axis.dim_value}"


def verdicts(found, expected):
    """For each element: whether it is right, and whether it was held to within a few percent."""
    first, *others = expected.runs
    if first.dtype.kind != "f":
        steady = np.all([own == first for own in others], 0)
        return (found == first) | ~steady, steady
    found, first, others = found.astype("f8"), first.astype("f8"), np.float64(others)
    same = (others == first) | (np.isnan(others) & np.isnan(first))
    spread = np.nan_to_num(np.where(same, 0, abs(others - first)), nan=np.inf).max(0)
    right = (found == first) | (np.isnan(found) & np.isnan(first)) | (spread > 1e300)
    close = (spread == 0) | (MARGIN * spread <= 0.05 * np.maximum(abs(first), 1))
    return right | (abs(found - first) <= MARGIN * spread), close


def written(seed, path, **options):
    """The graph, and the model that is saved. An odd seed leaves some extents free."""
    with warnings.catch_warnings(action="ignore"):
        graph = Graph(seed, **options)
    model = graph.model()
    if seed % 2:
        leave_extents_free(model, graph.rng)
    onnx.save(model, path)
    return graph, model


def compared(seed, path, target="cpu", **options):
    """As `judged`, for a run of that seed's graph."""
    graph, _ = written(seed, path, **options)
    if not graph.nodes:  # ONNX Runtime takes none of these kinds on this shape
        return None, 1
    try:
        return judged(graph, autotune.load_model(path, db=None, target=target).run(graph.inputs))
    except autotune.Error as error:
        return f"{graph}: {error}", 0


def judged(graph, results):
    """What is wrong with the graph's outputs, if anything, and the share that was held closely."""
    shares = []
    for found, expected in zip(results, graph.outputs, strict=True):
        if (found.dtype, found.shape) != (expected.array.dtype, expected.array.shape):
            return f"{graph}: {expected.name} is {found.dtype}{[*found.shape]}", 0
        with np.errstate(all="ignore"):
            right, close = verdicts(found, expected)
        if not right.all():
            at = tuple(map(int, np.argwhere(~right)[0]))
            wrong = f"{found.dtype} {expected.name}{[*at]} is {found[at]}, not {expected.array[at]}"
            return f"{graph}: {wrong}", 0
        shares.append(np.mean(close) if close.size else 1)
    return None, np.mean(shares)
