"""Score a rotated model on rotated images, and time it on a scene beside an upright model."""

import argparse
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

import tfssd
from benchmarks.mosaic import write_mosaic
from benchmarks.workers import Worker, measure_alternately
from tfssd.constants import PAD_VALUE
from tfssd.data.splits import samples_in, with_splits
from tfssd.evaluation.evaluator import relabel_detections
from tfssd.evaluation.voc_metrics import compute_voc_metrics
from tfssd.imaging.loader import open_image
from tfssd.inference.postprocessing import EVAL_SCORE_THRESHOLD
from tfssd.process import configure_process
from tfssd.structures.boxes import get_bounding_boxes, get_box_corners
from tfssd.structures.dataset import Sample
from tfssd.structures.detections import Detections

SCENE_SIZE = 6000


def detect_at_angle(detector: tfssd.Detector, sample: Sample, degrees: float) -> Detections:
    """Detect in the rotated image, and return the detections in the original's pixels."""
    linear = cv2.getRotationMatrix2D((0, 0), degrees, 1)[:, :2]
    bounds = get_bounding_boxes(get_box_corners(np.array([sample.window], float))[0] @ linear.T)
    shift = -bounds[:2] + (linear.sum(axis=1) - 1) / 2  # OpenCV's coordinates are pixel centers
    pixels = cv2.warpAffine(
        open_image(sample.path).read(sample.window, sample.size),
        np.column_stack([linear, shift]),
        np.ceil(bounds[2:] - bounds[:2]).astype(int).tolist(),
        borderValue=PAD_VALUE,
    )
    detections = detector(pixels)
    polygons = (detections.corners + bounds[:2]) @ linear
    return replace(detections, boxes=get_bounding_boxes(polygons), polygons=polygons)


def compare_scene_speed(
    rotated: Path, upright: Path, samples: Sequence[Sample], classes: Sequence[str]
) -> object:
    scales = {run: tfssd.Detector(run).model_config.scale for run in (rotated, upright)}
    with tempfile.TemporaryDirectory() as directory:
        write_mosaic(samples, classes, path := Path(directory, "scene.tif"), SCENE_SIZE)
        options = {"path": path, "out": path.with_suffix(".gpkg"), "score": None}
        workers = {
            # Both networks see the same number of pixels.
            name: Worker(
                sys.executable,
                "ours",
                "scene",
                model=run,
                scale=scales[upright] / scales[run],
                **options,
            )
            for name, run in (("rotated", rotated), ("upright", upright))
        }
        return measure_alternately(workers, 3, ["upright"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--labels", type=Path)
    parser.add_argument("--model", type=Path, required=True, help="a rotated run")
    parser.add_argument("--upright", type=Path, help="an upright run on the same images")
    parser.add_argument("--split", default="test")
    arguments = parser.parse_args()
    configure_process()
    dataset = with_splits(tfssd.load_dataset(arguments.data, labels=arguments.labels))
    samples, classes = samples_in(dataset, arguments.split), dataset.classes
    detector = tfssd.Detector(arguments.model, score=EVAL_SCORE_THRESHOLD)
    detections = [detect_at_angle(detector, sample, 30) for sample in samples]
    metrics = compute_voc_metrics(samples, relabel_detections(detections, classes), classes)
    print(f"mAP50 on images rotated by 30°: {metrics.map50:.3f}")
    if arguments.upright:
        speeds = compare_scene_speed(arguments.model, arguments.upright, samples, classes)
        print(f"megapixels: {speeds}")


if __name__ == "__main__":
    main()
