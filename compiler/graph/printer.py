"""The graph IR as text. Variables are numbered in order, so equal structure prints alike."""

from collections.abc import Iterable, Iterator

from autotune.compiler.graph import ir


def format_module(module: ir.Module) -> str:
    names = {own.var: f"@{own.var.name}{n or ''}" for n, own in enumerate(module.functions)}
    printer = _Printer(names)
    return "\n\n".join("\n".join(printer.function(own)) for own in module.functions)


class _Printer:
    def __init__(self, names: dict[ir.Var, str]) -> None:
        self._names, self._globals = names, len(names)

    def function(self, function: ir.Function) -> Iterator[str]:
        name = self._atom(function.var)
        parameters = ", ".join(f"{self._atom(each)}: {each.type}" for each in function.parameters)
        yield f"fn {name}({parameters}):"
        yield from self._block(function.body)

    def _block(self, block: ir.Block) -> list[str]:
        lines = [line for binding in block.bindings for line in self._binding(binding)]
        return [f"  {line}" for line in (*lines, self._atom(block.result))]

    def _binding(self, binding: ir.Let | ir.Define) -> Iterable[str]:
        if isinstance(binding, ir.Define):
            return [line for function in binding.functions for line in self.function(function)]
        start = f"{self._atom(binding.var)}: {binding.var.type} ="
        args = [*map(self._atom, binding.value.args)]
        match binding.value:
            case ir.Apply(_, name, options):
                named = (f"{key}={value!r}".replace(" ", "") for key, value in options)
                return [f"{start} {name}({', '.join([*args, *named])})"]
            case ir.If(_, then, otherwise):
                branches = [*self._block(then), "else:", *self._block(otherwise)]
                return [f"{start} if {args[0]}:", *branches]
            case ir.Fused(_, function):
                inner = (f"  {line}" for line in self.function(function))
                return [f"{start} fused({', '.join(args)}):", *inner]
            case ir.Item(_, place):
                return [f"{start} {args[0]}.{place}"]
            case ir.Repeat(_, count):
                return [f"{start} {count} times {args[0]}({', '.join(args[1:])})"]
            case ir.Measure(_, extents):
                return [f"measure {args[0]} as {', '.join(repr(own) for _, own in extents)}"]
            case ir.Call():
                return [f"{start} {args[0]}({', '.join(args[1:])})"]
        return [f"{start} {type(binding.value).__name__.lower()}({', '.join(args)})"]

    def _atom(self, atom: ir.Atom) -> str:
        if isinstance(atom, ir.Constant):
            return f"{atom.type}({atom.value.item() if atom.value.size == 1 else '...'})"
        return self._names.setdefault(atom, f"%{len(self._names) - self._globals}")
