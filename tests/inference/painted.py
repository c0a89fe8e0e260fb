"""A mock runtime that detects bright rectangles exactly, and images to run it on."""

import json

import cv2
import numpy as np

from tfssd.config.model_config import ModelConfig


class RectangleFinder:
    batch_size = 1

    def __init__(self, **model_config):
        stored = {"format_version": 1, "classes": ("a",), "architecture": "fast"}
        self.model_config = ModelConfig.from_stored(stored | model_config)
        self.shapes = []

    def __call__(self, images):
        self.shapes.append(images.shape[1:3])
        _, _, stats, _ = cv2.connectedComponentsWithStats(np.uint8(images[0, ..., 0] > 150))
        xywh = stats[1:, :4].astype(np.float32)
        xyxy = np.hstack([xywh[:, :2], xywh[:, :2] + xywh[:, 2:]])
        return xyxy[None], np.full((1, len(xyxy), 1), 0.9, np.float32)


def paint(size, xyxy):
    image = np.full((*size[::-1], 3), 50, np.uint8)
    for left, top, right, bottom in xyxy:
        image[top:bottom, left:right] = 250
    return image


def assert_finds(detections, xyxy, pixels=0.0):
    assert len(detections) == len(xyxy)
    errors = np.abs(detections.boxes[:, None] - np.array(xyxy)).max(axis=-1).min(axis=0)
    assert errors.max() <= pixels


def write_area(path, image, window):
    """Write a GeoJSON layer with one polygon, which covers `window` of the open `image`."""
    left, top, right, bottom = window
    ring = np.array([(left, top), (right, top), (right, bottom), (left, bottom), (left, top)])
    coordinates = [image.georeference.to_map(ring, "EPSG:4326").tolist()]
    geometry = {"type": "Polygon", "coordinates": coordinates}
    feature = {"type": "Feature", "properties": {}, "geometry": geometry}
    path.write_text(json.dumps({"type": "FeatureCollection", "features": [feature]}))
    return path
