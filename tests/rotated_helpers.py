"""Rotated rectangles, and a detector that finds them exactly."""

import cv2
import numpy as np
from hypothesis import strategies as st

from tfssd.config.model_config import ModelConfig
from tfssd.structures.detections import Detections
from tfssd.structures.polygons import fit_rectangle, get_hulls


def make_rectangle(x, y, width, height, degrees):
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    corners = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) * (width, height) / 2
    return corners @ [[cos, sin], [-sin, cos]] + (x, y)


# Whole numbers make shared edges and containment frequent.
rectangles = st.builds(
    make_rectangle,
    *[st.integers(0, 12)] * 2,
    *[st.integers(2, 30)] * 2,
    st.sampled_from([0, 30, 45, 90]) | st.floats(-180, 180),
)


def make_rotated_detections(polygons, scores, classes=("ship",)):
    polygons, labels = np.array(polygons, float), np.zeros(len(scores), int)
    return Detections(get_hulls(polygons), np.array(scores), labels, classes, polygons=polygons)


def draw_polygons(size, polygons):
    image = np.full((*size[::-1], 3), 50, np.uint8)
    for corners in polygons:
        points = ((corners - 0.5) * 16).round().astype(np.int32)
        cv2.fillConvexPoly(image, points, (250, 250, 250), shift=4)
    return image


class RotatedRectangleRuntime:
    batch_size = 1
    model_config = ModelConfig(classes=("ship",), rotated=True, tile_size=320)

    def __call__(self, images):
        mask = np.uint8(images[0, ..., 0] > 150)
        contours, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        polygons = [fit_rectangle(contour[:, 0] + 0.5) for contour in contours if len(contour) > 3]
        return np.reshape(polygons, (1, -1, 8)), np.full((1, len(polygons), 1), 0.9, np.float32)
