"""The records that every format reader produces, and the parsers of single values."""

import math
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from tfssd.errors import UserError
from tfssd.utils.file_io import read_lines

_TRUE_SPELLINGS = {"1", "true", "yes"}
_FALSE_SPELLINGS = {"0", "false", "no", "", "unspecified", "none", "nan"}


class Annotation(NamedTuple):
    name: str
    box: Sequence[float]  # xyxy
    difficult: bool = False
    crowd: bool = False
    polygon: Sequence[tuple[float, float]] = ()  # the vertices of its outline, if it has one
    is_rotated_box: bool = False  # `polygon` is kept as written, not replaced by a rectangle


@dataclass(kw_only=True)
class ImageRecord:
    """One image's annotations as written, before validation."""

    source: Path  # the label file, or the image itself if it is background without one
    image: Path  # need not exist
    objects: list[Annotation] = field(default_factory=list)
    declared_size: tuple[float, float] | None = None
    is_normalized: bool = False  # coordinates are fractions of the image size
    split: str | None = None
    coco_id: str | None = None


def make_polygon_annotation(
    name: str,
    points: Iterable[Sequence[float]],
    difficult: bool = False,
    crowd: bool = False,
    *,
    is_rotated_box: bool = False,
) -> Annotation:
    """Return the annotation of a polygon or rotated box, given its (x, y) vertices in order."""
    polygon = [(x, y) for x, y in points]
    xs, ys = zip(*polygon, strict=True)
    box = min(xs), min(ys), max(xs), max(ys)
    return Annotation(name, box, difficult, crowd, polygon, is_rotated_box)


def pair_coordinates(values: Sequence[float]) -> list[tuple[float, float]]:
    """Convert [x1, y1, x2, y2, ...] to [(x1, y1), (x2, y2), ...]."""
    return list(zip(values[::2], values[1::2], strict=True))


def is_number(value: object) -> bool:
    try:
        return not isinstance(value, bool) and math.isfinite(float(value))  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        return False


def parse_float(value: object, location: str) -> float:
    if not is_number(value):
        raise UserError(f"{location} is {value!r}, which is not a number: correct it")
    return float(value)  # type: ignore[arg-type]


def parse_bool(value: object, location: str) -> bool:
    """Parse a flag as label tools and attribute tables spell it. An absent value is False."""
    text = str(value).strip().lower().removesuffix(".0")
    if text not in _TRUE_SPELLINGS and text not in _FALSE_SPELLINGS:
        raise UserError(f"{location} is {value!r}: set it to 0 or 1")
    return text in _TRUE_SPELLINGS


def parse_class_name(value: object, location: str) -> str:
    is_missing = value is None or value != value or not str(value).strip()  # NaN is a null field
    if is_missing or isinstance(value, list | dict):
        raise UserError(f"{location} is {value!r}: set it to a class name")
    return unicodedata.normalize("NFC", str(value))  # macOS and Windows compose accents differently


def read_class_list(file: Path) -> list[str]:
    return [parse_class_name(line, f"{file} line {number}") for number, line in read_lines(file)]


def parse_size(width: object, height: object) -> tuple[float, float] | None:
    """Return a declared image size, or None if it is absent, zero or not numeric."""
    if not (is_number(width) and is_number(height)):
        return None
    size = parse_float(width, "width"), parse_float(height, "height")
    return size if min(size) >= 1 else None


def parse_path(text: str) -> Path:
    """Parse a path that was written on any operating system."""
    return Path(text.strip().strip('"').replace("\\", "/"))
