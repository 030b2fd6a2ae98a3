"""The importer of ONNX files.

Read `protobuf` (decoding), `graphs` (walking the nodes), and `table`, which names the translation
of each operator. The other files hold those translations.
"""

from pathlib import Path

import onnx

from autotune.compiler.graph.importers.onnx.graphs import OnnxSource
from autotune.compiler.graph.importers.onnx.protobuf import decoded
from autotune.compiler.graph.importers.onnx.table import LIMITS, ON_INTEGERS, TABLE
from autotune.compiler.graph.importers.source import Source, Support


def open_file(path: Path) -> Source:
    return OnnxSource(decoded(path))


def coverage() -> dict[str, Support]:
    """The support for each operator in the default domain, and for the others that can run."""
    known = {
        name: Support(
            "partly" if name in LIMITS else "supported",
            LIMITS.get(name, ""),
            "integers" if name in ON_INTEGERS else "f32",
        )
        for name in TABLE
    }
    names = sorted({*TABLE, *(own.name for own in onnx.defs.get_all_schemas() if not own.domain)})
    return {name: known.get(name, Support("not")) for name in names}
