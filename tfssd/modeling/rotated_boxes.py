"""Rotated boxes in the graph, each [..., 8]: the x and y of its four corners in order.

A head predicts the upright hull, as for an upright box, and five more values:
- the log of the rectangle's size relative to the hull's;
- its elongation, ½ log(width / height) · (cos 2θ, sin 2θ), relative to the hull's;
- its orientation, (cos 4θ, sin 4θ), which a square has too.
None of them changes when θ wraps around or when width and height swap, and zeros give the hull.
"""

from keras import ops

from tfssd.modeling.box_coder import MAX_LOG_SIZE, get_centers_and_sizes
from tfssd.utils.types import Tensor

EPSILON = 1e-7


def decode_rotated_boxes(hulls: Tensor, shape_offsets: Tensor) -> Tensor:
    centers, hull_sizes = get_centers_and_sizes(hulls)
    log_hull_width, log_hull_height = ops.unstack(ops.log(hull_sizes + EPSILON), axis=-1)
    log_size, elongation_cos, elongation_sin = ops.unstack(shape_offsets[..., :3], axis=-1)
    log_size = log_size + (log_hull_width + log_hull_height) / 2
    elongation_cos = elongation_cos + (log_hull_width - log_hull_height) / 2
    orientation_cos, orientation_sin = get_predicted_orientations(shape_offsets)
    angle = ops.arctan2(orientation_sin, orientation_cos) / 4
    elongation = elongation_cos * ops.cos(2 * angle) + elongation_sin * ops.sin(2 * angle)
    half_width, half_height = (
        ops.exp(ops.minimum(log_size + sign * elongation, 2 * MAX_LOG_SIZE)) / 2 for sign in (1, -1)
    )
    cos, sin = ops.cos(angle), ops.sin(angle)
    u = ops.stack([half_width * cos, half_width * sin], axis=-1)
    v = ops.stack([-half_height * sin, half_height * cos], axis=-1)
    corners = centers - u - v, centers + u - v, centers + u + v, centers - u + v
    return ops.concatenate(corners, axis=-1)


def get_predicted_orientations(shape_offsets: Tensor) -> tuple[Tensor, Tensor]:
    return shape_offsets[..., 3] + 1, shape_offsets[..., 4]


def compute_orientations(boxes: Tensor) -> tuple[Tensor, Tensor]:
    """Return cos 4θ and sin 4θ. For an inexact rectangle, the longer sides count more."""
    _, *sides = get_centers_and_sides(boxes)
    cos = sin = total_weight = 0
    for x, y in sides:
        squared_length = x * x + y * y + EPSILON
        double_cos, double_sin = x * x - y * y, 2 * x * y
        cos += (double_cos * double_cos - double_sin * double_sin) / squared_length
        sin += 2 * double_cos * double_sin / squared_length
        total_weight += squared_length
    return cos / total_weight, sin / total_weight


def get_centers_and_sides(boxes: Tensor) -> tuple[tuple[Tensor, Tensor], ...]:
    """Return the center, and the mean vector of each pair of opposite sides, as (x, y)."""
    x1, y1, x2, y2, x3, y3, x4, y4 = ops.unstack(boxes, axis=-1)
    return (
        ((x1 + x2 + x3 + x4) / 4, (y1 + y2 + y3 + y4) / 4),
        ((x2 - x1 + x3 - x4) / 2, (y2 - y1 + y3 - y4) / 2),
        ((x4 - x1 + x3 - x2) / 2, (y4 - y1 + y3 - y2) / 2),
    )


def get_hulls(boxes: Tensor) -> Tensor:
    xs, ys = boxes[..., 0::2], boxes[..., 1::2]
    extremes = ops.min(xs, -1), ops.min(ys, -1), ops.max(xs, -1), ops.max(ys, -1)
    return ops.stack(extremes, axis=-1)


def is_within_radius(points: Tensor, boxes: Tensor, min_radius: float) -> Tensor:
    """Return whether each point is in its box, enlarged to `min_radius` along both axes."""
    (center_x, center_y), *sides = get_centers_and_sides(boxes)
    dx, dy, conditions = points[..., 0] - center_x, points[..., 1] - center_y, []
    for x, y in sides:
        length = ops.sqrt(x * x + y * y)
        conditions.append(ops.abs(dx * x + dy * y) <= length * ops.maximum(length / 2, min_radius))
    return conditions[0] & conditions[1]


def compute_probiou(first: Tensor, second: Tensor) -> Tensor:
    """Return 1 - the Hellinger distance between the boxes' Gaussians (Llerena et al., 2021).

    Unlike polygon IoU, it is smooth and cheap for all pairs. Shapes broadcast.
    """
    (x1, y1, xx1, yy1, xy1, root1), (x2, y2, xx2, yy2, xy2, root2) = map(
        _compute_gaussians, (first, second)
    )
    dx, dy, xx, yy, xy = x1 - x2, y1 - y2, xx1 + xx2, yy1 + yy2, xy1 + xy2
    determinant = ops.maximum(xx * yy - xy * xy, EPSILON)
    center_term = (yy * dx * dx + xx * dy * dy - 2 * xy * dx * dy) / (4 * determinant)
    shape_term = ops.log(determinant / (4 * root1 * root2)) / 2
    bhattacharyya = ops.maximum(center_term + shape_term, 0)
    return 1 - ops.sqrt(ops.clip(1 - ops.exp(-bhattacharyya), EPSILON, 1))


def _compute_gaussians(boxes: Tensor) -> tuple[Tensor, ...]:
    """Return the mean, the covariance and the root of its determinant, for a uniform density."""
    (x, y), (ux, uy), (vx, vy) = get_centers_and_sides(boxes)
    xx, yy, xy = (ux * ux + vx * vx) / 12, (uy * uy + vy * vy) / 12, (ux * uy + vx * vy) / 12
    return x, y, xx, yy, xy, ops.abs(ux * vy - uy * vx) / 12 + EPSILON
