"""The importer of TFLite flatbuffers.

Read `flatbuffer` (decoding), `subgraphs` (walking the operators), and `table`, which names the
translation of each operator. The other files hold those translations.
"""

from pathlib import Path

from autotune.compiler.graph.importers.source import Source, Support
from autotune.compiler.graph.importers.tflite.flatbuffer import BUILT_INS, decoded
from autotune.compiler.graph.importers.tflite.subgraphs import TfliteSource
from autotune.compiler.graph.importers.tflite.table import REASONS, TABLE


def open_file(path: Path) -> Source:
    return TfliteSource(decoded(path.read_bytes()))


def coverage() -> dict[str, Support]:
    """The support for each built-in operator in the schema."""
    known = {
        name: Support("partly" if entry.limit else "supported", entry.limit, entry.quantized)
        for name, entry in TABLE.items()
    }
    return {
        name: known.get(name, Support("not", REASONS.get(name, "it is newer than this release")))
        for name in sorted(BUILT_INS.values())
    }
