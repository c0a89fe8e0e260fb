"""Arithmetic on rotated boxes, each the four (x, y) corners of a convex polygon in order.

A geometry array is either upright boxes [N, 4] or polygons [N, 4, 2].
"""

import cv2
import numpy as np

from tfssd.structures import boxes
from tfssd.utils.types import Array

MIN_UPRIGHT_COVERAGE = 0.99  # of its bounding box, for a polygon to count as an upright box


def fit_rectangle(points: Array) -> Array:
    """Return the corners of the minimum-area rectangle around [K, 2] points."""
    origin = points[0]  # OpenCV computes in float32
    rectangle = cv2.minAreaRect((points - origin).astype(np.float32))
    return np.asarray(cv2.boxPoints(rectangle).astype(float).round(4) + origin)


def is_convex(corners: Array) -> bool:
    return len(corners) == 4 and cv2.isContourConvex((corners - corners[0]).astype(np.float32))


def is_oblique(polygons: Array) -> Array:
    hull_areas = boxes.compute_areas(get_hulls(polygons))
    return compute_geometry_areas(polygons) < MIN_UPRIGHT_COVERAGE * hull_areas


def get_hulls(geometry: Array) -> Array:
    return geometry if geometry.ndim == 2 else boxes.get_bounding_boxes(geometry)


def compute_geometry_areas(geometry: Array) -> Array:
    if geometry.ndim == 2:
        return boxes.compute_areas(geometry)
    first, second = geometry[:, 2] - geometry[:, 0], geometry[:, 3] - geometry[:, 1]  # diagonals
    return np.abs(first[:, 0] * second[:, 1] - first[:, 1] * second[:, 0]) / 2


def compute_geometry_intersection(first: Array, second: Array) -> Array:
    """Return the intersection area of each pair. Either array may have a single row."""
    areas = boxes.compute_intersection(get_hulls(first), get_hulls(second)).astype(float)
    if first.ndim == 2 or not areas.any():
        return areas
    # OpenCV's intersectConvexConvex is wrong for edges that nearly coincide.
    import shapely

    indices = np.flatnonzero(areas)
    shapes = (
        shapely.polygons(polygons[indices]) for polygons in np.broadcast_arrays(first, second)
    )
    areas[indices] = shapely.area(shapely.intersection(*shapes))
    return areas


def compute_geometry_iou(first: Array, second: Array) -> Array:
    intersection = compute_geometry_intersection(first, second)
    union = compute_geometry_areas(first) + compute_geometry_areas(second) - intersection
    return np.asarray(intersection / np.maximum(union, 1e-12))


def clip_polygons(polygons: Array, size: int) -> tuple[Array, Array]:
    """Shrink each polygon along its own axes to its part in a size×size image.

    Also returns the area of that part.
    """
    import shapely

    hulls, clipped = get_hulls(polygons), polygons.copy()
    areas = compute_geometry_areas(polygons)
    areas[boxes.compute_intersection(hulls, np.array([0, 0, size, size])) <= 0] = 0
    for index in np.flatnonzero((areas > 0) & ((hulls < 0) | (hulls > size)).any(axis=1)):
        corners = polygons[index]
        part = shapely.clip_by_rect(shapely.polygons(corners), 0, 0, size, size)
        areas[index] = part.area
        if areas[index] > 0:
            axis = corners[1] - corners[0] + corners[2] - corners[3]
            axes = np.array([axis, (-axis[1], axis[0])]) / np.linalg.norm(axis)
            extent = boxes.get_bounding_boxes(shapely.get_coordinates(part) @ axes.T)
            clipped[index] = boxes.get_box_corners(extent[None])[0] @ axes
    return clipped, areas
