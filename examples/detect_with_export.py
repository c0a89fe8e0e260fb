"""Detect in one photo with an ONNX, OpenVINO or LiteRT export, without tfssd.

Usage: python detect_with_export.py MODEL PHOTO. It prints JSON rows of [name, score, xyxy]. It
needs NumPy, OpenCV and the export's runtime, and covers upright boxes in a photo of one tile.
"""

import json
import os
import sys
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cv2
import numpy as np

PAD_VALUE = (124, 116, 104)
NMS_IOU, MIN_VOTE_SCORE = 0.45, 0.1

type Network = Callable[[np.ndarray], Any]  # from uint8 RGB images to boxes and scores


def load_export(path: Path) -> tuple[Network, dict[str, Any]]:
    """Return the network and its metadata."""
    os.environ.update(ORT_DISABLE_TELEMETRY="1", OPENVINO_TELEMETRY_OPTOUT="1")
    if path.suffix == ".onnx":
        import onnxruntime

        session = onnxruntime.InferenceSession(path)
        metadata = json.loads(session.get_modelmeta().custom_metadata_map["tfssd"])
        return lambda images: session.run(["boxes", "scores"], {"images": images}), metadata
    if path.suffix == ".tflite":
        from ai_edge_litert.interpreter import Interpreter

        runner = Interpreter(str(path)).get_signature_runner()
        metadata = json.loads(zipfile.Path(path, "tfssd.json").read_bytes())
        return lambda images: map(runner(images=images).get, ("boxes", "scores")), metadata
    import openvino

    model = openvino.Core().read_model(path / "model.xml")
    compiled = openvino.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    metadata = json.loads(model.get_rt_info("tfssd").astype(str))
    return lambda images: map(compiled(images).get, ("boxes", "scores")), metadata


def resize_image(image: np.ndarray, metadata: dict[str, Any]) -> np.ndarray:
    sides = np.array(image.shape[1::-1])
    size = [metadata["input_size"] or round(side * metadata["scale"]) for side in sides.tolist()]
    use_area = min(sides / size) >= 1 and max(sides / size) > 2
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA if use_area else cv2.INTER_LINEAR)


def vote_box(box: np.ndarray, boxes: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return the weighted mean of the `boxes` that overlap `box`."""
    overlaps = np.minimum(box[2:], boxes[:, 2:]) - np.maximum(box[:2], boxes[:, :2])
    intersections = overlaps.clip(0).prod(axis=1)
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1) + (box[2:] - box[:2]).prod()
    ious = intersections / (areas - intersections)
    weights = (ious - NMS_IOU).clip(0) * (scores - MIN_VOTE_SCORE).clip(0)
    return weights @ boxes / weights.sum() if weights.any() else box


def detect_objects(network: Network, metadata: dict[str, Any], image: np.ndarray) -> list[Any]:
    resized = resize_image(image, metadata)
    height, width = resized.shape[:2]
    divisor = 1 if metadata["input_size"] else metadata["size_divisor"]
    padded = cv2.copyMakeBorder(
        resized, 0, -height % divisor, 0, -width % divisor, cv2.BORDER_CONSTANT, value=PAD_VALUE
    )
    (boxes,), (scores,) = network(padded[None])
    boxes = boxes.clip(0, [width, height] * 2)
    xywh = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])
    zoom, rows = np.tile(np.divide(image.shape[1::-1], (width, height)), 2), []
    for name, class_scores in zip(metadata["classes"], scores.T, strict=True):
        for index in cv2.dnn.NMSBoxes(xywh, class_scores, metadata["score_threshold"], NMS_IOU):
            box = boxes[index]
            if metadata["box_voting"]:
                box = vote_box(box, boxes, class_scores)
            rows.append([name, float(class_scores[index]), (box * zoom).tolist()])
    return rows


if __name__ == "__main__":
    model_path, photo_path = sys.argv[1:]
    photo = cv2.imread(photo_path, cv2.IMREAD_COLOR_RGB)
    print(json.dumps(detect_objects(*load_export(Path(model_path)), photo)))
