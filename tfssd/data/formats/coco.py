"""COCO JSON."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tfssd.data.formats.context import ParseContext
from tfssd.data.formats.parsing import (
    Annotation,
    ImageRecord,
    make_polygon_annotation,
    pair_coordinates,
    parse_bool,
    parse_class_name,
    parse_float,
    parse_size,
)
from tfssd.data.split_files import find_split_name
from tfssd.errors import UserError
from tfssd.structures.dataset import Sample
from tfssd.utils.file_io import read_json


def read_coco(files: Sequence[Path], context: ParseContext) -> None:
    for file in files:
        with context.collect_errors():
            try:
                _read_file(file, context)
            except (KeyError, TypeError, AttributeError, ValueError) as error:
                raise UserError(
                    f"{file} is not COCO JSON ({error!r}): export it again as COCO"
                ) from error


def _read_file(file: Path, context: ParseContext) -> None:
    content = read_json(file)
    names = {
        str(category["id"]): parse_class_name(category["name"], f"{file}: a category's name")
        for category in content["categories"]
    }
    split = find_split_name(context.get_relative_path(file))
    records = {
        str(image["id"]): ImageRecord(
            source=file,
            image=context.resolve_image_path(file, image["file_name"]),
            declared_size=parse_size(image.get("width"), image.get("height")),
            split=split,
            coco_id=str(image["id"]),
        )
        for image in content["images"]
    }
    if len(records) < len(content["images"]) or len(names) < len(content["categories"]):
        raise UserError(f"{file} gives two images or two categories the same id: renumber them")
    for index, entry in enumerate(content["annotations"]):
        location = f"{file} annotation {entry.get('id', index)}"
        image_id, category_id = str(entry["image_id"]), str(entry["category_id"])
        if image_id not in records or category_id not in names:
            raise UserError(
                f"{location} has image_id={image_id} and category_id={category_id}: "
                "list both in the file"
            )
        records[image_id].objects.append(_parse_annotation(entry, names[category_id], location))
    context.classes += names.values()
    context.class_numbers |= names
    context.records += records.values()


def _parse_annotation(entry: dict[str, Any], name: str, location: str) -> Annotation:
    fields = (entry.get("attributes") or {}) | entry  # CVAT stores flags in "attributes"
    crowd, difficult, ignore = (
        parse_bool(fields.get(key), f"{location}: {key}")
        for key in ("iscrowd", "difficult", "ignore")
    )
    difficult = difficult or ignore or crowd
    bbox, rings = entry.get("bbox"), entry.get("segmentation")
    if not bbox and rings and isinstance(rings, list):
        values = [parse_float(v, f"{location}: segmentation") for ring in rings for v in ring]
        return make_polygon_annotation(name, pair_coordinates(values), difficult, crowd)
    rotation = parse_float(fields.get("rotation") or 0, f"{location}: rotation")
    if not isinstance(bbox, list) or len(bbox) != 4 or rotation:
        raise UserError(
            f"{location} has a rotated or incomplete bbox, {bbox!r}: export upright boxes"
        )
    x, y, width, height = (parse_float(value, f"{location}: bbox") for value in bbox)
    box = x, y, x + width, y + height
    return Annotation(name, box, difficult, crowd, () if crowd else _parse_outline(rings))


def _parse_outline(rings: object) -> list[tuple[float, float]]:
    """Return the vertices of a polygon segmentation. Anything else leaves the box upright."""
    if not isinstance(rings, list) or not all(isinstance(ring, list) for ring in rings):
        return []
    values = [value for ring in rings for value in ring]
    is_valid = len(values) >= 6 and not len(values) % 2 and {*map(type, values)} <= {int, float}
    return pair_coordinates(values) if is_valid else []


def build_coco_labels(
    samples: Sequence[Sample], classes: Sequence[str], *, difficult_as_crowd: bool = True
) -> dict[str, Any]:
    """Return COCO JSON content whose images, annotations and categories are numbered from 1.

    COCO evaluators ignore only `iscrowd` objects, so `difficult_as_crowd` sets it on difficult
    objects too. Otherwise those get a `difficult` key, which `read_coco` reads back.
    """
    images = []
    annotations: list[dict[str, Any]] = []
    for image_id, sample in enumerate(samples, 1):
        images.append(
            {"id": image_id, "file_name": sample.id, "width": sample.width, "height": sample.height}
        )
        outlines = sample.polygons.reshape(-1, 8).round(4).tolist()
        for (x1, y1, x2, y2), label, difficult, crowd, outline in zip(
            sample.boxes.tolist(),
            sample.labels,
            sample.difficult,
            sample.crowd,
            outlines,
            strict=True,
        ):
            annotation = {
                "id": len(annotations) + 1,
                "image_id": image_id,
                "category_id": int(label) + 1,
                "bbox": [x1, y1, x2 - x1, y2 - y1],
                "area": (x2 - x1) * (y2 - y1),
                "iscrowd": int(crowd or (difficult and difficult_as_crowd)),
            }
            if difficult and not annotation["iscrowd"]:
                annotation["difficult"] = 1
            if sample.outlines is not None:
                annotation["segmentation"] = [outline]
            annotations.append(annotation)
    categories = [{"id": index, "name": name} for index, name in enumerate(classes, 1)]
    return {"info": {}, "images": images, "annotations": annotations, "categories": categories}
