"""From the raw boxes and scores of any runtime to detections."""

from dataclasses import replace

import cv2
import numpy as np

from tfssd.config.model_config import ModelConfig
from tfssd.structures import boxes
from tfssd.structures.box_pairs import iterate_intersecting_pairs
from tfssd.structures.detections import Detections
from tfssd.structures.polygons import compute_geometry_areas, compute_geometry_iou, get_hulls
from tfssd.utils.types import Array

NMS_IOU_THRESHOLD = 0.45
EVAL_SCORE_THRESHOLD = 0.01  # AP integrates the whole precision-recall curve
VOTING_SCORE_THRESHOLD = 0.1  # a vote's weight is proportional to the score's excess over this
VOTING_STRIP_SIZE = 64
# Polygon IoU is slow, so a candidate below this score enters NMS only up to this rank.
WEAK_POLYGON_SCORE, MAX_WEAK_POLYGON_RANK = 0.1, 600


def apply_nms(detections: Detections) -> Detections:
    """Apply greedy NMS within each class, and sort by descending score."""
    if not len(detections):
        return detections
    if detections.polygons is not None:
        ranked = detections[np.argsort(-detections.scores, kind="stable")]
        return ranked[_suppress_polygons(ranked.geometry, ranked.labels)]
    scores, kept_indices = detections.scores.astype(np.float32), []
    for label in np.unique(detections.labels):
        indices = np.flatnonzero(detections.labels == label)
        kept_indices.append(indices[_suppress_boxes(detections.boxes[indices], scores[indices])])
    order = np.concatenate(kept_indices)
    return detections[order[np.argsort(-scores[order], kind="stable")]]


def _suppress_boxes(xyxy: Array, scores: Array) -> Array:
    xywh = np.hstack([xyxy[:, :2], boxes.get_box_sizes(xyxy)]).astype(np.float64)
    return np.asarray(cv2.dnn.NMSBoxes(xywh, scores, 0, NMS_IOU_THRESHOLD), int)  # type: ignore[arg-type]


def _suppress_polygons(polygons: Array, labels: Array) -> Array:
    """Return the mask that greedy NMS keeps, for polygons sorted by descending score."""
    # OpenCV's NMSBoxesRotated takes containment for an IoU of 1, and intersects every pair.
    higher, lower = _find_possible_duplicates(polygons, labels)
    is_kept = np.ones(len(polygons), bool)
    while len(higher):
        # A polygon that no undecided one can suppress is final, so a round tests many at once.
        is_final = ~np.isin(higher, lower)
        ious = compute_geometry_iou(polygons[higher[is_final]], polygons[lower[is_final]])
        is_kept[lower[is_final][ious > NMS_IOU_THRESHOLD]] = False
        is_undecided = ~is_final & is_kept[higher] & is_kept[lower]
        higher, lower = higher[is_undecided], lower[is_undecided]
    return is_kept


def _find_possible_duplicates(polygons: Array, labels: Array) -> Array:
    """Return the [2, N] ascending index pairs whose IoU may exceed the threshold."""
    hulls, areas, pairs = get_hulls(polygons), compute_geometry_areas(polygons), []
    for first, second in iterate_intersecting_pairs(hulls, hulls, labels, labels):
        first, second = first[first < second], second[first < second]
        bounds = boxes.compute_intersection(hulls[first], hulls[second])
        bounds = np.minimum(bounds, np.minimum(areas[first], areas[second]))
        is_possible = bounds > NMS_IOU_THRESHOLD * (areas[first] + areas[second] - bounds)
        pairs.append([first[is_possible], second[is_possible]])
    return np.hstack([np.zeros((2, 0), int), *pairs])


def apply_box_voting(selected: Detections, voters: Detections) -> Detections:
    """Move each box to the weighted mean of its class's voters with IoU > NMS_IOU_THRESHOLD.

    The SavedModel implements the same rule in TensorFlow.
    """
    voted_boxes, indices = (
        selected.boxes.copy(),
        np.flatnonzero(selected.scores > VOTING_SCORE_THRESHOLD),
    )
    indices = indices[np.argsort(voted_boxes[indices, 0])]
    # Vertical strips avoid comparing all pairs of boxes in a crowded tile.
    for start in range(0, len(indices), VOTING_STRIP_SIZE):
        strip = indices[start : start + VOTING_STRIP_SIZE]
        strip_boxes = voted_boxes[strip]
        neighbors = voters[
            boxes.compute_intersection(
                voters.boxes, boxes.get_bounding_boxes(strip_boxes.reshape(-1, 2))
            )
            > 0
        ]
        weights = np.maximum(
            boxes.compute_iou(strip_boxes[:, None], neighbors.boxes) - NMS_IOU_THRESHOLD, 0
        )
        weights *= (selected.labels[strip, None] == neighbors.labels) * (
            neighbors.scores - VOTING_SCORE_THRESHOLD
        )
        offsets = neighbors.boxes - strip_boxes[:, None]  # keeps an isolated box exact
        voted_boxes[strip] += (weights[:, None] @ offsets)[:, 0] / weights.sum(
            axis=1, keepdims=True
        )
    return replace(selected, boxes=voted_boxes)


def postprocess_outputs(
    raw_boxes: Array,
    scores: Array,
    size: tuple[int, int],
    threshold: float,
    model_config: ModelConfig,
) -> Detections:
    """Select from the [P, 4 or 8] boxes and [P, classes] scores of an input of unpadded `size`."""
    flat_scores, max_candidates = scores.ravel(), model_config.max_candidates
    min_score = min(threshold, VOTING_SCORE_THRESHOLD) if model_config.votes else threshold
    indices = np.flatnonzero(flat_scores >= min_score)
    if model_config.rotated:
        strong_count = int(np.count_nonzero(flat_scores >= WEAK_POLYGON_SCORE))
        max_candidates = min(max_candidates, max(strong_count, MAX_WEAK_POLYGON_RANK))
    if len(indices) > max_candidates:
        top_indices = np.argpartition(-flat_scores[indices], max_candidates)[:max_candidates]
        indices = np.sort(indices[top_indices])
    anchor_indices, labels = np.divmod(indices, scores.shape[1])
    if model_config.rotated:  # clipping would not leave a rectangle
        polygons = raw_boxes[anchor_indices].reshape(-1, 4, 2)
        xyxy = get_hulls(polygons)
        is_valid = boxes.is_centered_in(xyxy, (0, 0, *size))
    else:
        polygons, xyxy = None, boxes.clip_boxes(raw_boxes[anchor_indices], (0, 0, *size))
        is_valid = boxes.compute_areas(xyxy) > 0
    candidates = Detections(
        xyxy, flat_scores[indices], labels, model_config.classes, None, polygons
    )
    candidates = candidates[is_valid]
    selected = apply_nms(candidates[candidates.scores >= threshold])[: model_config.max_detections]
    if not model_config.votes:
        return selected
    return apply_box_voting(selected, candidates[candidates.scores > VOTING_SCORE_THRESHOLD])
