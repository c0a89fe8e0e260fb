"""The NWPU VHR-10 layout: one `(x1,y1),(x2,y2),class` line for each object."""

import re
from collections.abc import Sequence
from pathlib import Path

from tfssd.data.formats.context import ParseContext
from tfssd.data.formats.image_lookup import ImageLookup
from tfssd.data.formats.parsing import Annotation, ImageRecord
from tfssd.errors import UserError
from tfssd.structures.dataset import normalize_class_name
from tfssd.utils.file_io import read_lines

CLASSES = (
    "airplane",
    "ship",
    "storage tank",
    "baseball diamond",
    "tennis court",
    "basketball court",
    "ground track field",
    "harbor",
    "bridge",
    "vehicle",
)
_POINT = r"\(\s*(-?\d+(?:\.\d*)?)\s*,\s*(-?\d+(?:\.\d*)?)\s*\)"
LINE_PATTERN = re.compile(rf"{_POINT}\s*,\s*{_POINT}\s*,\s*(\d+)")


def _is_in_directory(file: Path, name: str) -> bool:
    return normalize_class_name(file.parent.name) == normalize_class_name(name)


def is_nwpu_file(file: Path) -> bool:
    return file.suffix.lower() == ".txt" and _is_in_directory(file, "ground truth")


def read_nwpu(files: Sequence[Path], context: ParseContext) -> None:
    context.classes = list(CLASSES)
    context.class_numbers = {str(number): name for number, name in enumerate(CLASSES, 1)}
    negatives = [image for image in context.images if _is_in_directory(image, "negative image set")]
    positives = ImageLookup(set(context.images) - set(negatives))
    for file in files:
        with context.collect_errors():
            objects = [_parse_line(line, f"{file} line {n}") for n, line in read_lines(file)]
            default_image = file.parent.with_name("positive image set") / f"{file.stem}.jpg"
            image = positives.find_image(file) or default_image
            context.records.append(ImageRecord(source=file, image=image, objects=objects))
    context.records += (ImageRecord(source=image, image=image) for image in negatives)


def _parse_line(line: str, location: str) -> Annotation:
    match = LINE_PATTERN.fullmatch(line)
    if not match:
        is_yolo = re.fullmatch(r"\d+(\s+[\d.]+){4}", line)
        description = "a YOLO line" if is_yolo else repr(line[:60])
        raise UserError(f"{location} is {description}: write NWPU's (x1,y1),(x2,y2),class")
    *box, label = map(float, match.groups())
    if not 1 <= label <= len(CLASSES):
        raise UserError(f"{location} has class {label:.0f}: use NWPU's 1 to {len(CLASSES)}")
    return Annotation(CLASSES[int(label) - 1], box)
