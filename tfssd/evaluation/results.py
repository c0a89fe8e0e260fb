"""Reading any detector's results file: tfssd's JSON, or COCO results."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tfssd.data.split_files import ImageIndex
from tfssd.errors import UserError
from tfssd.evaluation.category_ids import resolve_category_ids
from tfssd.evaluation.matching import GroundTruth, find_candidate_pairs
from tfssd.structures import boxes
from tfssd.structures.box_pairs import find_intersecting_pairs, group_pairs
from tfssd.structures.dataset import Dataset, Sample, normalize_class_name
from tfssd.structures.detections import Detections
from tfssd.structures.polygons import fit_rectangle, is_convex
from tfssd.utils.file_io import read_json
from tfssd.utils.logging import log
from tfssd.utils.types import Array

SAME_OBJECT_IOU = 0.5
MAX_COORDINATE = 1e12


class ResultRow(NamedTuple):
    image: str
    is_file_name: bool  # otherwise `image` is a number
    category: str
    is_class_name: bool  # otherwise `category` is a number
    box: list[float]  # xyxy
    score: float
    polygon: Array | None  # [4, 2]


def read_results(path: Path, dataset: Dataset, samples: Sequence[Sample]) -> list[Detections]:
    """Return the detections of each sample, labelled by the file's own classes.

    Detections in the dataset's other images are skipped.
    """
    rows = _read_rows(path)
    paths = list(dict.fromkeys(sample.path for sample in dataset.samples))
    path_indices = {image_path: index for index, image_path in enumerate(paths)}
    find_image = _make_image_finder(path, dataset, {sample.path for sample in samples})
    image_indices = np.array([path_indices[find_image(*row[:2])] for row in rows], int)
    xyxy = np.array([row.box for row in rows]).reshape(-1, 4)

    gt = GroundTruth.from_samples(dataset.samples)
    gt_images = np.array([path_indices[sample.path] for sample in dataset.samples])
    indices, gt_indices, _ = find_candidate_pairs(
        xyxy, image_indices, gt.boxes, gt_images[gt.image_indices], gt.crowd, SAME_OBJECT_IOU
    )
    if rows and not len(indices):
        log.warning("%s: no box lies on a labelled object: check image_id and the box format", path)
    votes = Counter(
        (rows[index].category, dataset.classes[label])
        for index, label in zip(indices, gt.labels[gt_indices], strict=True)
        if not rows[index].is_class_name
    )
    category_ids = {row.category for row in rows if not row.is_class_name}
    names_by_id = resolve_category_ids(path, dataset, category_ids, votes) if category_ids else {}
    names = [row.category if row.is_class_name else names_by_id[row.category] for row in rows]
    classes = tuple(dict.fromkeys(names))
    if rows and {*map(normalize_class_name, classes)}.isdisjoint(
        map(normalize_class_name, dataset.classes)
    ):
        raise UserError(
            f"{path} has none of the classes {', '.join(dataset.classes)}, but has "
            f"{classes[0]!r}: map them with --class-map"
        )
    labels = {name: label for label, name in enumerate(classes)}
    scores = np.array([row.score for row in rows])
    detections = Detections(xyxy, scores, np.array([labels[name] for name in names], int), classes)
    if any(row.polygon is not None for row in rows):
        pairs = zip(rows, detections.corners, strict=True)
        polygons = [corners if row.polygon is None else row.polygon for row, corners in pairs]
        detections = replace(detections, polygons=np.array(polygons))
    sample_images = np.array([path_indices[sample.path] for sample in samples])
    return _assign_to_samples(detections, image_indices, samples, sample_images)


def _read_rows(path: Path) -> list[ResultRow]:
    content = read_json(path)
    if isinstance(content, dict) and "annotations" in content:
        content = _join_coco_tables(content, path)
    if not isinstance(content, list):
        raise UserError(f"{path} is not a JSON list of detections")
    return [_parse_row(row, f"{path} detection {number}") for number, row in enumerate(content, 1)]


def _join_coco_tables(content: dict[str, Any], path: Path) -> list[dict[str, Any]]:
    """Return the annotations of a whole COCO file, with its own image and class names."""
    try:
        file_names = {image["id"]: image["file_name"] for image in content["images"]}
        names = {category["id"]: category["name"] for category in content["categories"]}
        return [
            row | {"file_name": file_names[row["image_id"]], "label": names[row["category_id"]]}
            for row in content["annotations"]
        ]
    except (KeyError, TypeError) as error:
        raise UserError(f"{path} is not COCO JSON: {error} is missing or invalid") from error


def _parse_row(row: Any, location: str) -> ResultRow:
    try:
        image_key = "file_name" if "file_name" in row else "image" if "image" in row else "image_id"
        class_key = "label" if "label" in row else "category_id"
        box_key = "bbox" if "bbox" in row else "box"
        if not isinstance(row[box_key], list):
            raise TypeError(f"{box_key} is {row[box_key]!r}")
        left, top, right, bottom, score = map(_parse_number, (*row[box_key], row["score"]))
        image, category = _parse_identifier(row[image_key]), _parse_identifier(row[class_key])
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        raise UserError(
            f"{location} needs image, label, score and a box of four numbers, but is {row!r:.200}"
        ) from error
    if box_key == "bbox":
        right, bottom = left + right, top + bottom
    if right < left or bottom < top:
        expected = "x, y, width, height" if box_key == "bbox" else "x1, y1, x2, y2"
        raise UserError(f"{location} has {box_key} {row[box_key]}, which is not {expected}")
    is_file_name = isinstance(row[image_key], str)
    is_class_name = isinstance(row[class_key], str) and not (
        class_key == "category_id" and category.isdecimal()
    )
    return ResultRow(
        image,
        is_file_name,
        category,
        is_class_name,
        [left, top, right, bottom],
        score,
        _parse_polygon(row.get("polygon"), location),
    )


def _parse_polygon(value: Any, location: str) -> Array | None:
    if value is None:
        return None
    with suppress(TypeError, ValueError, OverflowError):
        corners = np.array([(_parse_number(x), _parse_number(y)) for x, y in value])
        if len(corners) == 4:
            return corners if is_convex(corners) else fit_rectangle(corners)
    raise UserError(f"{location} has polygon {value!r:.200}, which is not four [x, y] corners")


def _parse_number(value: Any) -> float:
    if isinstance(value, bool) or not -MAX_COORDINATE < (number := float(value)) < MAX_COORDINATE:
        raise ValueError(value)
    return number


def _parse_identifier(value: Any) -> str:
    if isinstance(value, str) and (text := value.strip()):
        return text
    if isinstance(value, bool) or value != int(value):
        raise ValueError(value)
    return str(int(value))


def _make_image_finder(
    path: Path, dataset: Dataset, scored_paths: set[Path]
) -> Callable[[str, bool], Path]:
    images = list({sample.path: sample for sample in dataset.samples}.values())
    index = ImageIndex([re.sub(r"#\d+,\d+$", "", image.id) for image in images])
    paths_by_number: dict[str | None, list[Path]] = defaultdict(list)
    for image in images:
        paths_by_number[image.number].append(image.path)

    @cache
    def find_image(image: str, is_file_name: bool) -> Path:
        candidates = paths_by_number.get(image, [])
        if len(candidates) > 1:  # each split's file may number its images from 1
            candidates = [candidate for candidate in candidates if candidate in scored_paths]
        if len(candidates) == 1:
            return candidates[0]
        if is_file_name:
            return images[index.find(image, str(path))].path
        if dataset.format == "coco":
            raise UserError(f"{path}: image_id {image} does not name one image of {dataset.root}")
        # Such a number could be a file's name or its index in an unknown list.
        raise UserError(
            f"{path} names images by number (image_id {image}): score it against the COCO labels "
            "that it was made for, or add file_name to each detection"
        )

    return find_image


def _assign_to_samples(
    detections: Detections, image_indices: Array, samples: Sequence[Sample], sample_images: Array
) -> list[Detections]:
    # Centers are clipped, so that a detection off its image is still counted.
    centers = np.tile(boxes.get_box_centers(detections.boxes), 2)
    sizes = np.ones((max(sample_images.max(), image_indices.max(initial=0)) + 1, 2))
    sizes[sample_images] = [(sample.width, sample.height) for sample in samples]
    points = centers.clip(0, np.tile(sizes[image_indices], 2)) + np.array([-1, -1, 1, 1])
    windows = np.array([sample.window for sample in samples], float)
    pairs = find_intersecting_pairs(points, windows, image_indices, sample_images)
    return [
        _select_in_chip(detections[indices], sample) if sample.chip else detections[indices]
        for sample, indices in zip(samples, group_pairs(pairs[:, ::-1], len(samples)), strict=True)
    ]


def _select_in_chip(detections: Detections, sample: Sample) -> Detections:
    """Keep the detections of the chip's objects, and others centered on its visible ground."""
    assert sample.chip
    is_selected = boxes.is_centered_in(detections.boxes, sample.core)
    centers = boxes.get_box_centers(detections.boxes)
    if sample.chip.area:
        is_selected &= sample.chip.area.contains(*centers.T)
    points = np.hstack([centers, centers + 1e-3])
    is_selected[find_intersecting_pairs(points, sample.chip.masked_boxes)[:, 0]] = False
    indices, gt_indices = find_intersecting_pairs(detections.boxes, sample.boxes).T
    ious = boxes.compute_iou(detections.boxes[indices], sample.boxes[gt_indices])
    is_selected[indices[ious >= SAME_OBJECT_IOU]] = True
    return detections[is_selected]
