"""Dead-code removal. What the result does not need can go, unless it measures a size."""

from collections.abc import Sequence
from dataclasses import replace

from autotune.compiler.graph import ir


def drop_dead_code(module: ir.Module) -> ir.Module:
    return ir.Module(_needed(module.functions, {module.main.var}))


def _needed(functions: Sequence[ir.Function], live: set[ir.Var]) -> tuple[ir.Function, ...]:
    """The live ones of some mutually recursive functions. What they use is added to `live`."""
    kept: dict[ir.Function, ir.Function] = {}
    while waiting := [own for own in functions if own.var in live and own not in kept]:
        kept |= {own: replace(own, body=_pruned(own.body, live)) for own in waiting}
    return tuple(kept[own] for own in functions if own in kept)


def _pruned(block: ir.Block, live: set[ir.Var]) -> ir.Block:
    kept: list[ir.Let | ir.Define] = []
    if isinstance(block.result, ir.Var):
        live.add(block.result)
    for binding in reversed(block.bindings):
        if isinstance(binding, ir.Define):
            if functions := _needed(binding.functions, live):
                kept.append(ir.Define(functions))
        elif binding.var in live or isinstance(binding.value, ir.Measure):
            if isinstance(value := binding.value, ir.If):
                value = ir.If(value.args, _pruned(value.then, live), _pruned(value.otherwise, live))
            live.update(arg for arg in value.args if isinstance(arg, ir.Var))
            kept.append(replace(binding, value=value))
    return ir.Block(tuple(kept[::-1]), block.result)
