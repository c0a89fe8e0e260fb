"""DOTA text files: one `x1 y1 x2 y2 x3 y3 x4 y4 class difficult` line for each object."""

import re
from collections.abc import Sequence
from pathlib import Path

from tfssd.data.formats.context import ParseContext
from tfssd.data.formats.parsing import (
    Annotation,
    ImageRecord,
    is_number,
    make_polygon_annotation,
    pair_coordinates,
    parse_class_name,
    parse_float,
)
from tfssd.data.split_files import find_split_name
from tfssd.errors import UserError
from tfssd.structures.dataset import Sample
from tfssd.utils.file_io import read_lines

HEADER_PATTERN = re.compile(r"(imagesource|gsd|acquisition dates?)\s*:", re.IGNORECASE)
# The development kit writes 2 for an object that it truncated at a tile edge.
_DIFFICULTY_LEVELS = (0, 1, 2)


def read_dota(files: Sequence[Path], context: ParseContext) -> None:
    for file in files:
        with context.collect_errors():
            objects = [
                _parse_line(line, f"{file} line {number}")
                for number, line in read_lines(file)
                if not HEADER_PATTERN.match(line)
            ]
            image = context.lookup.find_image(file) or file.with_suffix(".png")
            split = find_split_name(context.get_relative_path(image).parent)
            context.records.append(
                ImageRecord(source=file, image=image, objects=objects, split=split)
            )


def _parse_line(line: str, location: str) -> Annotation:
    tokens = line.split()
    name_tokens, difficulty = tokens[8:], 0.0
    if len(name_tokens) > 1 and is_number(name_tokens[-1]):
        difficulty = float(name_tokens.pop())
    # A number beside the class name is an extra coordinate, or the start of a joined line.
    has_extra_values = len(name_tokens) > 1 and any(map(is_number, name_tokens))
    if not name_tokens or has_extra_values or difficulty not in _DIFFICULTY_LEVELS:
        raise UserError(
            f"{location} is {line[:80]!r}: write DOTA's x1 y1 x2 y2 x3 y3 x4 y4 class difficult"
        )
    values = [parse_float(token, f"{location}: a coordinate") for token in tokens[:8]]
    name = parse_class_name(" ".join(name_tokens), f"{location}: the class")
    return make_polygon_annotation(
        name, pair_coordinates(values), difficulty > 0, is_rotated_box=True
    )


def format_dota_labels(sample: Sample, classes: Sequence[str]) -> str:
    """Spaces in class names become hyphens, because DOTA's tools split lines at whitespace."""
    rows = zip(
        sample.polygons.reshape(-1, 8).round(4), sample.labels, sample.difficult, strict=True
    )
    return "".join(
        f"{' '.join(f'{value:.10g}' for value in corners)} "
        f"{'-'.join(classes[label].split())} {int(difficult)}\n"
        for corners, label, difficult in rows
    )
