"""Polygon NMS in TensorFlow operations, for the SavedModel."""

import tensorflow as tf

from tfssd.utils.types import Tensor


def apply_rotated_nms(
    polygons: Tensor, labels: Tensor, max_count: int, iou_threshold: float
) -> Tensor:
    """Return the kept indices of [N, 4, 2] polygons that are sorted by descending score."""
    polygons = tf.cast(polygons, tf.float64)

    def keep_first(kept: Tensor, remaining: Tensor) -> tuple[Tensor, Tensor]:
        first, others = remaining[0], remaining[1:]
        ious = compute_polygon_iou(polygons[first], tf.gather(polygons, others))
        is_suppressed = (ious > iou_threshold) & (tf.gather(labels, others) == labels[first])
        return tf.concat([kept, [first]], 0), tf.boolean_mask(others, ~is_suppressed)

    return tf.while_loop(
        lambda kept, remaining: (tf.size(remaining) > 0) & (tf.size(kept) < max_count),
        keep_first,
        (tf.zeros([0], tf.int32), tf.range(tf.size(labels))),
        shape_invariants=(tf.TensorShape([None]), tf.TensorShape([None])),
    )[0]


def compute_polygon_iou(polygon: Tensor, others: Tensor) -> Tensor:
    """Return the IoU of a [4, 2] polygon with [N, 4, 2] others, all with a positive signed area."""
    others = others - polygon[0]
    polygon = tf.broadcast_to(polygon - polygon[0], tf.shape(others))
    # The intersection's boundary is the part of each polygon's boundary inside the other.
    intersection = _integrate_edges(polygon, _compute_inside_fractions(polygon, others, True))
    intersection += _integrate_edges(others, _compute_inside_fractions(others, polygon, False))
    union = _integrate_edges(polygon, 1) + _integrate_edges(others, 1) - intersection
    return intersection / union


def _cross(first: Tensor, second: Tensor) -> Tensor:
    return first[..., 0] * second[..., 1] - first[..., 1] * second[..., 0]


def _get_edges(polygons: Tensor) -> Tensor:
    return tf.roll(polygons, -1, axis=1) - polygons


def _integrate_edges(polygons: Tensor, fractions: Tensor) -> Tensor:
    """Apply the shoelace formula to a fraction of each edge."""
    return tf.reduce_sum(fractions * _cross(polygons, _get_edges(polygons)), axis=1) / 2


def _compute_inside_fractions(polygons: Tensor, windows: Tensor, include_shared: bool) -> Tensor:
    """Return the fraction of each edge inside its window. A shared edge must count only once."""
    window_edges = _get_edges(windows)[:, None]
    distances = _cross(window_edges, polygons[:, :, None] - windows[:, None])  # [N, edge, side]
    slopes = _cross(window_edges, _get_edges(polygons)[:, :, None])
    crossings = tf.math.divide_no_nan(-distances, slopes)
    start = tf.reduce_max(tf.where(slopes > 0, crossings, 0), axis=2)
    stop = tf.reduce_min(tf.where(slopes < 0, crossings, 1), axis=2)
    is_outside = (slopes == 0) & (distances < 0 if include_shared else distances <= 0)
    fractions = tf.maximum(tf.minimum(stop, 1) - tf.maximum(start, 0), 0)
    return tf.where(tf.reduce_any(is_outside, axis=2), tf.zeros_like(fractions), fractions)
