"""labelme JSON: one file for each image."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tfssd.data.formats.context import ParseContext
from tfssd.data.formats.parsing import (
    Annotation,
    ImageRecord,
    make_polygon_annotation,
    parse_bool,
    parse_class_name,
    parse_float,
    parse_path,
    parse_size,
)
from tfssd.data.split_files import find_split_name
from tfssd.errors import UserError
from tfssd.utils.file_io import read_json

_POLYGON_TYPES = ("polygon", "rectangle", "rotation", "oriented_rectangle")
_KEYPOINT_TYPES = ("point", "points", "line", "linestrip")


def read_labelme(files: Sequence[Path], context: ParseContext) -> None:
    for file in files:
        with context.collect_errors():
            try:
                context.records.append(_read_file(file, context))
            except (KeyError, TypeError, AttributeError, ValueError) as error:
                raise UserError(
                    f"{file} is not labelme JSON ({error!r}): save it again in labelme"
                ) from error


def _read_file(file: Path, context: ParseContext) -> ImageRecord:
    content = read_json(file)
    declared_path = content.get("imagePath") or f"{file.stem}.jpg"
    # imagePath goes stale when files are renamed, so the JSON file's own stem comes first.
    image = context.lookup.find_image(file, declared_name=parse_path(declared_path).name)
    image = image or context.resolve_image_path(file, declared_path)
    return ImageRecord(
        source=file,
        image=image,
        objects=_parse_shapes(content["shapes"], file),
        declared_size=parse_size(content.get("imageWidth"), content.get("imageHeight")),
        split=find_split_name(context.get_relative_path(image).parent),
    )


def _parse_shapes(shapes: list[dict[str, Any]], file: Path) -> list[Annotation]:
    object_groups = {
        shape.get("group_id") for shape in shapes if _get_shape_type(shape) not in _KEYPOINT_TYPES
    } - {None, ""}
    instances: dict[object, list[Annotation]] = {}
    for number, shape in enumerate(shapes, 1):
        shape_type, group_id = _get_shape_type(shape), shape.get("group_id")
        if shape_type in _KEYPOINT_TYPES and group_id in object_groups:
            continue  # a keypoint of an object that has its own box
        annotation = _parse_shape(shape, f"{file} shape {number}")
        # Polygons that share a label and a group_id are the visible parts of one object.
        is_part = shape_type == "polygon" and group_id in object_groups
        key = (annotation.name, group_id) if is_part else number
        instances.setdefault(key, []).append(annotation)
    return [_merge_parts(parts) for parts in instances.values()]


def _merge_parts(parts: list[Annotation]) -> Annotation:
    if len(parts) == 1:
        return parts[0]
    points = (point for part in parts for point in part.polygon)
    return make_polygon_annotation(parts[0].name, points, any(part.difficult for part in parts))


def _get_shape_type(shape: dict[str, Any]) -> str:
    return str(shape.get("shape_type") or "polygon").strip().lower()


def _parse_shape(shape: dict[str, Any], location: str) -> Annotation:
    name = parse_class_name(shape["label"], f"{location}: label")
    flag = shape.get("difficult") or (shape.get("flags") or {}).get("difficult")
    difficult = parse_bool(flag, f"{location}: difficult")
    points = [
        (parse_float(x, f"{location}: x"), parse_float(y, f"{location}: y"))
        for x, y in shape["points"]
    ]
    shape_type = _get_shape_type(shape)
    if shape_type in ("rectangle", "mask") and len(points) == 2:
        # The two corners are stored in drawing order.
        (x1, x2), (y1, y2) = map(sorted, zip(*points, strict=True))
        return Annotation(name, (x1, y1, x2, y2), difficult)
    if shape_type == "circle" and len(points) == 2:
        (x, y), radius = points[0], math.dist(*points)
        return Annotation(name, (x - radius, y - radius, x + radius, y + radius), difficult)
    if shape_type in _POLYGON_TYPES and len(points) >= 3:
        return make_polygon_annotation(name, points, difficult)
    raise UserError(
        f"{location} is a labelme {shape_type!r} of {len(points)} point(s), which defines no box: "
        "draw a rectangle, polygon or circle"
    )
