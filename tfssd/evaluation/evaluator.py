"""Running a detector on samples, and the result of scoring it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

import numpy as np

from tfssd.data.chips import open_sample
from tfssd.evaluation.coco_metrics import compute_coco_metrics
from tfssd.evaluation.matching import has_polygons
from tfssd.evaluation.voc_metrics import DetectionMetrics
from tfssd.imaging.loader import open_image
from tfssd.imaging.value_range import estimate_value_range
from tfssd.inference.detector import Detector
from tfssd.inference.postprocessing import EVAL_SCORE_THRESHOLD
from tfssd.structures.dataset import Sample, get_labels_by_name, normalize_class_name
from tfssd.structures.detections import Detections


@dataclass(frozen=True, eq=False)
class Evaluation:
    samples: Sequence[Sample]
    detections: Sequence[Detections]  # of each sample
    classes: tuple[str, ...]
    scores: DetectionMetrics
    iou: float
    threshold: float  # for precision and recall
    bands: tuple[int, ...] | None = None
    value_range: tuple[float, float] | None = None  # the model's
    unscored_detections: Mapping[str, int] = field(default_factory=dict)  # by class without objects
    trained_count: int = 0  # scored samples that the model was trained on; never any in test
    excluded_count: int = 0  # test samples left out because the model was trained on them

    def compute_metrics(self) -> dict[str, Any]:
        precision, recall = self.scores.compute_precision_and_recall(self.threshold)
        return {
            "map50": self.scores.map50,
            "map50_voc07": self.scores.map50_voc07,
            **compute_coco_metrics(self.samples, self.detections, self.classes),
            "recall": recall,
            "precision": precision,
            "score_threshold": self.threshold,
            "max_recall": self.scores.compute_precision_and_recall(-np.inf)[1],
            "iou": self.iou,
            "rotated": has_polygons(self.detections),
            "images": len(self.samples),
            "trained_images": self.trained_count,
            "excluded_images": self.excluded_count,
            "unscored_detections": dict(self.unscored_detections),
            "classes": {
                name: {"ap": curve.ap, "ap_voc07": curve.ap_voc07, "objects": curve.object_count}
                for name, curve in self.scores.curves.items()
            },
        }


def detect_samples(
    detector: Detector, samples: Sequence[Sample], classes: tuple[str, ...]
) -> list[Detections]:
    """Return detections of `classes` down to the lowest score, in each whole image's pixels."""
    paths = list(dict.fromkeys(sample.path for sample in samples))
    value_range = estimate_value_range(paths, detector.bands, detector.model_config.value_range)
    open_file = lru_cache(1)(lambda path: open_image(path, detector.bands, value_range))
    sources = (open_sample(sample, source=open_file(sample.path)) for sample in samples)
    results = detector.with_score_threshold(EVAL_SCORE_THRESHOLD).detect_all(sources)
    return [
        detections.scale_and_shift((1, 1), sample.window[:2])
        for sample, detections in zip(samples, relabel_detections([*results], classes), strict=True)
    ]


def relabel_detections(
    detections: Sequence[Detections], classes: tuple[str, ...]
) -> list[Detections]:
    """Label one source's detections by `classes`, and drop those of other classes."""
    labels = get_labels_by_name(classes)
    old_classes = detections[0].classes if detections else ()
    new_labels = np.array([labels.get(normalize_class_name(name), -1) for name in old_classes], int)
    relabelled = (replace(d, labels=new_labels[d.labels], classes=classes) for d in detections)
    return [d[d.labels >= 0] for d in relabelled]
