"""Adaptation of a trained model to another list of classes."""

import keras
import numpy as np

from tfssd.config.model_config import ModelConfig
from tfssd.config.registry import look_up
from tfssd.modeling.architectures import ARCHITECTURES
from tfssd.modeling.detection_model import DetectionModel
from tfssd.modeling.layer_factory import LayerFactory
from tfssd.modeling.layers.detection_decoder import DetectionDecoder, get_model_config
from tfssd.structures.dataset import normalize_class_name


def match_classes(source: ModelConfig, target: ModelConfig) -> dict[int, int]:
    """Return the source index of each target class that `source` has, by target index."""
    indices = {normalize_class_name(name): index for index, name in enumerate(source.classes)}
    keys = map(normalize_class_name, target.classes)
    return {index: indices[key] for index, key in enumerate(keys) if key in indices}


def replace_heads(source: keras.Model, model_config: ModelConfig, seed: int) -> DetectionModel:
    """Return a model with heads for `model_config.classes` that shares `source`'s other layers.

    The box offsets, background and classes that both models have keep their weights.
    """
    source_config, factory = get_model_config(source), LayerFactory(model_config, seed)
    head_names = look_up(ARCHITECTURES, model_config.architecture, "architecture").head_layers
    offset_count, source_offset_count = model_config.offset_count, source_config.offset_count
    channel_map = {channel: channel for channel in range(min(offset_count, source_offset_count))}
    if model_config.softmax:
        channel_map[offset_count] = source_offset_count
    for index, source_index in match_classes(source_config, model_config).items():
        source_channel = source_offset_count + model_config.softmax + source_index
        channel_map[offset_count + model_config.softmax + index] = source_channel

    def replace_layer(layer: keras.Layer) -> keras.Layer:
        if isinstance(layer, DetectionDecoder):
            return DetectionDecoder(model_config, name=layer.name)
        if layer.name not in head_names:
            return layer
        anchors_per_cell = layer.filters // (source_offset_count + source_config.logit_count)
        head = factory.make_head(layer.name, layer.kernel.shape[2], anchors_per_cell)
        for weight, trained in zip(head.weights, layer.get_weights(), strict=True):
            shape = (*weight.shape[:-1], anchors_per_cell, -1)
            values = np.array(weight.numpy()).reshape(shape)
            values[..., list(channel_map)] = trained.reshape(shape)[..., list(channel_map.values())]
            weight.assign(values.reshape(weight.shape))
        return head

    return keras.models.clone_model(source, clone_function=replace_layer)
