"""Text input, directory listing and atomic output."""

import csv
import errno
import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tfssd.errors import UserError

TEMPORARY_PREFIX = ".partial-"
FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")
# rename() fails with these when the target is a mount point, or its directory is read-only.
RENAME_ERRNOS = (errno.EBUSY, errno.EXDEV, errno.EACCES, errno.EROFS)


def compute_file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text: save it as UTF-8") from error
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}") from error


def read_lines(path: Path) -> list[tuple[int, str]]:
    """Return the line number and stripped text of every non-blank line."""
    lines = enumerate(read_text(path).splitlines(), 1)
    return [(line_number, line.strip()) for line_number, line in lines if line.strip()]


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not valid JSON: {error}") from error


def list_files(directory: Path) -> list[Path]:
    """List `directory` recursively, except hidden files and macOS archive metadata."""
    paths: list[Path] = []
    visited = set()
    for parent, subdirectories, file_names in os.walk(directory, followlinks=True):
        real_parent = Path(parent).resolve()
        visited.add(real_parent)
        subdirectories[:] = [
            name
            for name in subdirectories
            if not name.startswith((".", "__MACOSX"))
            and (real_parent / name).resolve() not in visited
        ]
        paths += (Path(parent, name) for name in file_names if not name.startswith("."))
    return sorted(paths)


def require_writable_directory(directory: Path) -> None:
    """Raise UserError unless `directory` is writable or can be created. Creates nothing."""
    try:
        ancestor = next(path for path in (directory, *directory.parents) if os.path.lexists(path))
        tempfile.TemporaryFile(prefix=TEMPORARY_PREFIX, dir=ancestor).close()
    except OSError as error:
        raise UserError(
            f"cannot write to {directory} ({error.strerror}): choose another output path"
        ) from error


def require_empty_directory(directory: Path) -> None:
    """Raise UserError unless `directory` is new or empty, and writable."""
    if directory.exists() and (not directory.is_dir() or _list_entries(directory)):
        raise UserError(f"{directory} already exists: choose another path, or remove it")
    require_writable_directory(directory)


def _list_entries(directory: Path) -> list[Path]:
    # The root of a newly formatted volume contains lost+found.
    ignored_prefixes = TEMPORARY_PREFIX, "lost+found"
    return [path for path in directory.iterdir() if not path.name.startswith(ignored_prefixes)]


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a temporary path for a file or directory, and move it to `path` on success.

    A mount point cannot be renamed over. An existing empty directory therefore receives the
    entries one by one, and a bind-mounted file receives a copy of the finished content.
    """
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    staging_parent: Path | None = path.parent
    if path.is_dir():
        staging_parent = path
    elif path.exists() and not os.access(path.parent, os.W_OK):
        staging_parent = None
    with tempfile.TemporaryDirectory(prefix=TEMPORARY_PREFIX, dir=staging_parent) as staging:
        temporary_path = Path(staging, path.name)
        yield temporary_path
        if temporary_path.is_file():
            _replace_file(temporary_path, path)
        elif path.is_dir():
            require_empty_directory(path)
            for entry in list(temporary_path.iterdir()):
                entry.rename(path / entry.name)
        else:
            temporary_path.replace(path)


def _replace_file(source: Path, target: Path) -> None:
    with source.open("rb+") as file:
        os.fsync(file.fileno())
    try:
        source.replace(target)
    except OSError as error:
        if error.errno not in RENAME_ERRNOS:
            raise
        shutil.copyfile(source, target)


def escape_surrogates(text: str) -> str:
    """Make a non-UTF-8 file name encodable. The escapes are JSON's, so JSON restores the name."""
    return text.encode("utf-8", "backslashreplace").decode("utf-8")


def write_text(path: Path, text: str) -> None:
    with atomic_write(path) as temporary_path:
        temporary_path.write_text(escape_surrogates(text), encoding="utf-8")


def write_json(path: Path, value: object, *, indent: int | None = 1) -> None:
    write_text(path, json.dumps(value, indent=indent, ensure_ascii=False) + "\n")


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    with (
        atomic_write(path) as temporary_path,
        temporary_path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        csv.writer(file).writerows(map(_escape_formula, row) for row in [header, *rows])


def _escape_formula(cell: object) -> object:
    """Prefix text that a spreadsheet would evaluate."""
    if isinstance(cell, str) and cell.startswith(FORMULA_PREFIXES):
        return f"'{cell}"
    return cell


def get_unique_stems(paths: Sequence[Path], joiner: str = "/") -> list[str]:
    """Return the stems or, if any two collide, the paths relative to the common directory."""
    stems = [path.stem for path in paths]
    if len({stem.casefold() for stem in stems}) < len(stems):
        absolute_paths = [Path(os.path.normpath(path.absolute())) for path in paths]
        root = os.path.commonpath([path.parent for path in absolute_paths])
        stems = [
            joiner.join(path.relative_to(root).with_suffix("").parts) for path in absolute_paths
        ]
    used_stems: set[str] = set()
    for index, path in enumerate(paths):
        while stems[index].casefold() in used_stems:  # a.jpg and a.png in one directory
            stems[index] += f"_{path.suffix[1:]}"
        used_stems.add(stems[index].casefold())
    return stems
