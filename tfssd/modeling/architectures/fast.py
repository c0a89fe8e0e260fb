"""`fast`: a three-level feature pyramid, and one anchor-free head that the levels share."""

from collections.abc import Mapping, Sequence

from keras import layers, ops

from tfssd.config.model_config import ModelConfig
from tfssd.modeling import rotated_boxes
from tfssd.modeling.architectures.base import Architecture
from tfssd.modeling.box_coder import decode_distances
from tfssd.modeling.layer_factory import LayerFactory
from tfssd.modeling.losses import LossSums, compute_giou, compute_quality_focal_loss
from tfssd.modeling.matchers import assign_task_aligned_targets
from tfssd.utils.types import Tensor

COARSE_FILTERS = 128
GIOU_WEIGHT = 2.0
HULL_GIOU_WEIGHT, PROBIOU_WEIGHT, ORIENTATION_WEIGHT = 1.0, 1.5, 0.4  # for rotated boxes


def build_fast(backbone_maps: Sequence[Tensor], factory: LayerFactory) -> list[Tensor]:
    feature_maps = dict(zip((8, 16, 32), backbone_maps, strict=False))
    if 32 not in feature_maps:
        features = factory.apply_conv_norm("coarse1", feature_maps[16], COARSE_FILTERS, stride=2)
        feature_maps[32] = factory.apply_conv_norm("coarse2", features, COARSE_FILTERS)

    filters = factory.model_config.pyramid_filters
    levels = [factory.apply_conv_norm("pyramid32", feature_maps[32], filters)]
    for stride in (16, 8):
        lateral = factory.apply_conv_norm(
            f"lateral{stride}", feature_maps[stride], filters, 1, relu=False
        )
        upsampled = layers.UpSampling2D(name=f"upsample{stride}")(levels[0])
        merged = layers.Add(name=f"merge{stride}")([lateral, upsampled])
        levels.insert(0, factory.apply_conv_norm(f"pyramid{stride}", merged, filters))

    tower = factory.make_conv("tower", filters)
    head = factory.make_head("head", tower.filters)
    return [head(tower(level)) for level in levels[: len(factory.model_config.strides)]]


def compute_task_aligned_loss(
    outputs: Mapping[str, Tensor], gt_boxes: Tensor, gt_labels: Tensor, config: ModelConfig
) -> LossSums:
    """Quality focal loss and GIoU loss. Each positive counts by its target score."""
    target_boxes, labels, quality = assign_task_aligned_targets(
        outputs["priors"],
        ops.stop_gradient(outputs["boxes"]),
        ops.stop_gradient(outputs["scores"]),
        gt_boxes,
        gt_labels,
    )
    target_scores = ops.one_hot(labels, len(config.classes)) * quality[..., None]
    class_losses = compute_quality_focal_loss(outputs["logits"], target_scores)
    if config.rotated:
        box_losses = _compute_rotated_box_loss(outputs, target_boxes)
    else:
        box_losses = GIOU_WEIGHT * (1 - compute_giou(outputs["boxes"], target_boxes))
    return LossSums(ops.sum(quality * box_losses), ops.sum(class_losses), ops.sum(quality))


def _compute_rotated_box_loss(outputs: Mapping[str, Tensor], target_boxes: Tensor) -> Tensor:
    offsets = outputs["offsets"]
    hulls = decode_distances(offsets[..., :4], outputs["priors"])
    # ProbIoU does not depend on a square's angle, so the orientation has a term of its own.
    cos, sin = rotated_boxes.get_predicted_orientations(offsets[..., 4:])
    target_cos, target_sin = rotated_boxes.compute_orientations(target_boxes)
    return (
        HULL_GIOU_WEIGHT * (1 - compute_giou(hulls, rotated_boxes.get_hulls(target_boxes)))
        + PROBIOU_WEIGHT * (1 - rotated_boxes.compute_probiou(outputs["boxes"], target_boxes))
        + ORIENTATION_WEIGHT * (ops.square(cos - target_cos) + ops.square(sin - target_sin))
    )


FAST = Architecture(
    build=build_fast,
    compute_loss=compute_task_aligned_loss,
    class_losses=("quality-focal",),
    default_backbone="resnet18",
    default_variant="fast",
    head_layers=("head",),
    supports_rotated=True,
)
