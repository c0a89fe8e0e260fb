"""Anchor boxes, as xyxy in input pixels, ordered by feature map, row, column and shape."""

import math
from collections.abc import Sequence

import numpy as np
from keras import ops

from tfssd.utils.types import Array, Tensor

PAPER_ANCHOR_SIZES = (30.0, 60.0, 111.0, 162.0, 213.0, 264.0, 315.0)
SSD_MAP_SIZES = (38, 19, 10, 5, 3, 1)
SSD_STRIDES = (8, 16, 32, 64, 100, 300)
SSD_ASPECT_RATIOS = ((2,), (2, 3), (2, 3), (2, 3), (2,), (2,))
SSD_ANCHORS_PER_CELL = tuple(2 + 2 * len(ratios) for ratios in SSD_ASPECT_RATIOS)


def generate_ssd_anchors(sizes: Sequence[float]) -> Array:
    """Return SSD300's anchors [8732, 4]. `sizes` has one entry per map, and an upper bound."""
    anchors = []
    for level, (map_size, stride) in enumerate(zip(SSD_MAP_SIZES, SSD_STRIDES, strict=True)):
        size, intermediate_size = sizes[level], math.sqrt(sizes[level] * sizes[level + 1])
        shapes = [(size, size), (intermediate_size, intermediate_size)]
        for root in map(math.sqrt, SSD_ASPECT_RATIOS[level]):
            shapes += [(size * root, size / root), (size / root, size * root)]
        coordinates = (np.arange(map_size) + 0.5) * stride
        centers = np.stack(np.meshgrid(coordinates, coordinates), axis=-1).reshape(-1, 1, 2)
        half_sizes = np.array(shapes) / 2
        boxes = np.concatenate([centers - half_sizes, centers + half_sizes], axis=-1)
        anchors.append(boxes.reshape(-1, 4))
    return np.concatenate(anchors).astype(np.float32)


def generate_cell_anchors(feature_map: Tensor, stride: int) -> Tensor:
    """Return one anchor per cell of a [B, H, W, C] map, the cell itself, as [1, H·W, 4]."""
    _, height, width, _ = ops.shape(feature_map)
    indices = ops.arange(height * width, dtype="int32")  # meshgrid converts badly to ONNX
    rows = indices // width
    xs, ys = ops.cast(indices - rows * width, "float32"), ops.cast(rows, "float32")
    return ops.reshape(ops.stack([xs, ys, xs + 1, ys + 1], axis=-1), (1, -1, 4)) * stride
