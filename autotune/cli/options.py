"""The arguments that several verbs share."""

import os
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from autotune.compiler.errors import InvalidValueError
from autotune.compiler.graph.importers import format_of, is_model
from autotune.compiler.workloads.workload import Workload, parse_workload

DEFAULT_DB = Path("tuned.db")
FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130  # exit codes; the last is how shells report Ctrl-C


def _no_other_file(text: str) -> str:
    if "(" not in text and os.path.isfile(text):
        format_of(Path(text))
    return text


WorkloadText = Annotated[
    str, Argument(metavar="WORKLOAD", help='Such as "argmax(f32[64,128256], axis=1)".')
]
WorkloadOrModel = Annotated[
    str,
    Argument(
        metavar="WORKLOAD",
        help='Such as "argmax(f32[64,128256], axis=1)", or a .tflite, .onnx or .pt2 file.',
        callback=_no_other_file,
    ),
]
Shapes = Annotated[
    list[str] | None,
    Option(
        "--shape",
        metavar="NAME=SHAPE",
        help="Of a model's input, as ids=1,128; or a named extent, as batch=1 or length=1:512.",
    ),
]
TargetText = Annotated[
    str, Option("--target", help="cpu or cuda, or narrowed: cpu:threads=4, cuda:sm_80.")
]
Threads = Annotated[int | None, Option(help="Threads for the kernel. Default: every usable core.")]
Device = Annotated[int | None, Option(help="The number of the GPU. Default: 0.")]
Cache = Annotated[
    str | None, Option(help="warm, cold or cold-weights. Default: warm on a CPU, cold on a GPU.")
]
BatchInvariant = Annotated[
    bool, Option("--batch-invariant", help="One config for a whole range, so rows keep their bits.")
]
Json = Annotated[bool, Option("--json", help="Print JSON, for programs.")]
Db = Annotated[Path, Option(envvar="AUTOTUNE_DB", help="The database of trials.")]
OptionalDb = Annotated[
    Path | None,
    Option(
        envvar="AUTOTUNE_DB",
        help="The database or log to read. Default: tuned.db, if there is one.",
    ),
]
Modules = Annotated[
    list[Path] | None,
    Option(
        "--module",
        metavar="FILE",
        help="A Python file of your own operators and templates. It is run.",
    ),
]


def one_workload(text: str) -> Workload:
    if is_model(text):
        raise InvalidValueError(
            f"this takes one workload, and {text} is a model's file. `autotune bench` lists a "
            "model's layers, and `autotune best` the records of all."
        )
    return parse_workload(text)


def rejoined(workload: str) -> str:
    """A layer's key is matched as text, and may have been copied from wrapped lines."""
    return " ".join(workload.split())


def db_to_read(db: Path | None) -> Path | None:
    return db or (DEFAULT_DB if os.path.exists(DEFAULT_DB) else None)
