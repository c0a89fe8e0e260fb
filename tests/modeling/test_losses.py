import json

import numpy as np
import pytest

from tests.helpers import ROOT
from tfssd.modeling.losses import (
    compute_giou,
    compute_hard_negative_loss,
    compute_sigmoid_focal_loss,
    compute_softmax_focal_loss,
)
from tfssd.modeling.matchers import assign_task_aligned_targets, match_anchors

TFA = json.loads((ROOT / "tests/reference/tfa_focal.json").read_text())


@pytest.mark.parametrize("case", TFA["cases"])
def test_sigmoid_focal_matches_tensorflow_addons(case):
    logits, labels = np.float32(TFA["logits"]), np.int32(TFA["labels"])
    losses = compute_sigmoid_focal_loss(logits, labels, case["alpha"], case["gamma"])
    np.testing.assert_allclose(losses, case["losses"], rtol=1e-4, atol=1e-7)


def test_softmax_focal_loss_values():
    logits = np.float32([np.log([0.75, 0.25]), np.log([0.75, 0.25]), [100, 0]])
    expected = [0.4 * 0.75**3 * np.log(4), 0.6 * 0.25**3 * np.log(4 / 3), 0.4 * 100]
    np.testing.assert_allclose(
        compute_softmax_focal_loss(logits, np.int32([0, -1, 0]), 0.4, 3), expected, 1e-5
    )


def test_mining_selects_no_negatives_without_positives():
    logits = np.random.default_rng(0).standard_normal((2, 9, 3), np.float32)
    losses = np.asarray(compute_hard_negative_loss(logits, np.int32([[1] + [-1] * 8, [-1] * 9])))
    assert np.count_nonzero(losses, axis=1).tolist() == [4, 0]


def test_giou_values():
    first, second = np.float32([[0, 0, 2, 2]] * 2), np.float32([[1, 1, 3, 3], [4, 0, 6, 2]])
    np.testing.assert_allclose(compute_giou(first, second), [1 / 7 - 2 / 9, -1 / 3], atol=1e-6)


def test_assigner_selects_top_cells_and_covers_tiny_objects():
    cells = np.float32([[[8 * i, 0, 8 * i + 8, 8] for i in range(20)]])
    gt_boxes, gt_labels = (
        np.float32([[[0, 0, 120, 8], [150, 1, 151, 2], [0] * 4]]),
        np.int32([[1, 0, -1]]),
    )
    pred_boxes = np.float32([[[0, 0, 36 + 6 * i, 8] for i in range(20)]])
    scores = np.full((1, 20, 2), 0.5, np.float32)
    _, labels, quality = assign_task_aligned_targets(cells, pred_boxes, scores, gt_boxes, gt_labels)
    assert np.asarray(labels)[0].tolist() == [-1] * 5 + [1] * 10 + [-1] * 3 + [0, -1]
    assert np.asarray(quality)[0, 14] == pytest.approx(1)


def test_colliding_objects_get_distinct_anchors():
    anchors = np.float32([[[0, 0, 10, 10], [0, 0, 12, 12], [0, 0, 14, 14], [50, 50, 60, 60]]])
    gt_boxes = np.float32([[[1, 1, 3, 3], [4, 4, 8, 8], [0, 5, 3, 8], [0, 0, 0, 0]]])
    _, labels = match_anchors(anchors, gt_boxes, np.int32([[0, 1, 2, -1]]))
    assert np.asarray(labels).tolist() == [[1, 2, 0, -1]]
