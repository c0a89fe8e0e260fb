"""tests/reference/make_torchvision_values.py made the expected values."""

import keras
import numpy as np
import pytest

from tests.helpers import ROOT
from tests.reference import inputs
from tfssd.config.model_config import ModelConfig
from tfssd.errors import UserError
from tfssd.modeling.anchors import PAPER_ANCHOR_SIZES, generate_ssd_anchors
from tfssd.modeling.architectures.ssd300 import compute_multibox_loss
from tfssd.modeling.box_coder import decode_offsets, encode_offsets
from tfssd.modeling.build import build_model
from tfssd.modeling.matchers import match_anchors

EXPECTED = np.load(ROOT / "tests/reference/torchvision.npz")
ANCHORS = generate_ssd_anchors(PAPER_ANCHOR_SIZES)


def test_anchors():
    assert ANCHORS.shape == (8732, 4)
    np.testing.assert_allclose(ANCHORS[::7], EXPECTED["priors"], atol=1e-3)


def test_matching_and_coding():
    gt_boxes, gt_labels = inputs.objects()
    boxes, labels = map(np.asarray, match_anchors(ANCHORS[None], gt_boxes, gt_labels))
    matches, rows = EXPECTED["matches"], np.arange(3)[:, None]
    is_positive = matches >= 0
    np.testing.assert_array_equal(labels, np.where(is_positive, gt_labels[rows, matches], -1))
    np.testing.assert_array_equal(boxes[is_positive], gt_boxes[rows, matches][is_positive])
    np.testing.assert_allclose(
        encode_offsets(boxes[0], ANCHORS)[is_positive[0]], EXPECTED["encoded"], atol=1e-4
    )
    offsets, _ = inputs.predictions()
    np.testing.assert_allclose(
        decode_offsets(offsets[0], ANCHORS)[::7], EXPECTED["decoded"], atol=1e-3
    )


def test_softmax_loss():
    offsets, logits = inputs.predictions()
    outputs = {"priors": ANCHORS[None], "offsets": offsets, "logits": logits}
    sums = compute_multibox_loss(
        outputs, *inputs.objects(), ModelConfig(classes=("a",), class_loss="softmax")
    )
    np.testing.assert_allclose(
        sums.box_loss / sums.positive_count, EXPECTED["bbox_regression"], rtol=1e-5
    )
    np.testing.assert_allclose(
        sums.class_loss / sums.positive_count, EXPECTED["classification"], rtol=1e-5
    )


@pytest.mark.parametrize(
    ("variant", "size", "names"),
    [("ssd", 300, ["block4_conv3", "block6_conv7"]), ("fast", 288, ["block4_1_relu"])],
)
@pytest.mark.slow
def test_pretrained_activations(variant, size, names):
    try:
        model = build_model(["a"], variant, attention="none")
    except UserError as error:
        if "could not be fetched" not in str(error):
            raise
        pytest.skip(str(error))
    for name in names:
        layer = model.get_layer(name)
        probe = keras.Model(model.input, layer.output)
        values = inputs.sample(probe(inputs.image()[None, :size, :size].astype(np.float32))[0])
        assert np.abs(values - EXPECTED[name]).max() < 1e-3 * np.abs(EXPECTED[name]).max()
