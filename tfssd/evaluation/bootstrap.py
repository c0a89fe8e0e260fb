"""mAP over resampled test images. The same seed gives every detector the same resamples."""

import numpy as np

from tfssd.evaluation.matching import Matches
from tfssd.evaluation.voc_metrics import PrecisionRecallCurve
from tfssd.structures.boxes import compute_areas
from tfssd.utils.types import Array

RESAMPLE_COUNT = 1_000
SMALL_OBJECT_FRACTION = 1 / 3


def draw_resample_weights(image_count: int) -> Array:
    """Return [RESAMPLE_COUNT, image_count]: how many times each image is drawn."""
    probabilities = np.full(image_count, 1 / image_count)
    return np.random.default_rng(0).multinomial(image_count, probabilities, RESAMPLE_COUNT)


def compute_weighted_map(matches: Matches, weights: Array, *, small_only: bool = False) -> Array:
    """Return mAP for each row of `weights`. `small_only` keeps the smallest third of objects."""
    gt, detections = matches.gt, matches.detections
    is_counted, is_gt_counted = matches.is_counted, ~gt.difficult
    if small_only:
        max_area = np.quantile(compute_areas(gt.boxes[is_gt_counted]), SMALL_OBJECT_FRACTION)
        is_gt_counted &= compute_areas(gt.boxes) <= max_area
        is_small = compute_areas(detections.boxes) <= max_area
        is_counted = np.where(matches.gt_indices >= 0, is_gt_counted[matches.gt_indices], is_small)
    aps = np.full((len(weights), len(detections.classes)), np.nan)
    for label in range(aps.shape[1]):
        is_selected = is_counted & (detections.labels == label)
        outcomes = matches.is_true_positive[is_selected]
        image_indices = matches.image_indices[is_selected]
        counts = _count_weighted(gt.image_indices[is_gt_counted & (gt.labels == label)], weights)
        for row in np.flatnonzero(counts):
            row_weights = weights[row, image_indices]
            aps[row, label] = PrecisionRecallCurve.from_outcomes(
                outcomes, counts[row], row_weights
            ).ap
    class_counts = (~np.isnan(aps)).sum(axis=1)
    return np.nansum(aps, axis=1) / np.where(class_counts, class_counts, np.nan)


def compute_weighted_recall(matches: Matches, weights: Array, threshold: float) -> Array:
    is_recalled = matches.is_true_positive & (matches.detections.scores >= threshold)
    object_counts = _count_weighted(matches.gt.image_indices[~matches.gt.difficult], weights)
    recalled_counts = _count_weighted(matches.image_indices[is_recalled], weights)
    return recalled_counts / np.where(object_counts, object_counts, np.nan)


def compute_interval(differences: Array) -> list[float]:
    """Return the central 95% interval."""
    return np.nanpercentile(differences, (2.5, 97.5)).tolist()


def _count_weighted(image_indices: Array, weights: Array) -> Array:
    return weights @ np.bincount(image_indices, minlength=weights.shape[1])
