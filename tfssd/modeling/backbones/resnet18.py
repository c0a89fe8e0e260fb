"""ResNet-18 to stride 16. Its last stage would triple the parameter count for little gain."""

from itertools import product

from keras import layers

from tfssd.modeling.backbones.base import Backbone
from tfssd.modeling.backbones.pretrained import PretrainedWeights, build_conv_norm_key_map
from tfssd.modeling.layer_factory import LayerFactory
from tfssd.utils.types import Tensor

BLOCK_FILTERS = {2: 64, 3: 128, 4: 256}


def build_resnet18(images: Tensor, factory: LayerFactory) -> list[Tensor]:
    """Return feature maps at strides 8 and 16."""
    features = factory.normalize_images(images)
    features = factory.apply_conv_norm("block1_conv", features, 64, 7, stride=2)
    features = layers.ZeroPadding2D(1, name="block1_pool_pad")(features)
    features = layers.MaxPooling2D(3, 2, name="block1_pool")(features)
    feature_maps = []
    for block, filters in BLOCK_FILTERS.items():
        stride = 2 if block > 2 else 1
        features = _apply_residual_unit(f"block{block}_0", features, filters, stride, factory)
        features = _apply_residual_unit(f"block{block}_1", features, filters, 1, factory)
        if block > 2:
            features = factory.apply_attention(f"attention{block}", features)
            feature_maps.append(features)
    return feature_maps


def _apply_residual_unit(
    name: str, features: Tensor, filters: int, stride: int, factory: LayerFactory
) -> Tensor:
    branch = factory.apply_conv_norm(f"{name}_conv1", features, filters, stride=stride)
    branch = factory.apply_conv_norm(f"{name}_conv2", branch, filters, relu=False)
    if stride > 1:
        features = factory.apply_conv_norm(
            f"{name}_skip", features, filters, 1, stride=stride, relu=False
        )
    return layers.ReLU(name=f"{name}_relu")(layers.Add(name=f"{name}_add")([features, branch]))


def _build_key_map() -> dict[str, list[str]]:
    modules = {"block1_conv": ("conv1", "bn1")}
    for block in BLOCK_FILTERS:
        stage = f"layer{block - 1}"
        for unit, index in product((0, 1), (1, 2)):
            conv, norm = f"{stage}.{unit}.conv{index}", f"{stage}.{unit}.bn{index}"
            modules[f"block{block}_{unit}_conv{index}"] = conv, norm
        if block > 2:
            modules[f"block{block}_0_skip"] = f"{stage}.0.downsample.0", f"{stage}.0.downsample.1"
    return build_conv_norm_key_map(modules)


RESNET18 = Backbone(
    build=build_resnet18,
    stage_prefixes=tuple(f"block{block}_" for block in range(1, 5)),
    pretrained=PretrainedWeights(
        repository="timm/resnet18.tv_in1k",
        revision="bbd144b3e5565108aad885f145491d11bc6ce807",
        key_map=_build_key_map(),
    ),
)
