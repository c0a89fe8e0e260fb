"""Converting parsed records to valid samples, with a diagnostic for every correction."""

import os
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from tfssd.constants import MAX_BOXES_PER_IMAGE, MAX_CLASSES
from tfssd.data.declared_size import ImageBoxes, apply_declared_sizes
from tfssd.data.formats.context import ParseContext
from tfssd.data.formats.parsing import Annotation, ImageRecord
from tfssd.errors import UserError
from tfssd.imaging.loader import open_image
from tfssd.structures.boxes import (
    clip_boxes,
    compute_areas,
    get_bounding_boxes,
    get_box_corners,
    normalize_points,
)
from tfssd.structures.dataset import Sample, normalize_class_name
from tfssd.structures.polygons import (
    compute_geometry_areas,
    fit_rectangle,
    is_convex,
)
from tfssd.utils.types import Array

MISSING_IMAGE = "missing image"  # the diagnostic kind
CLIP_TOLERANCE = 0.01  # pixels; rounding makes YOLO's fractions overrun the border by this much
MAX_COORDINATE = 1e15  # keeps sizes and areas finite


def unify_classes(context: ParseContext) -> tuple[str, ...]:
    """Return the class names, merging the spellings of each into the most frequent one."""
    counts = Counter(annotation.name for record in context.records for annotation in record.objects)
    spellings: dict[str, list[str]] = defaultdict(list)
    for name in dict.fromkeys([*context.classes, *sorted(counts, key=normalize_class_name)]):
        spellings[normalize_class_name(name)].append(name)
    if len(spellings) > MAX_CLASSES:
        raise UserError(
            f"{context.root} has {len(spellings):,} classes: reduce them to {MAX_CLASSES:,}"
        )
    classes = []
    for names in spellings.values():
        classes.append(" ".join(max(names, key=counts.__getitem__).split()))
        if len(names) > 1:
            context.add_warning(
                "merged classes",
                f"{', '.join(map(repr, names))} are read as one class, {classes[-1]!r}",
            )
    return tuple(classes)


def make_samples(context: ParseContext, classes: tuple[str, ...]) -> tuple[Sample, ...]:
    sources: dict[Path, Path] = {}
    records, items = [], []
    for record in sorted(context.records, key=lambda record: record.image):
        with context.collect_errors("unreadable image"):
            if record.image in sources:
                raise UserError(
                    f"{sources[record.image]} and {record.source} both label {record.image}: "
                    "remove one, or select a file or directory with --labels"
                )
            sources[record.image] = record.source
            items.append(_measure_image(record, context))
            records.append(record)
    apply_declared_sizes(items, context)
    labels = {normalize_class_name(name): label for label, name in enumerate(classes)}
    samples = tuple(
        _make_sample(record, item, labels, context)
        for record, item in zip(records, items, strict=True)
    )
    if context.covers_all_images and not context.has_errors:
        cause = "no split or no label file" if context.declared_splits else "no labels"
        for image in context.images:
            if image not in sources:
                context.add_warning("no label file", f"{image} has {cause}, so it is left out")
    return samples


def _measure_image(record: ImageRecord, context: ParseContext) -> ImageBoxes:
    if len(record.objects) > MAX_BOXES_PER_IMAGE:
        raise UserError(
            f"{record.source} has {len(record.objects):,} boxes for one image: "
            f"cut the image into parts with at most {MAX_BOXES_PER_IMAGE:,}"
        )
    boxes = np.array([annotation.box for annotation in record.objects], float).reshape(-1, 4)
    boxes = boxes.clip(-MAX_COORDINATE, MAX_COORDINATE)
    if record.image.exists():
        source = open_image(record.image)
        size = source.width, source.height
        unit = size if record.is_normalized else (1, 1)
        if record.is_normalized:
            boxes = (boxes * np.tile(size, 2)).round(4)
        polygons = _make_polygons(record.objects, boxes, unit)
        return ImageBoxes(
            *(record.source, record.image, boxes, size, record.declared_size),
            *(source.orientation, source.resolution, polygons),
        )
    if record.is_normalized:
        raise UserError(f"{record.source} has no image: add it, or remove the label file")
    # These labels can still be counted, and can score a results file.
    context.add_warning(
        MISSING_IMAGE, f"{record.source} has no image {record.image.name}: add it before training"
    )
    width, height = record.declared_size or boxes.reshape(-1, 2).max(axis=0, initial=1)
    size = int(np.ceil(min(width, MAX_COORDINATE))), int(np.ceil(min(height, MAX_COORDINATE)))
    polygons = _make_polygons(record.objects, boxes, (1, 1))
    return ImageBoxes(record.source, record.image, boxes, size, polygons=polygons)


def _make_polygons(objects: list[Annotation], boxes: Array, unit: tuple[int, int]) -> Array | None:
    """Return the rotated boxes, or None if no object has a polygon. `unit` scales to pixels."""
    if not any(annotation.polygon for annotation in objects):
        return None
    polygons = get_box_corners(boxes)
    for index, annotation in enumerate(objects):
        points = np.array(annotation.polygon, float).reshape(-1, 2) * unit
        if len(points) and np.abs(points).max() < MAX_COORDINATE:
            is_kept = annotation.is_rotated_box and is_convex(points)
            corners = points.round(4) if is_kept else fit_rectangle(points)
            if compute_geometry_areas(corners[None])[0] > 0:
                polygons[index] = corners
    return polygons


def _make_sample(
    record: ImageRecord, item: ImageBoxes, labels: dict[str, int], context: ParseContext
) -> Sample:
    objects = record.objects
    boxes, is_valid = _correct_boxes(item.boxes, item.size, record, context)
    sample = Sample(
        id=Path(os.path.relpath(record.image, context.root)).as_posix(),
        path=record.image,
        width=item.size[0],
        height=item.size[1],
        boxes=boxes,
        labels=np.array([labels[normalize_class_name(obj.name)] for obj in objects], int),
        difficult=np.array([obj.difficult or obj.crowd for obj in objects], bool),
        crowd=np.array([obj.crowd for obj in objects], bool),
        resolution=item.resolution,
        number=record.coco_id,
    ).select_objects(is_valid)
    if item.polygons is None:
        return sample
    return replace(sample, outlines=normalize_points(item.polygons[is_valid], sample.boxes))


def _correct_boxes(
    boxes: Array, size: tuple[int, int], record: ImageRecord, context: ParseContext
) -> tuple[Array, Array]:
    """Return `boxes` ordered and clipped to `size`, and the mask of those with a positive area."""
    ordered = get_bounding_boxes(boxes.reshape(-1, 2, 2))
    clipped = clip_boxes(ordered, (0, 0, *size))
    is_valid = compute_areas(clipped) > 0
    is_clipped = (abs(clipped - ordered) > CLIP_TOLERANCE).any(axis=1)
    for kind, mask, outcome in (
        ("swapped corners", (ordered != boxes).any(axis=1) & is_valid, "had its corners swapped"),
        ("clipped box", is_clipped & is_valid, "was clipped"),
        ("dropped box", ~is_valid, "is empty or outside the image: dropped"),
    ):
        for index in np.flatnonzero(mask):
            edges = ", ".join(f"{edge:g}" for edge in boxes[index])
            context.add_warning(
                kind, f"{record.source}: {record.objects[index].name} ({edges}) {outcome}"
            )
    return clipped, is_valid
