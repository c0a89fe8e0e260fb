"""Average precision, recall and the best score threshold."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tfssd.evaluation.matching import Matches, match_detections
from tfssd.structures.dataset import Sample
from tfssd.structures.detections import Detections
from tfssd.utils.types import Array


@dataclass(frozen=True, eq=False)
class PrecisionRecallCurve:
    """Precision and recall after each detection of one class, by descending score."""

    precision: Array
    recall: Array
    object_count: int

    @classmethod
    def from_outcomes(
        cls, is_true_positive: Array, object_count: int, weights: Array | None = None
    ) -> "PrecisionRecallCurve":
        """`weights` says how many times each detection counts, for the bootstrap."""
        weights = np.ones(len(is_true_positive)) if weights is None else weights
        true_positives = np.cumsum(is_true_positive * weights)
        precision = true_positives / np.maximum(np.cumsum(weights), 1e-12)
        return cls(precision, true_positives / object_count, object_count)

    @property
    def envelope(self) -> Array:
        return np.maximum.accumulate(self.precision[::-1])[::-1]

    @property
    def ap(self) -> float:
        """The area under the envelope, through all points."""
        return float(np.diff(self.recall, prepend=0) @ self.envelope)

    @property
    def ap_voc07(self) -> float:
        return self.compute_sampled_ap(np.arange(11) / 10)

    def compute_sampled_ap(self, recalls: Array) -> float:
        """Return the mean of the envelope at `recalls`; it is 0 past the highest recall."""
        return float(np.append(self.envelope, 0)[np.searchsorted(self.recall, recalls)].mean())


@dataclass(frozen=True, eq=False)
class DetectionMetrics:
    matches: Matches
    curves: dict[str, PrecisionRecallCurve]  # for the classes that have objects

    @property
    def map50(self) -> float:
        """Mean AP at the requested IoU, which is 0.5 by default."""
        return float(np.mean([curve.ap for curve in self.curves.values()]))

    @property
    def map50_voc07(self) -> float:
        return float(np.mean([curve.ap_voc07 for curve in self.curves.values()]))

    @property
    def object_count(self) -> int:
        return sum(curve.object_count for curve in self.curves.values())

    def compute_precision_and_recall(self, threshold: float) -> tuple[float, float]:
        """Return precision and recall over all classes, at score `threshold`."""
        matches = self.matches
        is_selected = matches.is_counted & (matches.detections.scores >= threshold)
        true_positives = int(matches.is_true_positive[is_selected].sum())
        return true_positives / max(int(is_selected.sum()), 1), true_positives / self.object_count

    @property
    def best_threshold(self) -> float:
        """The score threshold with the best F1, midway to the next detection's score."""
        scores = self.matches.detections.scores[self.matches.is_counted]
        outcomes = self.matches.is_true_positive[self.matches.is_counted]
        if not outcomes.any():
            return 0.5
        f1 = 2 * np.cumsum(outcomes) / (np.arange(1, len(outcomes) + 1) + self.object_count)
        best = int(np.argmax(f1))
        return round(float(scores[best] + np.append(scores, 0)[best + 1]) / 2, 4)


def compute_voc_metrics(
    samples: Sequence[Sample],
    detections: Sequence[Detections],
    classes: tuple[str, ...],
    *,
    iou: float = 0.5,
    inclusive: bool = False,
) -> DetectionMetrics:
    """Return the curves of each class. The parameters are those of `match_detections`."""
    matches = match_detections(samples, detections, classes, iou=iou, inclusive=inclusive)
    object_counts = np.bincount(matches.gt.labels[~matches.gt.difficult], minlength=len(classes))
    curves = {}
    for label in np.flatnonzero(object_counts):
        is_selected = matches.is_counted & (matches.detections.labels == label)
        curves[classes[label]] = PrecisionRecallCurve.from_outcomes(
            matches.is_true_positive[is_selected], int(object_counts[label])
        )
    return DetectionMetrics(matches, curves)
