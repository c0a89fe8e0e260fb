"""File names as GDAL needs them: virtual paths, symbolic links and non-UTF-8 names."""

import atexit
import re
import shutil
import tempfile
from functools import cache
from pathlib import Path

from tfssd.utils.file_io import escape_surrogates

_VIRTUAL_PREFIX = re.compile(r"/vsi(zip|tar|gzip|7z|rar|mem|subfile|curl|s3|gs|az|adls|oss|swift)/")
_ARCHIVE_PATH = re.compile(r"(/vsi(?:zip|tar|gzip|7z|rar)/)([^/{].*)")


def is_virtual_path(path: str | Path) -> bool:
    return bool(_VIRTUAL_PREFIX.match(str(path)))


def get_gdal_name(path: str | Path) -> str:
    """Return the string by which GDAL opens `path`."""
    if is_virtual_path(path):
        return path if isinstance(path, str) else _restore_double_slashes(str(path))
    absolute_path = Path(path).absolute()  # a relative name such as zip:a.tif would parse as a URL
    if escape_surrogates(str(absolute_path)) == str(absolute_path):
        return str(absolute_path)
    return str(_link_under_utf8_name(absolute_path))


def _restore_double_slashes(name: str) -> str:
    """Undo pathlib's normalization of /vsizip//absolute/a.zip and of https://."""
    name = re.sub(r"(/vsicurl/\w+:)/+", r"\1//", name)
    if match := _ARCHIVE_PATH.fullmatch(name):
        prefix, inner_path = match[1], Path(match[2])
        if not any(path.is_file() for path in (inner_path, *inner_path.parents)):
            return f"{prefix}/{match[2]}"
    return name


@cache
def _link_under_utf8_name(path: Path) -> Path:
    """Link `path` and its sidecar files into a temporary directory. The bindings need UTF-8."""
    directory = Path(tempfile.mkdtemp(prefix="tfssd-"))
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    for sibling in path.parent.iterdir():
        if sibling.name.startswith(f"{path.stem}."):
            (directory / f"file{sibling.name.removeprefix(path.stem)}").symlink_to(sibling)
    return directory / f"file{path.suffix}"


def find_sidecar(path: Path, *suffixes: str) -> Path | None:
    """Find the file with the stem of `path` and one of `suffixes`, next to it or its target."""
    locations = [path, path.resolve()] if path.is_symlink() else [path]
    candidates = (
        location.with_name(location.stem + suffix) for location in locations for suffix in suffixes
    )
    return next((candidate for candidate in candidates if candidate.is_file()), None)
