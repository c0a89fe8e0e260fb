"""Synthetic overhead images with exact labels, for the demo and the tests."""

from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from tfssd.data.formats.parsing import Annotation
from tfssd.data.formats.voc import write_voc
from tfssd.structures import boxes
from tfssd.utils.types import Array

CLASSES = ("airplane", "court", "tank")
_AIRPLANE_HALF = [(1, 0), (0.8, 0.12), (0.25, 0.12), (-0.1, 0.95), (-0.3, 0.95), (-0.2, 0.12)]
_AIRPLANE_HALF += [(-0.7, 0.1), (-0.9, 0.38), (-1, 0.38), (-0.95, 0)]
_CIRCLE_ANGLES = np.linspace(0, 2 * np.pi, 32)
_OUTLINES = {
    "airplane": np.array(_AIRPLANE_HALF + [(x, -y) for x, y in reversed(_AIRPLANE_HALF)]),
    "court": np.array([(-0.9, -0.55), (0.9, -0.55), (0.9, 0.55), (-0.9, 0.55)]),
    "tank": 0.8 * np.column_stack([np.cos(_CIRCLE_ANGLES), np.sin(_CIRCLE_ANGLES)]),
}
_COLORS = {"airplane": (235, 235, 240), "court": (60, 110, 170), "tank": (205, 195, 175)}


def _make_image(
    rng: np.random.Generator, size: tuple[int, ...] | None
) -> tuple[Array, list[Annotation]]:
    size = size or tuple(rng.integers(320, 400, 2).tolist())
    image, objects = _make_background(rng, size), list[Annotation]()
    for _ in range(rng.integers(4, 9)):
        name, radius, angle = str(rng.choice(CLASSES)), rng.uniform(18, 38), rng.uniform(0, 7)
        rotation = radius * np.array(
            [[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]
        )
        center = rng.uniform(radius + 4, np.subtract(size, radius + 4))
        outline = (_OUTLINES[name] @ rotation + center).round().astype(np.int32)
        box = boxes.get_bounding_boxes(outline) + np.array([0, 0, 1, 1])
        if any(boxes.compute_intersection(box, np.array(other.box)) for other in objects):
            continue
        cv2.fillPoly(image, [outline + 3], (40, 45, 40), cv2.LINE_AA)  # shadow
        cv2.fillPoly(image, [outline], (_COLORS[name] + rng.normal(0, 10, 3)).tolist(), cv2.LINE_AA)
        if name != "airplane":
            marking = (0.7 * _OUTLINES[name] @ rotation + center).astype(np.int32)
            cv2.polylines(image, [marking], True, (240, 240, 240), 1, cv2.LINE_AA)
        objects.append(Annotation(name, box.tolist()))
    return (image + rng.normal(0, 4, image.shape)).clip(0, 255).astype(np.uint8), objects


def _make_background(rng: np.random.Generator, size: tuple[int, ...]) -> Array:
    fields = rng.normal((100, 115, 85), 10, (6, 6, 3)) + rng.normal(0, 14, (6, 6, 1))
    image = cv2.resize(fields.clip(0, 255).astype(np.uint8), size, interpolation=cv2.INTER_CUBIC)
    for _ in range(2):  # roads
        start, end = rng.integers(0, size, (2, 2)).tolist()
        cv2.line(image, start, end, (135, 135, 135), int(rng.integers(4, 10)), cv2.LINE_AA)
    for center in rng.integers(0, size, (25, 2)).tolist():  # trees
        cv2.circle(image, center, int(rng.integers(3, 8)), (50, 80, 45), -1, cv2.LINE_AA)
    return image


def write_scenes(
    directory: Path, count: int, seed: int = 0, size: tuple[int, int] | None = None
) -> None:
    """Write a VOC dataset of `count` images, without split lists, into `directory`."""
    rng = np.random.default_rng(seed)
    (directory / "JPEGImages").mkdir(parents=True)
    for index in range(count):
        pixels, objects = _make_image(rng, size)
        image, path = Image.fromarray(pixels), directory / "JPEGImages" / f"scene{index:03}.jpg"
        image.save(path, quality=92)
        write_voc(directory / "Annotations" / f"{path.stem}.xml", path, image.size, objects)
