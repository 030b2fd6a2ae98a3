"""Constant folding: the module is built again, by a builder that works out what it can."""

from dataclasses import replace
from functools import partial

from autotune.compiler.graph import ir
from autotune.compiler.graph.building import Builder, Node


def fold_constants(module: ir.Module) -> ir.Module:
    return ir.Module(tuple(_Folding().function(function) for function in module.functions))


class _Folding:
    def __init__(self) -> None:
        self._builder, self._new = Builder(), dict[ir.Atom, ir.Atom]()

    def function(self, function: ir.Function) -> ir.Function:
        return replace(function, body=self._builder.block(partial(self._block, function.body)))

    def _block(self, block: ir.Block) -> Node:
        builder, new = self._builder, self._new
        for binding in block.bindings:
            if isinstance(binding, ir.Define):
                builder.define([*map(self.function, binding.functions)])
                continue
            value, builder.label = binding.value, binding.label
            args = tuple(new.get(arg, arg) for arg in value.args)
            if isinstance(value, ir.If):
                branches = (partial(self._block, own) for own in (value.then, value.otherwise))
                new[binding.var] = builder.choose(Node(builder, args[0]), *branches).atom
            else:
                new[binding.var] = builder.emit(replace(value, args=args)).atom
        return Node(builder, new.get(block.result, block.result))
