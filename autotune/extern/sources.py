"""A C or CUDA source with the headers that it includes, read once and then built from that copy."""

from __future__ import annotations

import codecs
import hashlib
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from autotune.compiler.errors import BuildError, InvalidValueError

MAX_BYTES = 64 << 20  # of a source and its headers together
MESSAGE_LINES = 6

_INCLUDE = re.compile(rb'^[ \t]*#[ \t]*include[ \t]*(["<])([^">\n\0]+)[">]', re.MULTILINE)
_ERROR = re.compile(r"\b(error|fatal)\b|undefined reference", re.IGNORECASE)
_LINKER_FAILED = re.compile("ld returned|linker command failed")


@dataclass(frozen=True)
class SourceFiles:
    """Paths are relative to `root`, the deepest folder that holds them all."""

    root: str
    files: tuple[tuple[str, bytes], ...] = field(repr=False)  # the source first
    folders: tuple[str, ...]  # where headers are sought

    @staticmethod
    def read(path: Path, text: str | None, folders: Sequence[Path]) -> SourceFiles:
        """`text` stands for the file at `path`, if it is given. System headers are left out."""
        files = {path: _clean(text.encode()) if text else _read(path)}
        size, waiting = 0, [path]
        while waiting:
            size += len(data := files[current := waiting.pop()])
            if size > MAX_BYTES:
                raise InvalidValueError(f"{path} and its headers have over {MAX_BYTES >> 20} MiB.")
            for quote, name in _INCLUDE.findall(data):
                places = [current.parent, *folders] if quote == b'"' else folders
                tried = (Path(os.path.normpath(own / os.fsdecode(name))) for own in places)
                if (header := next(filter(os.path.isfile, tried), None)) and header not in files:
                    files[header] = _read(header)
                    waiting.append(header)
        root = Path(os.path.commonpath([*(own.parent for own in files), *folders]))
        named = tuple((str(own.relative_to(root)), data) for own, data in files.items())
        return SourceFiles(str(root), named, tuple(str(own.relative_to(root)) for own in folders))

    @property
    def identity(self) -> list[str]:
        """A hash of each file's text, whatever its place, its line ends and its blank lines."""
        texts = (filter(None, map(bytes.rstrip, data.split(b"\n"))) for _, data in self.files)
        return [hashlib.sha256(b"\n".join(lines)).hexdigest() for lines in texts]

    @contextmanager
    def copied(self) -> Iterator[Copy]:
        with tempfile.TemporaryDirectory(prefix="autotune-") as scratch:
            copy = Copy(self, Path(scratch))
            for name, data in self.files:
                (path := copy.root / name).parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(data)
            yield copy


@dataclass(frozen=True)
class Copy:
    """The files in a temporary folder. The compiler's own files go beside them, in `scratch`."""

    of: SourceFiles
    scratch: Path

    @property
    def root(self) -> Path:
        return self.scratch / "source"

    @property
    def main(self) -> Path:
        return self.root / self.of.files[0][0]

    @property
    def include_flags(self) -> list[str]:
        """The real folders come last, for a header that a macro names."""
        roots = (self.root, Path(self.of.root))
        return [f"-I{root / folder}" for root in roots for folder in self.of.folders]

    def error(self, output: str) -> BuildError:
        """A compiler's first error, with the lines that explain it and the user's own paths."""
        output = output.replace(f"{self.root}/", os.path.join(self.of.root, ""))
        lines = output.replace(f"{self.scratch}/", "").strip().splitlines()
        first, second, *_ = [n for n, line in enumerate(lines) if _ERROR.search(line)] + [0, 0]
        if first and _LINKER_FAILED.search(lines[first]):  # its cause comes before
            first, second = max(first - MESSAGE_LINES, 0), first
        end = second if second > first else len(lines)
        shown = [line for line in lines[first:end][:MESSAGE_LINES] if line.strip()]
        return BuildError("\n".join(shown) or "the compiler failed, and printed nothing")


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InvalidValueError(f"cannot read the source {path}: {error.strerror}.") from None
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise InvalidValueError(f"{path} is in UTF-16, which compilers do not read. Save as UTF-8.")
    return _clean(data)


def _clean(data: bytes) -> bytes:
    return b"".join(line + b"\n" for line in data.removeprefix(codecs.BOM_UTF8).splitlines())
