"""SSD300: four extra stages after the backbone, and a head on each of six feature maps."""

from collections.abc import Mapping, Sequence

from keras import layers, ops

from tfssd.config.model_config import ModelConfig
from tfssd.errors import UserError
from tfssd.modeling import losses
from tfssd.modeling.anchors import PAPER_ANCHOR_SIZES, SSD_ANCHORS_PER_CELL
from tfssd.modeling.architectures.base import Architecture
from tfssd.modeling.box_coder import encode_offsets
from tfssd.modeling.layer_factory import LayerFactory
from tfssd.modeling.layers.l2_norm import L2Norm
from tfssd.modeling.matchers import match_anchors
from tfssd.utils.types import Tensor

EXTRA_STAGES = {8: (512, 2), 9: (256, 2), 10: (256, 1), 11: (256, 1)}  # filters, stride
EXTRA_LAYERS = tuple(f"conv{stage}_{index}" for stage in EXTRA_STAGES for index in (1, 2))
HEAD_LAYERS = tuple(f"head{level}" for level in range(len(SSD_ANCHORS_PER_CELL)))
FOCAL_LOSSES = {
    "focal": losses.compute_softmax_focal_loss,
    "sigmoid-focal": losses.compute_sigmoid_focal_loss,
}


def build_ssd300(backbone_maps: Sequence[Tensor], factory: LayerFactory) -> list[Tensor]:
    if len(backbone_maps) != 2:
        raise UserError(
            f"SSD takes 2 backbone maps, at strides 8 and 16, but received {len(backbone_maps)}"
        )
    conv4_3, features = backbone_maps
    feature_maps = [L2Norm(name="conv4_3_norm")(conv4_3), features]
    for stage, (filters, stride) in EXTRA_STAGES.items():
        features = factory.make_conv(f"conv{stage}_1", filters // 2, 1)(features)
        if stride == 2:
            features = layers.ZeroPadding2D(1, name=f"conv{stage}_pad")(features)
        conv = factory.make_conv(f"conv{stage}_2", filters, strides=stride, padding="valid")
        features = conv(features)
        feature_maps.append(features)
    levels = zip(HEAD_LAYERS, feature_maps, SSD_ANCHORS_PER_CELL, strict=True)
    return [
        factory.make_head(name, features.shape[-1], anchors_per_cell)(features)
        for name, features, anchors_per_cell in levels
    ]


def compute_multibox_loss(
    outputs: Mapping[str, Tensor], gt_boxes: Tensor, gt_labels: Tensor, config: ModelConfig
) -> losses.LossSums:
    """Smooth L1 on the positives' offsets, and the class loss that `config` names."""
    anchors, logits = outputs["priors"], outputs["logits"]
    target_boxes, labels = match_anchors(anchors, gt_boxes, gt_labels)
    positives = ops.cast(labels >= 0, "float32")
    target_offsets = encode_offsets(target_boxes, anchors)
    box_losses = positives * losses.compute_smooth_l1_loss(outputs["offsets"], target_offsets)
    if config.class_loss == "softmax":
        class_losses = losses.compute_hard_negative_loss(logits, labels)
    else:
        compute_focal_loss = FOCAL_LOSSES[config.class_loss]
        class_losses = compute_focal_loss(logits, labels, config.focal_alpha, config.focal_gamma)
    return losses.LossSums(ops.sum(box_losses), ops.sum(class_losses), ops.sum(positives))


SSD300 = Architecture(
    build=build_ssd300,
    compute_loss=compute_multibox_loss,
    class_losses=("softmax", *FOCAL_LOSSES),
    default_backbone="vgg16",
    default_variant="dc-cbam-fl",
    head_layers=HEAD_LAYERS,
    # Their input features have about a quarter of the norm of the first head's.
    deep_layers=(*EXTRA_LAYERS, *HEAD_LAYERS[1:]),
    model_config_fields={
        "anchor_sizes": PAPER_ANCHOR_SIZES,
        "strides": (),
        "input_size": 300,
        "size_divisor": 1,
        "tile_size": 300,
        "tile_overlap": 60,
        "max_candidates": 2_000,
        "max_detections": 200,
        "box_voting": False,
    },
)
