"""The importer of PyTorch's Core ATen graphs.

Read `graphs` (such a graph as plain data), `source` (walking its calls) and `table`, which names
the translation of each operator. The other files hold those translations, but for `decomposing`
and `capturing`, which make the plain data from PyTorch's graphs. Those two alone need PyTorch.

An .aten file is a graph without its weights, which is written beside the misses of its layers.
"""

from pathlib import Path

from pydantic import ValidationError

from autotune.compiler.graph.importers.aten.graphs import Graph
from autotune.compiler.graph.importers.aten.source import AtenSource
from autotune.compiler.graph.importers.aten.table import LIMITS, TABLE
from autotune.compiler.graph.importers.source import ModelFileError, Source, Support


def open_file(path: Path) -> Source:
    try:
        graph = Graph.model_validate_json(path.read_text("utf-8-sig", "replace"))
    except ValidationError as error:
        raise ModelFileError(f"it is no ATen graph: {error.errors()[0]['msg']}.") from None
    return AtenSource(graph, {own.name: own.stand_in() for own in graph.weights})


def coverage() -> dict[str, Support]:
    """The operators that are taken, after PyTorch's decompositions."""
    return {
        name: Support("partly" if name in LIMITS else "supported", LIMITS.get(name, ""))
        for name in sorted(TABLE)
    }
