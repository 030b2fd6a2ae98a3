"""Reading the files in which libraries and models have recorded their misses."""

from __future__ import annotations

import glob
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, Field, ValidationError

from autotune.compiler.errors import InvalidValueError


class Miss(BaseModel, strict=True):
    version: Literal[1, 2, 3]
    workload: str
    target: str
    calls: Annotated[int, Field(ge=0, lt=2**63)]
    model: str | None = None  # for a layer: its model's file, and the shapes of the inputs
    shapes: dict[str, list[int | str]] = {}  # in version 2, some extents are ranges
    measured: dict[str, Annotated[int, Field(ge=-(2**63), lt=2**63)]] = {}  # sizes in its data


def read_misses(patterns: Iterable[str], folder: Path) -> list[Miss]:
    """Each pattern is relative to `folder`, and matches files or folders."""
    whole = (str(Path(glob.escape(str(folder)), os.path.expanduser(each))) for each in patterns)
    found = {Path(name).resolve() for each in whole for name in glob.glob(each, recursive=True)}
    files = {file for path in found for file in (path.glob("*.jsonl") if path.is_dir() else [path])}
    return [miss for path in sorted(files) for miss in _misses(path)]


def _misses(path: Path) -> Iterator[Miss]:
    try:
        lines = path.read_text("utf-8-sig").split("\n")
    except FileNotFoundError:  # it has just been tidied away
        return
    except (OSError, ValueError) as error:
        raise InvalidValueError(f"cannot read the misses in {path}: {error}.") from None
    for number, line in enumerate(lines, 1):
        try:
            if line.strip():
                yield Miss.model_validate_json(line)
        except ValidationError as error:
            fault = error.errors()[0]
            cause = ": ".join([*map(str, fault["loc"]), fault["msg"].lower()])
            raise InvalidValueError(f"{path}, line {number}, is not a miss: {cause}.") from None
