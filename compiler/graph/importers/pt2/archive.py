"""A .pt2 file: a zip archive with a program as JSON, and the bytes of its tensors."""

import json
import zipfile
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import torch

from autotune.compiler.graph.importers.source import ModelFileError

SCHEMA = 8  # the major version of torch.export's
MAX_EXPANSION = 100  # of the file's size. PyTorch compresses nothing
DTYPES = {
    **dict(enumerate(("uint8", "int8", "int16", "int32", "int64", "half", "float", "double"), 1)),
    **{10: "complex64", 11: "complex128", 12: "bool", 13: "bfloat16", 28: "uint16"},
}


def dtype_of(number: int) -> Any:
    if number not in DTYPES:
        raise ModelFileError(f"no kernel has the dtype that it numbers {number}.")
    return getattr(torch, DTYPES[number])


def read_archive(path: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """The program, and its parameters, buffers and constants by name."""
    try:
        archive = zipfile.ZipFile(path)
    except zipfile.BadZipFile:
        raise ModelFileError("it is no archive of torch.export.save's.") from None
    with archive:
        members = {own.filename.partition("/")[2]: own for own in archive.infolist()}
        if sum(own.file_size for own in members.values()) > MAX_EXPANSION * path.stat().st_size:
            raise ModelFileError(f"it expands to over {MAX_EXPANSION} times its size.")

        @cache
        def read(name: str) -> bytearray:
            if name not in members:
                raise ModelFileError(
                    f"it has no {name}. Save it with torch.export.save, from PyTorch 2.9 or later."
                )
            return bytearray(archive.read(members[name]))

        program, tensors = json.loads(read("models/model.json")), {}
        if (version := program["schema_version"]["major"]) != SCHEMA:
            raise ModelFileError(f"its schema has version {version}, and {SCHEMA} is known.")
        for kind in ("weights", "constants"):
            for name, own in json.loads(read(f"data/{kind}/model_{kind}_config.json"))[
                "config"
            ].items():
                if own["use_pickle"]:
                    raise ModelFileError(f"its {name!r} is pickled, as it is no plain tensor.")
                tensors[name] = _tensor(read(f"data/{kind}/{own['path_name']}"), own["tensor_meta"])
    return program, tensors


def _tensor(data: bytearray, about: Mapping[str, Any]) -> Any:
    dtype = dtype_of(about["dtype"])
    flat = torch.frombuffer(data, dtype=dtype) if data else torch.empty(0, dtype=dtype)
    shape, strides = ([own["as_int"] for own in about[key]] for key in ("sizes", "strides"))
    return flat.as_strided(shape, strides, about["storage_offset"]["as_int"])
