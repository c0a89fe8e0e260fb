"""Assignment of ground-truth objects to anchors, batched and inside the graph.

Shapes: B images, G object slots (label -1 marks padding), A anchors.
"""

import math

from keras import ops

from tfssd.modeling.box_coder import get_centers_and_sizes
from tfssd.modeling.rotated_boxes import compute_probiou, is_within_radius
from tfssd.utils.types import Tensor

MATCH_IOU_THRESHOLD = 0.5
ASSIGNER_TOP_K = 10
MIN_CANDIDATE_RADIUS = 4.0  # half the finest stride, so that every object has a candidate cell


def compute_intersection_and_union(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """Return both areas for xyxy boxes whose shapes broadcast."""
    ax1, ay1, ax2, ay2 = ops.unstack(first, axis=-1)
    bx1, by1, bx2, by2 = ops.unstack(second, axis=-1)
    width = ops.relu(ops.minimum(ax2, bx2) - ops.maximum(ax1, bx1))
    intersection = width * ops.relu(ops.minimum(ay2, by2) - ops.maximum(ay1, by1))
    union = (ax2 - ax1) * (ay2 - ay1) + (bx2 - bx1) * (by2 - by1) - intersection
    return intersection, union + 1e-9


def match_anchors(anchors: Tensor, gt_boxes: Tensor, gt_labels: Tensor) -> tuple[Tensor, Tensor]:
    """Apply Caffe SSD's rule: bipartite matching, then other anchors' best object at IoU ≥ 0.5.

    Returns target boxes [B, A, 4] and labels [B, A], with -1 for background.
    """
    is_object = (gt_labels >= 0)[..., None]
    iou = ops.stop_gradient(ops.where(is_object, _compute_pairwise_iou(gt_boxes, anchors), -1.0))
    matches = _match_bipartite(iou)
    gt_indices = ops.where(matches >= 0, matches, ops.argmax(iou, axis=1))
    is_positive = (matches >= 0) | (ops.max(iou, axis=1) >= MATCH_IOU_THRESHOLD)
    return _gather_targets(gt_boxes, gt_labels, gt_indices, is_positive)


def assign_task_aligned_targets(
    cells: Tensor, pred_boxes: Tensor, pred_scores: Tensor, gt_boxes: Tensor, gt_labels: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Give each object its top cells by score^0.5 · IoU^6 (Feng et al., 2021).

    Returns target boxes [B, A, 4], labels [B, A] and scores [B, A]. An object's highest target
    score is the highest IoU among its cells. For rotated boxes [..., 8], ProbIoU replaces IoU.
    """
    cell_centers = get_centers_and_sizes(cells)[0]
    points, objects = cell_centers[:, None], gt_boxes[:, :, None]
    if gt_boxes.shape[-1] == 4:
        gt_centers, gt_sizes = get_centers_and_sizes(objects)
        radii = ops.maximum(gt_sizes / 2, MIN_CANDIDATE_RADIUS)
        x, y = (ops.abs(points[..., i] - gt_centers[..., i]) <= radii[..., i] for i in (0, 1))
        is_inside, iou = x & y, _compute_pairwise_iou(gt_boxes, pred_boxes)
    else:  # a rotated square needs the cell's half diagonal to contain a cell center
        is_inside = is_within_radius(points, objects, math.sqrt(2) * MIN_CANDIDATE_RADIUS)
        iou = compute_probiou(objects, pred_boxes[:, None])
    is_candidate = (gt_labels >= 0)[..., None] & is_inside
    gt_one_hot = ops.one_hot(gt_labels, pred_scores.shape[-1])
    scores = ops.einsum("bgk,bak->bga", gt_one_hot, pred_scores)
    iou_cubed = iou * iou * iou
    alignment = ops.where(is_candidate, ops.sqrt(scores) * iou_cubed * iou_cubed + 1e-20, 0.0)
    is_top = is_candidate & (alignment >= ops.top_k(alignment, ASSIGNER_TOP_K)[0][..., -1:])

    gt_indices = ops.argmax(ops.where(is_top, iou, -1.0), axis=1)  # IoU resolves conflicts
    slot_indices = ops.arange(ops.shape(iou)[1], dtype="int32")[:, None]
    assigned = ops.cast(is_top & ops.equal(gt_indices[:, None], slot_indices), "float32")
    alignment, max_iou = alignment * assigned, ops.max(iou * assigned, axis=2, keepdims=True)
    quality = alignment * (max_iou / (ops.max(alignment, axis=2, keepdims=True) + 1e-30))
    boxes, labels = _gather_targets(gt_boxes, gt_labels, gt_indices, ops.any(is_top, axis=1))
    return boxes, labels, ops.max(quality, axis=1)


def _compute_pairwise_iou(gt_boxes: Tensor, boxes: Tensor) -> Tensor:
    intersection, union = compute_intersection_and_union(gt_boxes[:, :, None], boxes[:, None])
    return intersection / union  # [B, G, A]


def _gather_targets(
    gt_boxes: Tensor, gt_labels: Tensor, gt_indices: Tensor, is_positive: Tensor
) -> tuple[Tensor, Tensor]:
    labels = ops.where(is_positive, ops.take_along_axis(gt_labels, gt_indices, axis=1), -1)
    return ops.take_along_axis(gt_boxes, gt_indices[..., None], axis=1), labels


def _match_bipartite(iou: Tensor) -> Tensor:
    """Match pairs one to one in order of IoU. Return each anchor's object index [B, A], or -1."""
    anchor_indices = ops.arange(ops.shape(iou)[2], dtype="int32")
    slot_indices = ops.arange(ops.shape(iou)[1], dtype="int32")[:, None]

    def match_mutual_best(free_iou: Tensor, matches: Tensor) -> tuple[Tensor, Tensor]:
        # The greedy order selects every pair that is the maximum of both its row and its column.
        best_in_row = ops.equal(ops.argmax(free_iou, axis=2)[..., None], anchor_indices)
        best_in_column = ops.equal(ops.argmax(free_iou, axis=1)[:, None], slot_indices)
        pairs = best_in_row & best_in_column & (free_iou > 0)
        used = ops.any(pairs, axis=2, keepdims=True) | ops.any(pairs, axis=1, keepdims=True)
        new_matches = ops.max(ops.where(pairs, slot_indices, -1), axis=1)
        return ops.where(used, -1.0, free_iou), ops.maximum(matches, new_matches)

    unmatched = ops.zeros_like(iou[:, 0], dtype="int32") - 1
    return ops.while_loop(
        lambda free_iou, _: ops.any(free_iou > 0), match_mutual_best, (iou, unmatched)
    )[1]
