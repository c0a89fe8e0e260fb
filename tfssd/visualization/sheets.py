"""Contact sheets of labeled samples, of detections, and of a detector's worst errors."""

import heapq
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np

from tfssd.data.chips import open_sample, split_large_samples
from tfssd.imaging.loader import open_image
from tfssd.imaging.source import ImageSource
from tfssd.imaging.stretch import ValueRange
from tfssd.imaging.value_range import estimate_value_range
from tfssd.structures.boxes import clip_boxes, get_box_centers, get_box_corners, get_box_sizes
from tfssd.structures.dataset import Dataset
from tfssd.structures.detections import Detections
from tfssd.utils.outputs import check_image_output
from tfssd.utils.types import Array
from tfssd.visualization.drawing import (
    FONT_SIZE,
    Color,
    draw_caption,
    draw_overview,
    get_class_color,
    save_image,
)

if TYPE_CHECKING:
    from tfssd.evaluation.error_analysis import DetectionError

SAMPLE_COUNT, SAMPLE_CELL_SIZE, CROP_CELL_SIZE = 12, 520, 240
MAX_CROP_COUNT = 200
MIN_CONTEXT_RADIUS = 48  # source pixels around a crop's center
CHARACTER_WIDTH = 8  # pixels, on average
TITLE_COLOR, MISSED_COLOR, FALSE_POSITIVE_COLOR = (255, 255, 255), (255, 220, 60), (255, 110, 110)


def build_contact_sheet(
    cells: Sequence[tuple[str, Array]], cell_size: int, column_count: int
) -> Array:
    """Arrange (title, image) pairs in a grid. No image is wider than `cell_size`."""
    line_height = FONT_SIZE + 6
    title_height = line_height * max((len(title.splitlines()) for title, _ in cells), default=1)
    image_height = max([cell_size, *(len(image) for _, image in cells)])
    row_count = max(1, -(-len(cells) // column_count))
    width, height = cell_size + 4, image_height + title_height + 4
    sheet = np.full((row_count * height, column_count * width, 3), 255, np.uint8)
    for index, (title, image) in enumerate(cells):
        top, left = index // column_count * height, index % column_count * width
        cell = sheet[top : top + height, left : left + width]
        for row, line in enumerate(title.splitlines()):
            text = line[-cell_size // CHARACTER_WIDTH :]
            draw_caption(cell, text, (0, row * line_height), TITLE_COLOR)
        cell[title_height:][: image.shape[0], : image.shape[1]] = image
    return sheet


def save_sample_sheet(dataset: Dataset, path: Path, bands: tuple[int, ...] | None = None) -> None:
    check_image_output(path, "sample sheet")
    value_range = estimate_value_range((sample.path for sample in dataset.samples), bands)
    samples = split_large_samples(dataset.samples)
    samples_by_class = [
        [sample for sample in samples if label in sample.labels]
        for label in range(len(dataset.classes))
    ]
    # Round-robin over the classes, so that rare classes appear too.
    interleaved = (
        class_samples[index]
        for index in range(SAMPLE_COUNT)
        for class_samples in samples_by_class
        if index < len(class_samples)
    )
    cells = []
    for sample in list(dict.fromkeys(interleaved))[:SAMPLE_COUNT]:
        boxes = sample.boxes - sample.window[:2] * 2
        polygons = sample.polygons - sample.window[:2] if sample.has_rotated_boxes else None
        scores = np.ones(len(boxes))
        objects = Detections(boxes, scores, sample.labels, dataset.classes, polygons=polygons)
        source = open_sample(sample, bands, open_image(sample.path, bands, value_range))
        cells.append((sample.id, draw_overview(source, objects, SAMPLE_CELL_SIZE, scores=False)))
    save_image(build_contact_sheet(cells, SAMPLE_CELL_SIZE, 4), path, "sample sheet")


def save_error_sheet(
    errors: Sequence["DetectionError"],
    path: Path,
    bands: tuple[int, ...] | None = None,
    value_range: ValueRange | None = None,
) -> None:
    cells = []
    for sample, box, description, is_missed in errors:
        source = open_image(sample.path, bands, value_range)
        color = MISSED_COLOR if is_missed else FALSE_POSITIVE_COLOR
        cells.append(
            (
                f"{description}\n{sample.id}",
                _draw_crop(source, get_box_corners(box[None])[0], color),
            )
        )
    save_image(build_contact_sheet(cells, CROP_CELL_SIZE, 6), path, "error sheet")


def save_crop_sheet(results: Sequence[Detections], path: Path) -> None:
    """Draw the `MAX_CROP_COUNT` least confident detections of the image files, in that order."""
    rows = (
        (score, image_index, index)
        for image_index, detections in enumerate(results)
        for index, score in enumerate(detections.scores.tolist())
    )
    selected, open_file, cells = heapq.nsmallest(MAX_CROP_COUNT, rows), lru_cache(1)(open_image), {}
    for row in sorted(selected, key=lambda row: row[1]):  # decodes each image once
        score, image_index, index = row
        detection = results[image_index][index : index + 1]
        assert detection.image_file
        x, y = get_box_centers(detection.boxes[0])
        title = f"{detection.names[0]} {score:.2f}\n{detection.image_file.path} at {x:.0f}, {y:.0f}"
        source, color = open_file(*detection.image_file), get_class_color(detection.labels[0])
        cells[row] = title, _draw_crop(source, detection.corners[0], color)
    sheet = build_contact_sheet([cells[row] for row in selected], CROP_CELL_SIZE, 8)
    save_image(sheet, path, "crop sheet")


def _draw_crop(source: ImageSource, corners: Array, color: Color) -> Array:
    """Return the surroundings of a box with [4, 2] `corners`, with the box drawn."""
    radius = max(MIN_CONTEXT_RADIUS, np.ptp(corners, axis=0).max())
    center = corners.mean(axis=0).clip(0, (source.width, source.height))
    window = clip_boxes(np.hstack([center - radius, center + radius]), source.window).astype(int)
    scale = CROP_CELL_SIZE / get_box_sizes(window).max()
    size = np.maximum(get_box_sizes(window) * scale, 1).astype(int)
    image = np.array(source.read(tuple(window.tolist()), tuple(size.tolist())))
    cv2.polylines(image, [((corners - window[:2]) * scale).astype(np.int32)], True, color, 2)
    return image
