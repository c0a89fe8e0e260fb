"""SAHI with its defaults, running a tfssd export on tiles of tfssd's size."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from PIL import Image
from sahi.models.base import DetectionModel
from sahi.predict import get_sliced_prediction
from sahi.prediction import ObjectPrediction

from tfssd import Detector
from tfssd.imaging.source import resize_image


class TfssdModel(DetectionModel):
    def __init__(self, model: str, score: float, scale: float) -> None:
        self.detector = Detector(model, score=score, scale=scale)
        config = self.detector.model_config
        self.tile_size = int(config.tile_size / config.scale / scale)
        super().__init__(confidence_threshold=score, device="cpu")

    def load_model(self) -> None:
        self.model = self.detector

    def perform_inference(self, image: Any) -> None:
        self.perform_batch_inference([image])

    def perform_batch_inference(self, images: list[Any]) -> None:
        # The full-image pass must reach the network as one input, and not be tiled by tfssd.
        ratio = max(1, max(images[0].shape) / self.tile_size)
        resized = [
            resize_image(image, (round(image.shape[1] / ratio), round(image.shape[0] / ratio)))
            for image in images
        ]
        self._original_predictions = [
            detections.scale_and_shift((ratio, ratio), (0, 0))
            for detections in self.detector.detect_all(resized)
        ]

    def _create_object_prediction_list_from_original_predictions(
        self, shift_amount_list: Any = (0, 0), full_shape_list: Any = None
    ) -> None:
        shifts, shapes = (
            value if value and isinstance(value[0], list) else [value]
            for value in (shift_amount_list, full_shape_list)
        )
        self._object_prediction_list_per_image = [
            [
                ObjectPrediction(
                    box, label, name, score=score, shift_amount=shift, full_shape=shape
                )
                for label, (name, score, box) in zip(rows.labels.tolist(), rows, strict=True)
            ]
            for rows, shift, shape in zip(self._original_predictions, shifts, shapes, strict=True)
        ]


def make_sliced_detection_job(
    model: str, path: str, out: str, score: float, scale: float, batch_size: int
) -> Callable[[], float]:
    Image.MAX_IMAGE_PIXELS = None
    sahi_model = TfssdModel(model, score, scale)

    def run_job() -> float:
        result = get_sliced_prediction(
            path,
            sahi_model,
            slice_height=sahi_model.tile_size,
            slice_width=sahi_model.tile_size,
            verbose=0,
            batch_size=batch_size,
        )
        rows = [
            {
                "image": path,
                "label": prediction.category.name,
                "score": float(prediction.score.value),
                "box": list(map(float, prediction.bbox.to_xyxy())),
            }
            for prediction in result.object_prediction_list
        ]
        Path(out).write_text(json.dumps(rows))
        return result.image_width * result.image_height / 1e6

    return run_job
