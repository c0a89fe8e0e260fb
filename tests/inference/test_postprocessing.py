import numpy as np
import pytest

from tfssd.config.model_config import ModelConfig
from tfssd.inference.postprocessing import postprocess_outputs
from tfssd.structures import boxes

FAST = ModelConfig(classes=("a", "b"))
SSD = ModelConfig(classes=("a", "b"), box_voting=False, max_candidates=2000, max_detections=200)

# The second box overlaps the first at IoU 2/3. So do the third, of another class, and the
# fourth, which scores below the voting threshold.
XYXY = np.array([[0, 0, 10, 10], [2, 0, 12, 10], [0, 2, 10, 12], [0, 2, 10, 12]], np.float32)
SCORES = np.array([[0.9, 0], [0.3, 0], [0, 0.8], [0.09, 0]], np.float32)


@pytest.mark.parametrize("threshold", [0.01, 0.5])
def test_box_voting_does_not_depend_on_the_score_threshold(threshold):
    detections = postprocess_outputs(XYXY, SCORES, (20, 20), threshold, FAST)
    own_weight, voter_weight = (1 - 0.45) * 0.8, (2 / 3 - 0.45) * 0.2
    shift = 2 * voter_weight / (own_weight + voter_weight)
    np.testing.assert_allclose(detections.boxes, [[shift, 0, 10 + shift, 10], XYXY[2]], atol=1e-5)
    np.testing.assert_allclose(detections.scores, [0.9, 0.8])


def test_boxes_are_unchanged_without_voting():
    assert (postprocess_outputs(XYXY, SCORES, (20, 20), 0.01, SSD).boxes == XYXY[[0, 2]]).all()


def test_box_voting_in_strips_equals_voting_on_isolated_objects():
    corners = np.random.default_rng(0).permutation(np.mgrid[:15, :15].reshape(2, -1).T) * 20
    crowd = (XYXY + np.tile(corners, 2)[:, None]).reshape(-1, 4).astype(np.float32)
    detections = postprocess_outputs(
        crowd, np.tile(SCORES, (len(corners), 1)), (300, 300), 0.5, FAST
    )
    isolated = postprocess_outputs(XYXY, SCORES, (20, 20), 0.5, FAST)
    assert len(detections) == 2 * len(corners)
    at_origin = detections.boxes - np.tile(boxes.get_box_centers(detections.boxes) // 20 * 20, 2)
    np.testing.assert_allclose(at_origin, isolated.boxes[detections.labels], atol=1e-3)
