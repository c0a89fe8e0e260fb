"""CSV with one box in each row, as in DeepForest: `image_path,xmin,ymin,xmax,ymax,label`."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from tfssd.data.formats.context import ParseContext
from tfssd.data.formats.fields import normalize_field_name, select_class_field
from tfssd.data.formats.parsing import (
    Annotation,
    ImageRecord,
    parse_bool,
    parse_class_name,
    parse_float,
    parse_size,
)
from tfssd.data.split_files import find_split_name
from tfssd.errors import UserError
from tfssd.imaging.loader import is_image
from tfssd.utils.file_io import read_text

MAX_HEADER_LINE = 20  # title rows may precede the header
_EDGES = ("xmin", "ymin", "xmax", "ymax")
_REQUIRED_COLUMNS = ("image_path", *_EDGES)
# In order of precedence.
_COLUMN_ALIASES = {
    "image_path": ("imagepath", "filename", "file_name", "image", "image_name", "file", "path"),
    "xmin": ("x_min",),
    "ymin": ("y_min",),
    "xmax": ("x_max",),
    "ymax": ("y_max",),
}
# 1,234 and 1.234 are each either a fraction or a number above 1000.
_AMBIGUOUS_NUMBER = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_GROUPED_NUMBER = re.compile(r"[+-]?[1-9]\d{0,2}(?:[.,'’\s]\d{3})+(?:[.,]\d+)?")


class Header(NamedTuple):
    line_index: int
    delimiter: str
    columns: list[str]  # normalized


def find_header(text: str) -> Header | None:
    """Return the first row that names the image and box columns."""
    for line_index, line in enumerate(text.split("\n", MAX_HEADER_LINE)[:MAX_HEADER_LINE]):
        for delimiter in ",;\t|":
            columns = _normalize_columns([cell.strip(' "') for cell in line.split(delimiter)])
            if set(columns).issuperset(_REQUIRED_COLUMNS):
                return Header(line_index, delimiter, columns)
    return None


def _normalize_columns(cells: Sequence[str]) -> list[str]:
    columns = [normalize_field_name(cell) for cell in cells]
    for column, aliases in _COLUMN_ALIASES.items():
        if name := next((name for name in (column, *aliases) if name in columns), None):
            columns[columns.index(name)] = column
    return columns


def read_csv_tables(files: Sequence[Path], context: ParseContext) -> None:
    for file in files:
        with context.collect_errors():
            context.records += _read_file(file, context)


def _read_file(file: Path, context: ParseContext) -> list[ImageRecord]:
    header, rows = _read_rows(file)
    fields = [column for column in header.columns if column not in (*_EDGES, "width", "height")]
    class_field = select_class_field(file, fields, context)
    for column in filter(None, (*_REQUIRED_COLUMNS, class_field)):
        if header.columns.count(column) > 1:
            raise UserError(f"{file} has two {column!r} columns: remove one")
    cells = [row[edge] for row in rows.values() for edge in _EDGES]
    decimal_mark = _infer_decimal_mark(cells, header.delimiter)
    images = {
        path: context.resolve_image_path(file, path)
        for path in dict.fromkeys(row["image_path"] for row in rows.values())
    }
    objects: dict[Path, list[Annotation]] = {image: [] for image in images.values()}
    sizes = defaultdict(set)
    for location, row in rows.items():
        image = images[row["image_path"]]
        if is_image(image) and not any(row[name] for name in (*_EDGES, class_field) if name):
            continue  # an image path alone declares a background image
        box = [_parse_number(row[edge], decimal_mark, f"{location}: {edge}") for edge in _EDGES]
        if not any(box):
            continue  # DeepForest's notation for a background image
        name = row[class_field] if class_field else file.stem
        name = parse_class_name(name, f"{location}: {class_field}")
        difficult = parse_bool(row.get("difficult"), f"{location}: difficult")
        objects[image].append(Annotation(name, box, difficult))
        sizes[image].add(_get_declared_size(row, box))
    maxima = [max(annotation.box) for values in objects.values() for annotation in values]
    if maxima and max(maxima) <= 1:
        raise UserError(f"{file} has no coordinate above 1: convert its fractions to pixels")
    file_split = find_split_name(context.get_relative_path(file))
    return [
        ImageRecord(
            source=file,
            image=image,
            objects=annotations,
            declared_size=sizes[image].pop() if len(sizes[image]) == 1 else None,
            split=file_split or find_split_name(context.get_relative_path(image).parent),
        )
        for image, annotations in objects.items()
    ]


def _read_rows(file: Path) -> tuple[Header, dict[str, dict[str, str]]]:
    """Return the header, and the non-blank rows below it by their location in the file."""
    text = read_text(file)
    header = find_header(text)
    if header is None:
        raise UserError(f"{file} has no header: add the columns {', '.join(_REQUIRED_COLUMNS)}")
    stream = io.StringIO(text.split("\n", header.line_index)[-1])
    reader = csv.reader(stream, delimiter=header.delimiter, skipinitialspace=True, strict=True)
    rows = {}
    try:
        header = header._replace(columns=_normalize_columns(next(reader)))
        if not set(header.columns).issuperset(_REQUIRED_COLUMNS):
            raise csv.Error("the header is inside one pair of quotes")
        for raw_cells in reader:
            cells = [cell.strip() for cell in raw_cells]
            if not any(cells) or _normalize_columns(cells) == header.columns:
                continue  # concatenated files repeat the header
            location = f"{file} line {header.line_index + reader.line_num}"
            if any(cells[len(header.columns) :]):
                raise UserError(
                    f"{location} has {len(cells)} cells for {len(header.columns)} columns: "
                    f"quote each value that contains {header.delimiter!r}"
                )
            cells += [""] * (len(header.columns) - len(cells))
            rows[location] = dict(zip(header.columns, cells, strict=False))
            if not rows[location]["image_path"]:
                raise UserError(f"{location} has no image_path: fill it in, or remove the row")
    except csv.Error as error:
        raise UserError(f"{file} is not valid CSV ({error}): check its quotes") from error
    return header, rows


def _infer_decimal_mark(cells: Sequence[str], delimiter: str) -> str | None:
    """Return the decimal mark of the unambiguous numbers, or None if they do not determine it."""
    marks = {
        match[1]
        for cell in cells
        if not _AMBIGUOUS_NUMBER.fullmatch(cell) and (match := re.search(r"([.,])\d+$", cell))
    }
    if not marks and delimiter == "," and not any("," in cell for cell in cells):
        return "."
    return marks.pop() if len(marks) == 1 else None


def _parse_number(cell: str, decimal_mark: str | None, location: str) -> float:
    if decimal_mark is None and _AMBIGUOUS_NUMBER.fullmatch(cell):
        raise UserError(
            f"{location} is {cell!r}, whose separator could mark decimals or thousands: "
            "save the file with two decimal places and no thousands separators"
        )
    if _GROUPED_NUMBER.fullmatch(cell):
        separators = {".": ",", ",": ".", None: ""}[decimal_mark]
        cell = re.sub(rf"[{separators}'’\s]", "", cell)
    return parse_float(cell.replace(",", ".") if cell.count(",") == 1 else cell, location)


def _get_declared_size(row: dict[str, str], box: Sequence[float]) -> tuple[float, float] | None:
    """Return the `width` and `height` cells, unless they hold the size of the box."""
    size = parse_size(row.get("width"), row.get("height"))
    if size and abs(box[2] - box[0] - size[0]) <= 1 and abs(box[3] - box[1] - size[1]) <= 1:
        return None
    return size
