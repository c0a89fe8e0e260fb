"""Arithmetic on NumPy boxes, each (x1, y1, x2, y2)."""

import numpy as np

from tfssd.utils.types import Array

Window = tuple[int, int, int, int]  # a box with integer coordinates


def get_box_sizes(boxes: Array) -> Array:
    return boxes[..., 2:] - boxes[..., :2]


def get_box_centers(boxes: Array) -> Array:
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def compute_areas(boxes: Array) -> Array:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def get_box_corners(boxes: Array) -> Array:
    """[N, 4] → [N, 4, 2], in order along each box's perimeter."""
    return boxes[:, [0, 1, 0, 3, 2, 3, 2, 1]].reshape(-1, 4, 2)


def get_bounding_boxes(points: Array) -> Array:
    """[..., points, 2] → [..., 4]."""
    return np.concatenate([points.min(axis=-2), points.max(axis=-2)], axis=-1)


def normalize_points(points: Array, boxes: Array) -> Array:
    """Convert [N, K, 2] points to coordinates that run from -1 to 1 across their box."""
    return (points - get_box_centers(boxes)[:, None]) / (get_box_sizes(boxes)[:, None] / 2)


def denormalize_points(points: Array, boxes: Array) -> Array:
    return get_box_centers(boxes)[:, None] + points * (get_box_sizes(boxes)[:, None] / 2)


def transform_boxes(boxes: Array, matrix: Array) -> Array:
    """Return the bounding boxes of `boxes` after a 2×3 affine transform."""
    return get_bounding_boxes(get_box_corners(boxes) @ matrix[:, :2].T + matrix[:, 2])


def clip_boxes(boxes: Array, window: Window) -> Array:
    return np.clip(boxes, window[:2] * 2, window[2:] * 2).astype(boxes.dtype)


def is_centered_in(boxes: Array, window: Window | Array) -> Array:
    points = get_box_centers(boxes)
    return np.asarray(((points >= window[:2]) & (points < window[2:])).all(axis=-1))


def compute_intersection(first: Array, second: Array) -> Array:
    """Return the intersection area. Shapes broadcast: pass `first[:, None]` for all pairs."""
    low = np.maximum(first[..., :2], second[..., :2])
    intersection = np.maximum(np.minimum(first[..., 2:], second[..., 2:]) - low, 0)
    return intersection[..., 0] * intersection[..., 1]


def compute_iou(first: Array, second: Array) -> Array:
    intersection = compute_intersection(first, second)
    return intersection / np.maximum(
        compute_areas(first) + compute_areas(second) - intersection, 1e-12
    )


def compute_tile_starts(length: int, tile_size: int, overlap: int) -> list[int]:
    """Return evenly spaced starts of the fewest overlapping tiles that cover `length`."""
    count = max(1, -(-(length - overlap) // (tile_size - overlap)))
    return [round(start) for start in np.linspace(0, max(length - tile_size, 0), count)]
