"""`coverage`: which operators of a format, or of one model, can be run."""

from collections import Counter
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from autotune.cli import options
from autotune.cli.output import print_json, print_table, print_text
from autotune.compiler.errors import InvalidValueError
from autotune.compiler.graph.importers import FORMATS, format_of, importer_of, open_model
from autotune.compiler.graph.importers.source import listed
from autotune.models.network import whole_network
from autotune.models.shapes import FreeShapeError, Shapes, parse_shapes


def coverage(
    model: Annotated[Path | None, Argument(help="A .tflite, .onnx or .pt2 file.")] = None,
    kind: Annotated[
        str | None, Option("--format", help="tflite, onnx or pt2. Default: the first two.")
    ] = None,
    shapes: options.Shapes = None,
    as_json: options.Json = False,
    strict: Annotated[
        bool, Option("--strict", help="Exit with 1 unless the model can run.")
    ] = False,
) -> None:
    """List a format's operators as supported, partly or not; or those of one model."""
    if model:
        runs = _cover_file(model, parse_shapes(shapes or ()), as_json)
        raise Exit(options.FAILED if strict and not runs else 0)
    if strict:
        raise InvalidValueError("--strict is for a model's file: coverage --strict net.onnx")
    tables = {own.lower(): importer_of(own).coverage() for own in ([kind] if kind else FORMATS[:2])}
    if as_json:
        print_json(
            {own: {n: s._asdict() for n, s in table.items()} for own, table in tables.items()}
        )
        return
    listing = [
        (own, name, _worded(support.status), support.quantized, support.note)
        for own, table in tables.items()
        for name, support in table.items()
    ]
    print_table([("format", "operator", "status", "quantised", "limit"), *listing])
    for own, table in tables.items():
        counts = Counter(support.status for support in table.values())
        print(
            f"{own}: of {len(table)}, {counts['supported']} supported, "
            f"{counts['partly']} partly, {counts['not']} not."
        )


def _worded(status: object) -> object:
    """The JSON keeps the short form."""
    return "unsupported" if status == "not" else status


def _cover_file(path: Path, shapes: Shapes, as_json: bool) -> bool | None:
    """Print a model's coverage, and return whether it can run: None if free shapes decide."""
    source, table = open_model(path), importer_of(format_of(path)).coverage()
    try:
        problems, free = whole_network(source, shapes).problems, None
    except FreeShapeError as error:
        problems, free = source.unsupported(), str(error)
    refused = Counter(problem.operator for problem in problems)
    operators = {
        name: {
            "count": count,
            "status": table[name].status if name in table else "not",
            "refused": refused[name],
        }
        for name, count in sorted(source.operators.items())
    }
    quantized = {name: table[name].quantized if name in table else "no" for name in operators}
    runs: bool | None = None if free else True
    if problems:
        runs = False
    if as_json:
        print_json(
            {
                "model": str(path),
                "runs": runs,
                "operators": operators,
                "quantized": quantized,
                "problems": [problem.summary() for problem in problems],
            }
        )
        return runs
    rows = (
        (name, own["count"], _worded(own["status"]), quantized[name], own["refused"] or "")
        for name, own in operators.items()
    )
    print_table([("operator", "count", "status", "quantised", "refused"), *rows])
    if problems:
        print_text("\n  ".join(["It cannot be run:", *listed(problems)]))
    elif free:
        print_text(f"Its operators are known. To check their use too: {free}")
    else:
        print("It can be run.")
    return runs
