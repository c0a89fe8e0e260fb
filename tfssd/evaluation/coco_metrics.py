"""COCO's metrics, equal to pycocotools'.

pycocotools and its ports build a dense IoU matrix for each image, which is quadratic in the number
of boxes. This matches over the overlapping pairs only.
"""

from collections.abc import Sequence

import numpy as np

from tfssd.evaluation.matching import (
    GroundTruth,
    find_candidate_pairs,
    has_polygons,
    sort_detections,
)
from tfssd.evaluation.voc_metrics import PrecisionRecallCurve
from tfssd.structures.dataset import Sample
from tfssd.structures.detections import Detections
from tfssd.structures.polygons import compute_geometry_areas
from tfssd.utils.types import Array

COCO_MAX_DETECTIONS = 100  # per class and image
IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
RECALL_THRESHOLDS = np.linspace(0, 1, 101)
AREA_RANGES = {  # in source pixels
    "all": (0, np.inf),
    "small": (0, 32**2),
    "medium": (32**2, 96**2),
    "large": (96**2, np.inf),
}


def compute_coco_metrics(
    samples: Sequence[Sample], detections: Sequence[Detections], classes: tuple[str, ...]
) -> dict[str, float | None]:
    """Return the metrics by name. One is None if its area range has no objects."""
    gt = GroundTruth.from_samples(samples, has_polygons(detections))
    gt_groups = gt.image_indices * len(classes) + gt.labels
    # COCO's limit would count most of a dense image as missed, so it rises with the object count.
    object_count = int(np.unique(gt_groups, return_counts=True)[1].max())
    limit = COCO_MAX_DETECTIONS if object_count <= COCO_MAX_DETECTIONS else 2 * object_count
    ranked, image_indices = sort_detections([_keep_top(d, limit) for d in detections], classes)
    groups = image_indices * len(classes) + ranked.labels
    # `iscrowd` is COCO's only way to ignore an object, so difficult objects follow its rule.
    pairs = find_candidate_pairs(
        ranked.geometry, groups, gt.geometry, gt_groups, gt.difficult, IOU_THRESHOLDS[0]
    )
    aps = {name: _compute_aps(ranked, gt, pairs, *limits) for name, limits in AREA_RANGES.items()}

    def get_mean(values: Array) -> float | None:
        return float(values.mean()) if values.size else None

    metrics = {"map50_95": get_mean(aps["all"]), "coco_map50": get_mean(aps["all"][0])}
    metrics["coco_map75"] = get_mean(aps["all"][5])
    for name in ("small", "medium", "large"):
        metrics[f"map50_{name}"] = get_mean(aps[name][0])
        metrics[f"map50_95_{name}"] = get_mean(aps[name])
    return metrics


def _compute_aps(
    ranked: Detections,
    gt: GroundTruth,
    pairs: tuple[Array, Array, Array],
    min_area: float,
    max_area: float,
) -> Array:
    """Return AP as [IoU threshold, class with objects in the area range]."""
    gt_areas, areas = compute_geometry_areas(gt.geometry), compute_geometry_areas(ranked.geometry)
    is_gt_counted = ~gt.difficult & (gt_areas >= min_area) & (gt_areas <= max_area)
    is_in_range = (areas >= min_area) & (areas <= max_area)
    labels, object_counts = np.unique(gt.labels[is_gt_counted], return_counts=True)
    aps = np.zeros((len(IOU_THRESHOLDS), len(labels)))
    if not len(labels):
        return aps
    indices, candidates, overlaps = pairs
    # Each detection prefers a counted object, then the higher overlap, then the later object.
    preference = np.lexsort((-candidates, -overlaps, ~is_gt_counted[candidates], indices))
    class_indices = [np.flatnonzero(ranked.labels == label) for label in labels]
    for row, threshold in enumerate(IOU_THRESHOLDS):
        order = preference[overlaps[preference] >= threshold]
        gt_indices = _match_greedily(indices[order], candidates[order], gt.difficult, len(ranked))
        is_true_positive = np.append(is_gt_counted, False)[gt_indices]
        is_counted = is_true_positive | ((gt_indices < 0) & is_in_range)
        for column, (members, count) in enumerate(zip(class_indices, object_counts, strict=True)):
            outcomes = is_true_positive[members[is_counted[members]]]
            curve = PrecisionRecallCurve.from_outcomes(outcomes, count)
            aps[row, column] = curve.compute_sampled_ap(RECALL_THRESHOLDS)
    return aps


def _match_greedily(
    indices: Array, candidates: Array, is_region: Array, detection_count: int
) -> Array:
    """Give each detection its first free candidate, or -1. A region is always free."""
    gt_indices, is_taken = [-1] * detection_count, [False] * len(is_region)
    is_exclusive = (~is_region).tolist()
    for index, candidate in zip(indices.tolist(), candidates.tolist(), strict=True):
        if gt_indices[index] < 0 and not is_taken[candidate]:
            gt_indices[index], is_taken[candidate] = candidate, is_exclusive[candidate]
    return np.array(gt_indices, int)


def _keep_top(detections: Detections, limit: int) -> Detections:
    """Return the `limit` highest-scoring detections of each class."""
    ranked = detections[np.lexsort((-detections.scores, detections.labels))]
    return ranked[np.arange(len(ranked)) - np.searchsorted(ranked.labels, ranked.labels) < limit]
