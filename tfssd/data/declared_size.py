"""Mapping boxes onto an image whose size differs from the size in its label file.

Either the image was resized after labelling, or the declared size is wrong. The extent of the
boxes is the only evidence, so it is pooled over all images with the same scale factor.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tfssd.data.formats.context import ParseContext
from tfssd.imaging.pillow_source import get_exif_transform
from tfssd.structures.boxes import transform_boxes
from tfssd.utils.types import Array

SIZE_TOLERANCE = 1  # pixels; resizing rounds each side
OVERRUN_RATIO = 1.05  # a box drawn slightly past the border is no evidence
MIN_OVERRUN_FRACTION = 0.25  # of the images, to conclude that all their declared sizes are wrong
MAX_COINCIDENCE_PROBABILITY = 1e-6


@dataclass
class ImageBoxes:
    source: Path  # the label file
    image: Path
    boxes: Array  # [N, 4] xyxy
    size: tuple[int, int]  # after EXIF orientation
    declared_size: tuple[float, float] | None = None
    orientation: int = 1
    resolution: tuple[float, float] | None = None
    polygons: Array | None = None  # [N, 4, 2]

    def apply_transform(self, matrix: Array) -> None:
        self.boxes = transform_boxes(self.boxes, matrix)
        if self.polygons is not None:
            self.polygons = self.polygons @ matrix[:, :2].T + matrix[:, 2]

    @property
    def extent(self) -> Array:
        return self.boxes.reshape(-1, 2).max(axis=0, initial=0)

    def is_within(self, size: Sequence[float] | Array) -> bool:
        return bool((self.extent <= np.multiply(size, OVERRUN_RATIO)).all())


def apply_declared_sizes(items: Sequence[ImageBoxes], context: ParseContext) -> None:
    """Replace the `boxes` of each item with boxes in the pixels of its image."""
    groups: dict[float, list[tuple[ImageBoxes, Array]]] = defaultdict(list)
    for item in items:
        if item.declared_size is None or _is_same_size(item.declared_size, item.size):
            continue
        declared_size = np.array(item.declared_size)
        stored_size = item.size[::-1]
        if _is_uniform_resize(declared_size, item.size):
            groups[round(item.size[0] / declared_size[0], 2)].append((item, declared_size))
        elif item.orientation >= 5 and _is_uniform_resize(declared_size, stored_size):
            item.apply_transform(np.eye(2, 3) * (stored_size / declared_size)[:, None])
            item.apply_transform(get_exif_transform(item.orientation, *item.size))
            context.add_warning(
                "EXIF", f"{item.source} ignores EXIF orientation: its boxes were rotated"
            )
        elif item.is_within(declared_size) and not item.is_within(item.size):
            context.add_error(
                "wrong size",
                f"{_describe_sizes(item)}, and its boxes overrun the image, which was cropped, "
                "stretched or rotated after labelling: restore the image, or correct the labels",
            )
        else:
            _report_wrong_size(item, context)
    for scale, group in groups.items():
        are_sizes_wrong = _are_sizes_wrong(group, scale)
        for item, declared_size in group:
            if are_sizes_wrong or (scale > 1 and not item.is_within(declared_size)):
                _report_wrong_size(item, context)
            else:
                item.apply_transform(np.eye(2, 3) * (item.size / declared_size)[:, None])
                context.add_warning(
                    "resized image", f"{_describe_sizes(item)}: its boxes were scaled to the image"
                )


def _is_same_size(first: Sequence[float], second: Sequence[float]) -> bool:
    return all(abs(a - b) <= SIZE_TOLERANCE for a, b in zip(first, second, strict=True))


def _is_uniform_resize(declared_size: Array, size: tuple[int, int]) -> bool:
    """Return whether one scale factor gives both sides of `size`, within rounding."""
    lowest_scale = (np.subtract(size, SIZE_TOLERANCE) / declared_size).max()
    highest_scale = (np.add(size, SIZE_TOLERANCE) / declared_size).min()
    return bool(lowest_scale <= highest_scale)


def _are_sizes_wrong(group: Sequence[tuple[ImageBoxes, Array]], scale: float) -> bool:
    """Return whether the boxes of `group` are already in the pixels of their images."""
    group = [(item, declared_size) for item, declared_size in group if len(item.boxes)]
    if scale > 1:
        overrun_count = sum(not item.is_within(declared_size) for item, declared_size in group)
        return overrun_count > MIN_OVERRUN_FRACTION * len(group)
    # A box in the declared frame also lies within the smaller image with probability scale².
    layout_count = len({tuple(item.extent) for item, _ in group})
    is_improbable = scale ** (2 * layout_count) < MAX_COINCIDENCE_PROBABILITY
    return is_improbable and all((item.extent <= np.add(item.size, 1)).all() for item, _ in group)


def _report_wrong_size(item: ImageBoxes, context: ParseContext) -> None:
    context.add_warning(
        "wrong size", f"{_describe_sizes(item)}: its boxes are read as pixels of the image"
    )


def _describe_sizes(item: ImageBoxes) -> str:
    assert item.declared_size
    (declared_width, declared_height), (width, height) = item.declared_size, item.size
    return (
        f"{item.source} declares {declared_width:g}×{declared_height:g} for {item.image.name}, "
        f"which is {width}×{height}"
    )
