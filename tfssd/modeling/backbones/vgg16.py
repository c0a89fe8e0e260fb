"""VGG16 as SSD modifies it."""

from keras import layers

from tfssd.modeling.backbones.base import Backbone
from tfssd.modeling.backbones.pretrained import PretrainedWeights
from tfssd.modeling.layer_factory import LayerFactory
from tfssd.utils.types import Array, Tensor

BLOCKS = ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3))  # filters, convolution count
ATTENTION_BLOCKS = (3, 4)  # the paper's modules follow conv3_3 and conv4_3
FC6, FC7 = "pre_logits.fc1", "pre_logits.fc2"


def build_vgg16(images: Tensor, factory: LayerFactory) -> list[Tensor]:
    """Return conv4_3 and conv7: [B, 38, 38, 512] and [B, 19, 19, 1024] for a 300×300 input."""
    features = factory.normalize_images(images)
    for block, (filters, conv_count) in enumerate(BLOCKS, 1):
        for index in range(1, conv_count + 1):
            features = factory.make_conv(f"block{block}_conv{index}", filters)(features)
        if block in ATTENTION_BLOCKS:
            features = factory.apply_attention(f"attention{block}", features)
        if block == 4:
            conv4_3 = features
        # "same" pools 75 to 38, where keras.applications.VGG16 gives 37.
        size, stride = (3, 1) if block == 5 else (2, 2)
        features = layers.MaxPooling2D(size, stride, "same", name=f"block{block}_pool")(features)
    features = factory.make_conv("block6_conv6", 1024, dilation_rate=6)(features)
    return [conv4_3, factory.make_conv("block6_conv7", 1024, 1)(features)]


def _build_key_map() -> dict[str, list[str]]:
    modules, module_index = {"block6_conv6": FC6, "block6_conv7": FC7}, 0
    for block, (_, conv_count) in enumerate(BLOCKS, 1):
        for index in range(conv_count):
            modules[f"block{block}_conv{index + 1}"] = f"features.{module_index + 2 * index}"
        module_index += 2 * conv_count + 1  # timm also numbers the ReLUs and pools
    return {layer: [f"{module}.weight", f"{module}.bias"] for layer, module in modules.items()}


def _subsample_classifier(tensors: dict[str, Array]) -> dict[str, Array]:
    """Keep every fourth unit, and every third tap of fc6's 7×7 kernel, as Caffe SSD does."""
    if len(tensors.get(f"{FC6}.bias", ())) != 4096:
        return tensors
    return tensors | {
        f"{FC6}.weight": tensors[f"{FC6}.weight"][::4, :, ::3, ::3],
        f"{FC7}.weight": tensors[f"{FC7}.weight"][::4, ::4],
        f"{FC6}.bias": tensors[f"{FC6}.bias"][::4],
        f"{FC7}.bias": tensors[f"{FC7}.bias"][::4],
    }


VGG16 = Backbone(
    build=build_vgg16,
    stage_prefixes=tuple(f"block{block}_" for block in range(1, 7)),
    pretrained=PretrainedWeights(
        repository="timm/vgg16.tv_in1k",
        revision="b8d8aa2dd860af9233c8c67385a8097fd6c35d3f",
        key_map=_build_key_map(),
        convert=_subsample_classifier,
    ),
)
