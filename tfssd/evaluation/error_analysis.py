"""A detector's false positives and false negatives at its score threshold."""

from typing import NamedTuple

import numpy as np

from tfssd.evaluation.evaluator import Evaluation
from tfssd.evaluation.matching import match_detections
from tfssd.structures.dataset import Sample
from tfssd.utils.types import Array

ERRORS_PER_KIND = 12  # or one for each class that has any, if those are more


class DetectionError(NamedTuple):
    sample: Sample
    box: Array
    caption: str
    is_false_negative: bool  # otherwise a false positive


def compute_confusion_matrix(evaluation: Evaluation) -> Array:
    """Return counts as [labelled class, detected class]. The last index is the background."""
    confident = [d[d.scores >= evaluation.threshold] for d in evaluation.detections]
    matches = match_detections(
        evaluation.samples, confident, evaluation.classes, iou=evaluation.iou, any_class=True
    )
    gt, background = matches.gt, len(evaluation.classes)
    matrix = np.zeros((background + 1, background + 1), int)
    rows = np.where(matches.is_true_positive, gt.labels[matches.gt_indices], background)
    np.add.at(matrix, (rows[matches.is_counted], matches.detections.labels[matches.is_counted]), 1)
    is_missed = ~gt.difficult
    is_missed[matches.gt_indices[matches.is_true_positive]] = False
    np.add.at(matrix[:, background], gt.labels[is_missed], 1)
    return matrix


def find_worst_errors(evaluation: Evaluation) -> list[DetectionError]:
    """Return the lowest-scoring false negatives, then the highest-scoring false positives."""
    matches, samples, classes = evaluation.scores.matches, evaluation.samples, evaluation.classes
    gt, detections, is_true_positive = matches.gt, matches.detections, matches.is_true_positive
    gt_scores = np.full(len(gt.labels), -np.inf)
    gt_scores[matches.gt_indices[is_true_positive]] = detections.scores[is_true_positive]
    missed = np.flatnonzero(~gt.difficult & (gt_scores < evaluation.threshold))
    errors = []
    for index in _select_by_class(missed[np.argsort(gt_scores[missed], kind="stable")], gt.labels):
        sample, caption = samples[gt.image_indices[index]], f"missed {classes[gt.labels[index]]}"
        errors.append(DetectionError(sample, gt.boxes[index], caption, True))
    is_false = matches.is_counted & ~is_true_positive & (detections.scores >= evaluation.threshold)
    for index in _select_by_class(np.flatnonzero(is_false), detections.labels):
        caption = f"false {classes[detections.labels[index]]} {detections.scores[index]:.2f}"
        sample = samples[matches.image_indices[index]]
        errors.append(DetectionError(sample, detections.boxes[index], caption, False))
    return errors


def _select_by_class(indices: Array, labels: Array) -> Array:
    """Take from `indices`, which are worst first, each class's worst, then its second worst."""
    ranks, classes = np.zeros(len(indices), int), np.unique(labels[indices])
    for label in classes:
        is_class = labels[indices] == label
        ranks[is_class] = np.arange(is_class.sum())
    return indices[np.sort(np.argsort(ranks, kind="stable")[: max(ERRORS_PER_KIND, len(classes))])]
