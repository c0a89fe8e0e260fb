"""The augmentation stage of training: zoom, shift, flips, rotation, color, blur and mosaic."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from tfssd.constants import PAD_VALUE
from tfssd.structures.boxes import (
    clip_boxes,
    compute_areas,
    denormalize_points,
    get_bounding_boxes,
    transform_boxes,
)
from tfssd.structures.polygons import clip_polygons, compute_geometry_areas
from tfssd.utils.types import Array

MAX_SATURATION_FACTOR = 1.5
MAX_EXPOSURE_FACTOR = 1.3
MAX_BLUR_FACTOR = 2.5
MIN_VISIBLE_FRACTION = 0.4  # of an object's area, for it to keep its label
MAX_OBJECTS_PER_EXAMPLE = 1024  # matching needs memory for objects × anchors
_ANGLES = np.linspace(0, 2 * np.pi, 32, endpoint=False)
INSCRIBED_ELLIPSE = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])
BOX_CORNERS = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)])
LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114])


class Example(NamedTuple):
    image: Array  # [H, W, 3] uint8
    boxes: Array  # [N, 4] xyxy, or [N, 4, 2] corners, which `limit_objects` flattens
    labels: Array  # [N]


class CropSource(NamedTuple):
    image: Array
    boxes: Array
    labels: Array
    outlines: Array | None = None  # as in `Sample`


def sample_log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def sample_dihedral_transform(rng: np.random.Generator, size: int) -> Array:
    """Return one of the eight symmetries of a square, as a 3×3 matrix."""
    linear = np.eye(2)[rng.permutation(2)] * rng.choice([-1, 1], 2)
    matrix = np.eye(3)
    matrix[:2] = np.column_stack([linear, (1 - linear.sum(axis=1)) * size / 2])
    return matrix


def sample_crop_transform(
    rng: np.random.Generator,
    image_size: tuple[int, int],
    zoom: float,
    crop_size: int,
    focus_box: Array | None = None,
) -> Array:
    """Return the 2×3 map to a square crop that lies within the image and contains `focus_box`."""
    margin = np.array(image_size) * zoom - crop_size
    low, high = np.minimum(margin, 0), np.maximum(margin, 0)
    if focus_box is not None:
        limits = focus_box[2:] * zoom - crop_size, focus_box[:2] * zoom
        low, high = np.minimum(*limits).clip(low, high), np.maximum(*limits).clip(low, high)
    left, top = rng.uniform(low, high)
    zoom_and_shift = [[zoom, 0, -left], [0, zoom, -top], [0, 0, 1]]
    return (sample_dihedral_transform(rng, crop_size) @ zoom_and_shift)[:2]


def add_random_rotation(
    rng: np.random.Generator, transform: Array, probability: float, center: Array
) -> Array:
    """Return `transform` followed, with `probability`, by a rotation about `center` in the crop."""
    if not probability or rng.random() >= probability:
        return transform
    rotation = cv2.getRotationMatrix2D(center.tolist(), rng.uniform(-45, 45), 1)
    return rotation @ np.vstack([transform, [0, 0, 1]])


def sample_color_matrix(rng: np.random.Generator, color_shift: float, grayscale: float) -> Array:
    """Return a 3×3 matrix that jitters saturation, exposure and each channel's gain."""
    saturation = sample_log_uniform(rng, 1 / MAX_SATURATION_FACTOR, MAX_SATURATION_FACTOR)
    exposure = sample_log_uniform(rng, 1 / MAX_EXPOSURE_FACTOR, MAX_EXPOSURE_FACTOR)
    # An option that is off draws nothing, so it leaves the other values of the example unchanged.
    gains = np.exp(rng.uniform(-color_shift, color_shift, (3, 1))) if color_shift else 1
    if grayscale and rng.random() < grayscale:
        saturation, gains = 0, 1
    return gains * exposure * (saturation * np.eye(3) + (1 - saturation) * LUMA_WEIGHTS)


def sample_blur_factor(rng: np.random.Generator, probability: float) -> float:
    """Return the factor by which a crop loses resolution."""
    if probability and rng.random() < probability:
        return sample_log_uniform(rng, 1, MAX_BLUR_FACTOR)
    return 1.0


def augment_example(
    sources: Sequence[CropSource],
    transforms: Array,
    color_matrices: Array,
    blur_factors: Array,
    size: int,
    *,
    rotated: bool = False,
) -> Example:
    """Return a size×size example from one source, or a 2×2 mosaic from four."""
    grid_size = 1 if len(sources) == 1 else 2
    crop_size = size // grid_size
    image, boxes, labels = np.empty((size, size, 3), np.uint8), [], []
    for index, source in enumerate(sources):
        crop = _warp_example(source, transforms[index], crop_size, rotated)
        left, top = index % grid_size * crop_size, index // grid_size * crop_size
        pixels = cv2.transform(_blur_image(crop.image, blur_factors[index]), color_matrices[index])
        image[top : top + crop_size, left : left + crop_size] = pixels
        boxes.append(crop.boxes + np.resize([left, top], crop.boxes.shape[1:]))
        labels.append(crop.labels)
    return limit_objects(Example(image, np.vstack(boxes), np.concatenate(labels)))


def limit_objects(example: Example) -> Example:
    """Keep the largest `MAX_OBJECTS_PER_EXAMPLE` objects, in the model's dtypes and shapes."""
    kept = np.sort(np.argsort(-compute_geometry_areas(example.boxes))[:MAX_OBJECTS_PER_EXAMPLE])
    boxes, labels = example.boxes[kept].astype(np.float32), example.labels[kept].astype(np.int32)
    return Example(example.image, boxes.reshape(-1, math.prod(boxes.shape[1:])), labels)


def _warp_example(source: CropSource, transform: Array, size: int, rotated: bool) -> Example:
    if rotated:
        geometry = _transform_outlines(source, transform, BOX_CORNERS)
        clipped, visible_areas = clip_polygons(geometry, size)
    else:
        if transform[0, 0] * transform[0, 1] == 0:  # axis-aligned
            geometry = transform_boxes(source.boxes, transform)
        else:  # the bounding box of the rotated corners would be too large for most objects
            geometry = get_bounding_boxes(_transform_outlines(source, transform, INSCRIBED_ELLIPSE))
        clipped = clip_boxes(geometry, (0, 0, size, size))
        visible_areas = compute_areas(clipped)
    areas = np.minimum(compute_geometry_areas(geometry), size * size)
    is_visible = visible_areas >= MIN_VISIBLE_FRACTION * areas
    # OpenCV's coordinates refer to pixel centers, and box coordinates to pixel corners.
    matrix = transform.copy()
    matrix[:, 2] += (matrix[:, :2].sum(axis=1) - 1) / 2
    image = cv2.warpAffine(source.image, matrix, (size, size), borderValue=PAD_VALUE)
    return Example(image, clipped[is_visible], source.labels[is_visible])


def _transform_outlines(source: CropSource, transform: Array, default_outline: Array) -> Array:
    outlines = default_outline if source.outlines is None else source.outlines
    return denormalize_points(outlines, source.boxes) @ transform[:, :2].T + transform[:, 2]


def _blur_image(image: Array, factor: float) -> Array:
    if factor == 1:
        return image
    size = len(image)
    reduced = cv2.resize(image, (round(size / factor),) * 2, interpolation=cv2.INTER_AREA)
    return cv2.resize(reduced, (size, size))
