"""Checks that run before any work: an output path is writable and holds no user's file.

A path may be new, an empty file, or tfssd's earlier output of the same kind. Images carry their
kind in a metadata comment; text files are recognized by their structure.
"""

import json
import os
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Literal

from PIL import Image

from tfssd.errors import UserError
from tfssd.utils.file_io import require_writable_directory

type ImageKind = Literal["drawing", "sample sheet", "error sheet", "crop sheet", "figure"]

IMAGE_OUTPUT_SUFFIXES = (".jpg", ".jpeg", ".png")
PNG_COMMENT_KEY = "Comment"


def check_output_file(path: Path, kind: str, is_own_output: Callable[[Path], bool]) -> None:
    """Raise UserError unless `path` can be written without destroying a user's file.

    Args:
        path: The output file.
        kind: The kind of output, for the error message.
        is_own_output: Whether an existing, non-empty file is tfssd's output of this kind.
            OSError and ValueError count as False.
    """
    if not path.exists():
        require_writable_directory(path.resolve().parent)
        return
    try:
        is_replaceable = path.is_file() and (not path.stat().st_size or is_own_output(path))
    except (OSError, ValueError):
        is_replaceable = False
    if not is_replaceable:
        raise UserError(
            f"{path} exists and is not tfssd's {kind} output: choose another path, or remove it"
        )
    if not os.access(path, os.W_OK):
        raise UserError(f"{path} is read-only: choose another output path")


def check_text_output(path: Path, kind: str, *prefixes: str) -> None:
    """Check a CSV or Markdown output, whose content starts with one of `prefixes`."""

    def has_prefix(path: Path) -> bool:
        with path.open(encoding="utf-8", newline="") as file:
            return file.read(max(map(len, prefixes))).startswith(prefixes)

    check_output_file(path, kind, has_prefix)


def check_json_output(path: Path, kind: str, required_keys: Collection[str]) -> None:
    """Check a JSON output: an object, or a list of objects, with all of `required_keys`."""

    def has_keys(path: Path) -> bool:
        content = json.loads(path.read_bytes())
        rows = content if isinstance(content, list) else [content]
        return all(isinstance(row, dict) and row.keys() >= set(required_keys) for row in rows)

    check_output_file(path, kind, has_keys)


def check_image_output(path: Path, kind: ImageKind) -> None:
    """Check the output path of `save_image`, or of `save_figure` if `kind` is "figure"."""
    if path.suffix.lower() not in IMAGE_OUTPUT_SUFFIXES:
        raise UserError(f"{path} must end in .jpg or .png")
    check_output_file(path, kind, lambda path: has_image_marker(path, kind))


def get_image_marker(kind: ImageKind) -> str:
    return f"tfssd {kind}"


def has_image_marker(path: Path, kind: ImageKind) -> bool:
    marker = get_image_marker(kind)
    try:
        with Image.open(path, formats=("JPEG", "PNG")) as image:
            metadata = image.info
    except (OSError, ValueError, Image.DecompressionBombError):
        return False
    return metadata.get("comment") == marker.encode() or metadata.get(PNG_COMMENT_KEY) == marker
