"""Assembly of a `DetectionModel` from an architecture, a backbone and an attention layer."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import keras

from tfssd.config.model_config import ModelConfig
from tfssd.config.presets import make_train_config
from tfssd.config.registry import look_up
from tfssd.config.train_config import TrainConfig
from tfssd.errors import UserError
from tfssd.modeling.architectures import ARCHITECTURES
from tfssd.modeling.backbones import BACKBONES
from tfssd.modeling.backbones.base import Backbone, BackboneFunction
from tfssd.modeling.detection_model import DetectionModel
from tfssd.modeling.layer_factory import LayerFactory
from tfssd.modeling.layers import ATTENTION_LAYERS, AttentionFactory
from tfssd.modeling.layers.detection_decoder import DetectionDecoder, get_model_config


def build_model(
    classes: Sequence[str],
    variant: str | None = None,
    *,
    architecture: str | None = None,
    backbone: str | BackboneFunction | None = None,
    attention: str | AttentionFactory | None = None,
    weights: str | Path | None = None,
    rotated: bool = False,
    width: float | None = None,
    seed: int = 0,
    **settings: Any,
) -> DetectionModel:
    """Build an untrained detector. An argument that is None takes the variant's value.

    Args:
        classes: The class names, in the order of the model's scores.
        variant: "ssd", "ssd-fl", "cbam-fl", "dc-cbam-fl" (the default) or "fast".
        architecture: A key of `tfssd.ARCHITECTURES`.
        backbone: A key of `tfssd.BACKBONES`, or a function or Keras model that maps RGB images in
            0-255 to feature maps at strides 8 and 16. `fast` also takes a third, at stride 32.
        attention: A key of `tfssd.ATTENTION_LAYERS`, or a layer class or function that takes no
            arguments and returns a new layer.
        weights: For a registered backbone: "imagenet", "random", or a safetensors file.
        rotated: Whether the model predicts rotated boxes, which only `fast` can.
        width: A multiplier on the channel counts.
        seed: The seed of the initial weights.
        **settings: Other settings from docs/settings.md, such as `class_loss` and `focal_gamma`.
    """
    if isinstance(classes, str) or not len(classes):
        raise UserError(f"classes must be a non-empty list of names, but is {classes!r}")
    if isinstance(attention, keras.Layer):
        raise UserError(f"attention={attention} is a layer instance: pass its class, or a function")
    if variant is None:
        variant = look_up(ARCHITECTURES, architecture or "ssd", "architecture").default_variant
    arguments = {
        "architecture": architecture,
        "backbone": _get_part_name(backbone),
        "attention": _get_part_name(attention),
        "weights": weights,
        "width": width,
    }
    settings |= {name: value for name, value in arguments.items() if value is not None}
    config = make_train_config(variant, seed=seed, rotated=rotated, **settings)
    return build_network(
        make_model_config(classes, config),
        seed=seed,
        weights=config.weights,
        backbone=Backbone.from_function(backbone) if callable(backbone) else None,
        attention=attention if callable(attention) else None,
    )


def make_model_config(classes: Sequence[str], config: TrainConfig) -> ModelConfig:
    architecture = look_up(ARCHITECTURES, config.architecture, "architecture")
    if config.class_loss not in architecture.class_losses:
        raise UserError(
            f"architecture={config.architecture!r} does not support "
            f"class_loss={config.class_loss!r}: choose from {', '.join(architecture.class_losses)}"
        )
    if config.rotated and not architecture.supports_rotated:
        raise UserError(
            f"architecture={config.architecture!r} has upright boxes only: use the fast variant"
        )
    strides = tuple(stride for stride in ModelConfig.strides if stride <= config.max_stride)
    return ModelConfig(
        classes=tuple(classes),
        architecture=config.architecture,
        backbone=config.backbone or architecture.default_backbone,
        attention=config.attention,
        rotated=config.rotated,
        class_loss=config.class_loss,
        focal_alpha=config.focal_alpha,
        focal_gamma=config.focal_gamma,
        pyramid_filters=config.pyramid_filters,
        width=config.width,
        bands=config.bands,
        **{"strides": strides, **architecture.model_config_fields},
    )


def build_network(
    model_config: ModelConfig,
    *,
    seed: int = 0,
    weights: str = "random",
    backbone: Backbone | None = None,
    attention: AttentionFactory | None = None,
) -> DetectionModel:
    """Build the network of `model_config`. `backbone` and `attention` replace its named parts."""
    architecture = look_up(ARCHITECTURES, model_config.architecture, "architecture")
    backbone = backbone or look_up(BACKBONES, model_config.backbone, "backbone")
    attention = attention or look_up(ATTENTION_LAYERS, model_config.attention, "attention")
    pretrained = backbone.pretrained if weights != "random" else None
    if pretrained and weights == "imagenet" and model_config.width != 1:
        raise UserError(
            f"ImageNet weights need width=1, but width={model_config.width}: set weights=random"
        )

    factory = LayerFactory(model_config, seed, attention)
    images = keras.Input((model_config.input_size, model_config.input_size, 3), name="images")
    feature_maps = list(backbone.build(images, factory))
    prediction_maps = architecture.build(feature_maps, factory)
    if not backbone.stage_prefixes:
        layers = keras.Model(images, feature_maps).layers
        names = (layer.name for layer in layers if layer.weights)
        backbone_layers = tuple(name for name in names if name not in factory.attention_layers)
        model_config = replace(model_config, backbone_layers=backbone_layers)
    outputs = DetectionDecoder(model_config, name="outputs")(prediction_maps)
    model = DetectionModel(images, outputs, name=model_config.architecture)
    if pretrained:
        pretrained.load_into(model, weights)
    return model


def get_backbone_stages(model: keras.Model) -> list[list[keras.Layer]]:
    """Return the layers of each backbone stage. A backbone that names no stages is one stage."""
    config = get_model_config(model)
    if config.backbone_layers:
        return [[layer for layer in model.layers if layer.name in config.backbone_layers]]
    return [
        [layer for layer in model.layers if layer.name.startswith(prefix)]
        for prefix in look_up(BACKBONES, config.backbone, "backbone").stage_prefixes
    ]


def freeze_stages(model: keras.Model, stage_count: int) -> None:
    for stage in get_backbone_stages(model)[:stage_count]:
        for layer in stage:
            layer.trainable = False


def freeze_backbone_norms(model: keras.Model) -> None:
    for layer in chain.from_iterable(get_backbone_stages(model)):
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.trainable = False


def _get_part_name(part: Any) -> str | None:
    if not callable(part):
        return part
    return f"custom:{getattr(part, '__name__', type(part).__name__)}"
