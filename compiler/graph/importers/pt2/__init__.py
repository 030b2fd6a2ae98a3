"""The importer of the .pt2 files that torch.export.save writes.

`archive` reads one, and `replaying` has PyTorch decompose its graph for the `aten` importer.
torch.export.load is not used, since it unpickles and evaluates parts of the file.
"""

from pathlib import Path

from autotune.compiler.errors import Error
from autotune.compiler.graph.importers.aten import coverage as coverage
from autotune.compiler.graph.importers.pt2.archive import read_archive
from autotune.compiler.graph.importers.pt2.replaying import source_of
from autotune.compiler.graph.importers.source import ModelFileError, Source


def open_file(path: Path) -> Source:
    try:
        return source_of(*read_archive(path))
    except (ModelFileError, OSError):
        raise
    except Exception as error:  # PyTorch raises any kind, for a graph that it cannot trace
        cause = str(error) if isinstance(error, Error) else f"it is malformed ({error!r:.300})."
        raise ModelFileError(cause) from None
