"""Boxes and captions on images."""

import colorsys
from collections import Counter
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont, PngImagePlugin

from tfssd.imaging.source import ImageSource
from tfssd.structures.boxes import get_box_sizes
from tfssd.structures.detections import Detections
from tfssd.utils.file_io import atomic_write
from tfssd.utils.outputs import PNG_COMMENT_KEY, ImageKind, check_image_output, get_image_marker
from tfssd.utils.types import Array

type Color = tuple[int, ...]

MAX_OVERVIEW_SIZE = 4096  # pixels on the longer side
FONT_SIZE = 13
CAPTION_PADDING = 4
MAX_CAPTIONS = 30  # more would hide the image, so a legend below it replaces them
OUTLINE_COLOR = 255, 255, 255
MIN_BOX_SIZE = 6  # pixels, so that a box is visible in an overview

_load_font = cache(ImageFont.truetype)


def get_class_color(label: int) -> Color:
    hue = (0.15 + 0.382 * label) % 1  # golden-angle steps separate consecutive labels
    rgb = colorsys.hsv_to_rgb(hue, 0.5 + label % 2 * 0.3, 1)
    return tuple(round(255 * channel) for channel in rgb)


def draw_caption(image: Array, text: str, top_left: tuple[int, int], color: Color) -> None:
    """Draw black `text` on `color` in place, shifted if necessary to stay inside `image`."""
    _paste_inside(image, _render_caption(text, color, FONT_SIZE), top_left)


def _render_caption(text: str, color: Color, font_size: int) -> Array:
    from tfssd.visualization.fonts import select_font  # Matplotlib slows the start

    font_path, text = select_font(" ".join(text.split()))
    font = _load_font(font_path, font_size)
    size = round(font.getlength(text)) + CAPTION_PADDING, font_size + CAPTION_PADDING
    caption = Image.new("RGB", size, color)
    ImageDraw.Draw(caption).text((CAPTION_PADDING // 2, font_size), text, "black", font, "ls")
    return np.asarray(caption)


def _paste_inside(image: Array, patch: Array, top_left: tuple[int, int]) -> None:
    left, top = max(0, min(top_left[0], image.shape[1] - patch.shape[1])), max(0, top_left[1])
    region = image[top : top + patch.shape[0], left : left + patch.shape[1]]
    region[:] = patch[: region.shape[0], : region.shape[1]]


def draw_boxes(image: Array, detections: Detections, *, scores: bool = True) -> Array:
    """Return a copy of an RGB image with the boxes drawn. `scores` adds them to the captions."""
    image = np.array(image)
    padding = np.maximum(MIN_BOX_SIZE - get_box_sizes(detections.boxes), 0) / 2
    boxes = (detections.boxes + np.hstack([-padding, padding])).round().astype(int).tolist()
    labels = detections.labels.tolist()
    for box, corners, label in zip(boxes, detections.corners, labels, strict=True):
        if detections.polygons is None or np.ptp(corners, axis=0).max() < MIN_BOX_SIZE:
            cv2.rectangle(image, box[:2], box[2:], get_class_color(label), 2)
        else:
            points = corners.round().astype(np.int32)
            cv2.polylines(image, [points], True, get_class_color(label), 2, cv2.LINE_AA)
    if len(detections) <= MAX_CAPTIONS:
        for box, label, (name, score, _) in zip(boxes, labels, detections, strict=True):
            top_left = box[0], box[1] - FONT_SIZE - CAPTION_PADDING
            text = f"{name} {score:.2f}" if scores else name
            draw_caption(image, text, top_left, get_class_color(label))
        return image
    return np.vstack([image, _draw_legend(detections, image.shape[1])])


def _draw_legend(detections: Detections, width: int) -> Array:
    """Return a strip of each class's count, in as many rows as they need."""
    font_size, captions, left, top = max(FONT_SIZE, width // 80), [], 0, 0
    for label, count in Counter(detections.labels.tolist()).most_common():
        text = f"{detections.classes[label]}: {count}"
        caption = _render_caption(text, get_class_color(label), font_size)
        if left and left + caption.shape[1] > width:
            left, top = 0, top + caption.shape[0]
        captions.append((caption, (left, top)))
        left += caption.shape[1]
    legend = np.full((top + font_size + CAPTION_PADDING, width, 3), 255, np.uint8)
    for caption, top_left in captions:
        _paste_inside(legend, caption, top_left)
    return legend


def draw_overview(
    source: ImageSource,
    detections: Detections,
    max_size: int = MAX_OVERVIEW_SIZE,
    *,
    scores: bool = True,
    outlines: Sequence[Array] = (),
) -> Array:
    """Draw the boxes and [N, 2] `outlines` on the image, downsampled to at most `max_size`."""
    image = np.array(source.read_overview(max_size))
    scale = image.shape[1] / source.width, image.shape[0] / source.height
    rings = [(points * scale).round().astype(np.int32) for points in outlines]
    for color, thickness in (((0, 0, 0), 4), (OUTLINE_COLOR, 2)):  # visible on any ground
        cv2.polylines(image, rings, True, color, thickness)
    return draw_boxes(image, detections.scale_and_shift(scale, (0, 0)), scores=scores)


def save_image(image: Array, path: Path, kind: ImageKind = "drawing") -> None:
    """Write a JPEG or PNG file that is marked as tfssd's output of this `kind`."""
    check_image_output(path, kind)
    marker, png_metadata = get_image_marker(kind), PngImagePlugin.PngInfo()
    png_metadata.add_text(PNG_COMMENT_KEY, marker)
    with atomic_write(path) as temporary_path:
        image_format = Image.registered_extensions()[path.suffix.lower()]
        Image.fromarray(image).save(
            temporary_path, image_format, quality=90, comment=marker, pnginfo=png_metadata
        )
