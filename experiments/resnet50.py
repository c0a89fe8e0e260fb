"""A teacher's backbone: ResNet-50 with the weights that DETR tuned on COCO."""

from keras import layers

import tfssd
from tfssd.modeling.backbones.base import Backbone
from tfssd.modeling.backbones.pretrained import PretrainedWeights, build_conv_norm_key_map
from tfssd.modeling.layer_factory import LayerFactory
from tfssd.utils.types import Array, Tensor

UNIT_COUNTS = {2: 3, 3: 4, 4: 6, 5: 3}  # by block
KEY_PREFIX = "model.backbone.conv_encoder.model."


def build_resnet50(images: Tensor, factory: LayerFactory) -> list[Tensor]:
    features = factory.normalize_images(images)
    features = factory.apply_conv_norm("block1_conv", features, 64, 7, stride=2)
    features = layers.MaxPooling2D(3, 2)(layers.ZeroPadding2D(1)(features))
    feature_maps = []
    for block, unit_count in UNIT_COUNTS.items():
        for unit in range(unit_count):
            name, filters = f"block{block}_{unit}", 16 << block
            stride = 2 if block > 2 and unit == 0 else 1
            branch = factory.apply_conv_norm(f"{name}_conv1", features, filters, 1)
            branch = factory.apply_conv_norm(f"{name}_conv2", branch, filters, stride=stride)
            branch = factory.apply_conv_norm(f"{name}_conv3", branch, 4 * filters, 1, relu=False)
            if unit == 0:
                features = factory.apply_conv_norm(
                    f"{name}_skip", features, 4 * filters, 1, stride=stride, relu=False
                )
            features = layers.ReLU()(layers.Add()([features, branch]))
        feature_maps.append(features)
    return feature_maps[1:]


def _build_key_map() -> dict[str, list[str]]:
    modules = {"block1_conv": ("conv1", "bn1")}
    for block, unit_count in UNIT_COUNTS.items():
        stage = f"layer{block - 1}"
        modules[f"block{block}_0_skip"] = f"{stage}.0.downsample.0", f"{stage}.0.downsample.1"
        for unit in range(unit_count):
            for index in (1, 2, 3):
                conv, norm = f"{stage}.{unit}.conv{index}", f"{stage}.{unit}.bn{index}"
                modules[f"block{block}_{unit}_conv{index}"] = conv, norm
    return build_conv_norm_key_map(modules)


def _remove_key_prefix(tensors: dict[str, Array]) -> dict[str, Array]:
    return {key.removeprefix(KEY_PREFIX): tensor for key, tensor in tensors.items()}


RESNET50 = tfssd.BACKBONES["resnet50"] = Backbone(
    build=build_resnet50,
    stage_prefixes=tuple(f"block{block}_" for block in range(1, 6)),
    pretrained=PretrainedWeights(
        repository="facebook/detr-resnet-50",
        revision="1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b",
        key_map=_build_key_map(),
        convert=_remove_key_prefix,
    ),
)
