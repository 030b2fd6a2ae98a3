"""Writes TFLite files with the schema's own builders."""

from importlib import import_module

import flatbuffers
import numpy as np
import tflite

from autotune.compiler.graph.importers.tflite.table import TABLE

_QUANTIZATION = {"scale": "Scale", "zero": "ZeroPoint", "axis": "QuantizedDimension"}
_OTHER_OPTIONS = {
    "SPLIT": "Split",
    "SPLIT_V": "SplitV",
    "ARG_MAX": "ArgMax",
    "ARG_MIN": "ArgMin",
    "SHAPE": "Shape",
}


class Graph:
    """A subgraph. Its tensors are numbers."""

    def __init__(self):
        self.tensors, self.inputs, self.outputs, self.operators = [], [], [], []

    def tensor(self, shape, dtype, data=None, **more):
        name = more.pop("Name", f"t{len(self.tensors)}")
        kind = getattr(tflite.TensorType, np.dtype(dtype).name.upper())
        self.tensors.append({"Name": name, "Shape": [*shape], "Type": kind, "data": data, **more})
        return len(self.tensors) - 1

    def input(self, example, **more):
        self.inputs.append(self.tensor(np.shape(example), example.dtype, **more))
        return self.inputs[-1]

    def constant(self, array, **more):
        return self.tensor(np.shape(array), array.dtype, array.tobytes(), **more)

    def op(self, kind, *inputs, out="f4", version=None, **options):
        """An input that is no tensor's number is a constant. `out` has dtypes or examples."""
        given = [-1 if x is None else x if type(x) is int else self.constant(x) for x in inputs]
        outs = [
            self.tensor((), each) if isinstance(each, str) else self.tensor(each.shape, each.dtype)
            for each in (out if isinstance(out, list) else [out])
        ]
        version = version or (2 if kind == "BROADCAST_TO" else 1)
        self.operators.append((kind, version, given, outs, options))
        return outs if isinstance(out, list) else outs[0]

    def giving(self, *outputs):
        self.outputs = [*outputs]
        return self


def written(
    *graphs, opcode_fields=("DeprecatedBuiltinCode", "BuiltinCode"), outside=False, aliases=None
):
    """With `outside`, the buffers follow the flatbuffer. `aliases` are a signature's names."""

    def build(start):
        builder, data = flatbuffers.Builder(0), []
        codes = list(dict.fromkeys(own[:2] for graph in graphs for own in graph.operators))

        def table(name, **fields):
            made = {key: part(name, key, value) for key, value in fields.items()}
            module = import_module(f"tflite.{name}")
            module.Start(builder)
            for key, value in made.items():
                getattr(module, f"Add{key}")(builder, value)
            return _Offset(module.End(builder))

        def part(name, key, value):
            if isinstance(value, str):
                return builder.CreateString(value)
            if isinstance(value, bytes):
                builder.Prep(16, len(value))
                return builder.CreateByteVector(value)
            if not isinstance(value, list):
                return value
            if not (value and isinstance(value[0], _Offset)):
                usual = "i8" if key == "ZeroPoint" or name.startswith("Stablehlo") else "i4"
                dtype = {float: "f4", bool: "?"}.get(type(value[0]) if value else int, usual)
                return builder.CreateNumpyVector(np.array(value, dtype))
            builder.StartVector(4, len(value), 4)
            for item in reversed(value):
                builder.PrependUOffsetTRelative(item)
            return builder.EndVector()

        def tensor(own):
            fields = {key: value for key, value in own.items() if key[0].isupper()}
            if own["data"] is not None:
                data.append(own["data"])
                fields["Buffer"] = len(data)
            if "scale" in own:
                given = {field: own[key] for key, field in _QUANTIZATION.items() if key in own}
                fields["Quantization"] = table("QuantizationParameters", **given)
            if "blocks" in own:  # its tensor of scales, and its size; the package lacks this table
                builder.StartObject(3)
                for slot, number in enumerate((own["blocks"][0], -1, own["blocks"][1])):
                    builder.PrependInt32Slot(slot, number, 0)
                details = {"Details": builder.EndObject(), "DetailsType": 2}
                fields["Quantization"] = table("QuantizationParameters", **details)
            if "levels" in own:
                fields["Sparsity"] = table(
                    "SparsityParameters",
                    TraversalOrder=own["order"],
                    BlockMap=own["blocked"],
                    DimMetadata=[*map(level, own["levels"])],
                )
            return table("Tensor", **fields)

        def level(own):
            if isinstance(own, int):
                return table("DimensionMetadata", DenseSize=own)
            segments, indices = (table("Int32Vector", Values=each) for each in own)
            kinds = {"Format": 1, "ArraySegmentsType": 1, "ArrayIndicesType": 1}
            return table("DimensionMetadata", ArraySegments=segments, ArrayIndices=indices, **kinds)

        def operator(kind, version, inputs, outputs, options):
            fields = {
                "OpcodeIndex": codes.index((kind, version)),
                "Inputs": inputs,
                "Outputs": outputs,
            }
            if options:
                name = f"{_OTHER_OPTIONS.get(kind) or TABLE[kind].options}Options"
                union = (
                    "BuiltinOptions" if hasattr(tflite.BuiltinOptions, name) else "BuiltinOptions2"
                )
                fields |= {
                    union: table(name, **options),
                    f"{union}Type": getattr(getattr(tflite, union), name),
                }
            return table("Operator", **fields)

        def code(kind, version):
            number = getattr(tflite.BuiltinOperator, kind, tflite.BuiltinOperator.CUSTOM)
            both = {"DeprecatedBuiltinCode": min(number, 127), "BuiltinCode": number}
            custom = {} if hasattr(tflite.BuiltinOperator, kind) else {"CustomCode": kind}
            return table(
                "OperatorCode", Version=version, **{n: both[n] for n in opcode_fields}, **custom
            )

        subgraphs = [
            table(
                "SubGraph",
                Tensors=[*map(tensor, g.tensors)],
                Inputs=g.inputs,
                Outputs=g.outputs,
                Operators=[operator(*own) for own in g.operators],
            )
            for g in graphs
        ]
        buffers, tail = [table("Buffer")], b""
        for own in data:
            place = {"Offset": start + len(tail), "Size": len(own)}
            buffers.append(table("Buffer", **(place if outside else {"Data": own})))
            if outside:
                tail += own + bytes(-len(own) % 16)
        names = [table("TensorMap", Name=n, TensorIndex=t) for n, t in (aliases or {}).items()]
        signatures = (
            [table("SignatureDef", Inputs=names, Outputs=[], SignatureKey="main")] if names else []
        )
        model = table(
            "Model",
            Version=3,
            OperatorCodes=[code(*own) for own in codes],
            Subgraphs=subgraphs,
            Buffers=buffers,
            SignatureDefs=signatures,
        )
        builder.Finish(model, b"TFL3")
        head = bytes(builder.Output())
        return head + bytes(-len(head) % 16 * outside), tail

    return b"".join(build(len(build(2)[0])))


class _Offset(int):
    pass
