"""An exported program's calls, made again on fake tensors, while PyTorch decomposes them."""

import operator
import re
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._dynamo.source import ConstantSource
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv

from autotune.compiler.graph.importers.aten import capturing
from autotune.compiler.graph.importers.aten.decomposing import decompositions
from autotune.compiler.graph.importers.aten.graphs import Graph
from autotune.compiler.graph.importers.aten.source import AtenSource
from autotune.compiler.graph.importers.pt2.archive import dtype_of
from autotune.compiler.graph.importers.sizes import Size
from autotune.compiler.graph.importers.source import ModelFileError

Json = Mapping[str, Any]
_OF_SIZES: dict[str, Any] = {
    **{
        f"_operator.{n}": getattr(operator, n)
        for n in ("add", "sub", "mul", "floordiv", "mod", "neg")
    },
    **{f"_operator.{n}": getattr(operator, n) for n in ("eq", "ne", "lt", "le", "gt", "ge")},
    **{f"torch.{n}": getattr(torch, n) for n in ("sym_max", "sym_min")},
}
_FORMATS = ("contiguous_format", "channels_last", "channels_last_3d", "preserve_format")
_WITHOUT_GRAD = "torch.ops.higher_order.wrap_with_set_grad_enabled"
# Those that check what the export assumed; and the two that use files and the terminal.
_SKIPPED = re.compile(r"torch\.ops\.aten\.(_assert_|sym_constrain_range|_print\.)")
_CALLED = re.compile(r"torch\.ops\.aten\.(?!from_file)(\w+)\.(\w+)")


def source_of(program: Json, tensors: Mapping[str, Any]) -> AtenSource:
    graph, signature = (program["graph_module"][key] for key in ("graph", "signature"))
    weights, inputs = {}, []
    for ((kind, spec),) in (own.items() for own in signature["input_specs"]):
        if kind in ("parameter", "buffer", "tensor_constant"):
            weights[spec["arg"]["name"]] = tensors[spec[f"{kind}_name"]]
        elif kind != "constant_input":
            if "as_tensor" not in spec.get("arg", {}):
                raise ModelFileError("one of its inputs is no tensor, and no constant.")
            inputs.append(spec["arg"]["as_tensor"]["name"])
    if any("user_output" not in own for own in signature["output_specs"]):
        raise ModelFileError("it writes to its buffers or inputs. Export it in eval mode.")
    names = [*inputs, *weights]

    def run(*given: Any) -> list[Any]:
        return [*filter(torch.is_tensor, _replayed(graph, dict(zip(names, given, strict=True))))]

    with FakeTensorMode(shape_env=(environment := ShapeEnv())), enable_python_dispatcher():
        symbols = _Symbols(environment, graph["tensor_values"], inputs)
        examples = [*map(symbols.example, (graph["tensor_values"][name] for name in names))]
        functional = torch.func.functionalize(run)
        with torch.backends.mkldnn.flags(False, allow_tf32=None):  # or an LSTM is one of its own
            traced = make_fx(functional, decompositions(), "symbolic")(*examples)
    return _captured(traced, inputs, weights)


class _Symbols(dict[str, Any]):
    """The program's free extents."""

    def __init__(self, environment: Any, types: Json, inputs: Sequence[str]) -> None:
        for size in (size for name in inputs for size in types[name]["sizes"]):
            own = size.get("as_expr", {})
            if (found := re.match(r"Symbol\('(\w+)'", own.get("expr_str", ""))) and found[
                1
            ] not in self:
                hint, source = max(own["hint"]["as_int"], 2), ConstantSource(found[1])
                symbol = environment.create_symbol(hint, source, DimDynamic.DYNAMIC)
                self[found[1]] = environment.create_symintnode(symbol, hint=hint)

    def example(self, about: Json) -> Any:
        sizes = (own.get("as_expr") or own["as_int"] for own in about["sizes"])
        shape = [Size(own["expr_str"]).at(self) if isinstance(own, dict) else own for own in sizes]
        return torch.empty(shape, dtype=dtype_of(about["dtype"]))


def _replayed(graph: Json, values: dict[str, Any]) -> list[Any]:
    for node in graph["nodes"]:
        if _SKIPPED.match(target := node["target"]):
            continue
        if target == _WITHOUT_GRAD:
            _, inner, *operands = (own["arg"] for own in node["inputs"])
            body = inner["as_graph"]["graph"]
            scope: dict[str, Any] = {}
            for formal, actual in zip(body["inputs"], operands, strict=True):
                _bind(formal, _value(actual, values), scope)
            results = _replayed(body, scope)
        else:
            given = {own["name"]: _value(own["arg"], values) for own in node["inputs"]}
            found = (
                _OF_SIZES[target](*given.values())
                if target in _OF_SIZES
                else _operator(target)(**given)
            )
            results = [found] if len(node["outputs"]) == 1 else found
        for output, result in zip(node["outputs"], results or (), strict=False):
            _bind(output, result, values)
    return [_value(own, values) for own in graph["outputs"]]


def _operator(target: str) -> Any:
    found = _CALLED.fullmatch(target)
    own = found and getattr(getattr(torch.ops.aten, found[1], None), found[2], None)
    if not isinstance(own, torch._ops.OpOverload):
        raise ModelFileError(f"it calls {target!r}, which is none of ATen's operators.")

    def call(**given: Any) -> Any:
        formals = [each for each in own._schema.arguments if not each.kwarg_only]
        by_place = [given.pop(each.name, each.default_value) for each in formals]
        return own(*by_place, **given)

    return call


def _bind(output: Json, result: Any, values: dict[str, Any]) -> None:
    ((kind, own),) = output.items()
    if kind == "as_tensors":
        values |= zip((each["name"] for each in own), result, strict=True)
    elif isinstance(own, dict):
        values[own.get("name") or own.get("as_name", "")] = result


def _value(argument: Json, values: Mapping[str, Any]) -> Any:
    ((kind, own),) = argument.items()
    match kind:
        case "name" | "as_name":
            return values[own]
        case "as_none":
            return None
        case "as_float":
            return float(own)
        case "as_scalar_type":
            return dtype_of(own)
        case "as_memory_format":
            return getattr(torch, _FORMATS[own - 1])
        case "as_layout":
            return torch.strided
        case "as_device":
            return torch.device("cpu")
    if isinstance(own, list):
        return [_value(each, values) if isinstance(each, dict) else each for each in own]
    return _value(own, values) if isinstance(own, dict) else own


def _captured(traced: Any, inputs: Sequence[str], weights: Mapping[str, Any]) -> AtenSource:
    traced.graph.eliminate_dead_code()
    nodes = [*traced.graph.nodes]
    for node, name in zip(nodes, [*inputs, *weights], strict=False):
        node.name = name  # the graph is only read from here on
    held = {node.name: getattr(traced, node.target) for node in nodes if node.op == "get_attr"}
    pairs = [capturing.weight_of(name, own) for name, own in {**weights, **held}.items()]
    calls = [
        capturing.call_of(node)
        for node in nodes
        if node.op == "call_function" and not capturing.is_item(node)
        if not isinstance(node.meta.get("val"), torch.SymInt | torch.SymBool | int)
    ]
    graph = Graph(
        inputs=[capturing.described(node.name, node.meta["val"]) for node in nodes[: len(inputs)]],
        weights=[own for own, _ in pairs],
        calls=calls,
        outputs=[*map(capturing.name_of, nodes[-1].args[0])],
    )
    return AtenSource(graph, {own.name: array for own, array in pairs})
