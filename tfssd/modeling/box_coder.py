"""Conversion between xyxy boxes and regression targets relative to anchors."""

from keras import ops

from tfssd.utils.types import Tensor

CENTER_VARIANCE, SIZE_VARIANCE = 0.1, 0.2
MAX_LOG_SIZE = 6.0  # keeps exp() finite


def get_centers_and_sizes(boxes: Tensor) -> tuple[Tensor, Tensor]:
    minimum, maximum = boxes[..., :2], boxes[..., 2:]
    return (minimum + maximum) / 2, maximum - minimum


def encode_offsets(boxes: Tensor, anchors: Tensor) -> Tensor:
    """Return SSD's regression targets: center shifts and log size ratios."""
    centers, sizes = get_centers_and_sizes(boxes)
    anchor_centers, anchor_sizes = get_centers_and_sizes(anchors)
    shifts = (centers - anchor_centers) / anchor_sizes / CENTER_VARIANCE
    log_ratios = ops.log(ops.maximum(sizes, 1e-6) / anchor_sizes) / SIZE_VARIANCE
    return ops.concatenate([shifts, log_ratios], axis=-1)


def decode_offsets(offsets: Tensor, anchors: Tensor) -> Tensor:
    """Invert `encode_offsets`."""
    anchor_centers, anchor_sizes = get_centers_and_sizes(anchors)
    centers = anchor_centers + offsets[..., :2] * (CENTER_VARIANCE * anchor_sizes)
    ratios = ops.exp(ops.minimum(offsets[..., 2:] * SIZE_VARIANCE, MAX_LOG_SIZE))
    half_sizes = ratios * (anchor_sizes / 2)
    return ops.concatenate([centers - half_sizes, centers + half_sizes], axis=-1)


def decode_distances(offsets: Tensor, cells: Tensor) -> Tensor:
    """Decode log distances from a cell's center to the four box edges, in units of two cells."""
    centers, sizes = get_centers_and_sizes(cells)
    distances = ops.exp(ops.minimum(offsets, MAX_LOG_SIZE)) * (2 * sizes[..., :1])
    return ops.concatenate([centers - distances[..., :2], centers + distances[..., 2:]], axis=-1)
