"""Seeded layers for backbones and architectures."""

import inspect
import math
import zlib
from dataclasses import dataclass, field
from typing import Any

import keras
import numpy as np
from keras import layers

from tfssd.config.model_config import ModelConfig
from tfssd.modeling.layers import AttentionFactory
from tfssd.utils.types import Array, Tensor

INITIAL_FOREGROUND_PROBABILITY = 0.01


@dataclass(frozen=True)
class LayerFactory:
    """Seeds each layer by its name, so that variants share the initial weights of common layers."""

    model_config: ModelConfig
    seed: int = 0
    attention: AttentionFactory | None = None
    attention_layers: list[str] = field(default_factory=list)  # the names of those made so far

    def make_conv(
        self, name: str, filters: int, kernel_size: int = 3, **options: Any
    ) -> layers.Conv2D:
        """Return a convolution with `filters` × `width` filters, by default with a ReLU."""
        return layers.Conv2D(
            max(4, round(filters * self.model_config.width)),
            kernel_size,
            kernel_initializer=keras.initializers.HeNormal(self._derive_seed(name)),
            name=name,
            **{"padding": "same", "activation": "relu"} | options,
        )

    def make_head(self, name: str, input_channels: int, anchors_per_cell: int = 1) -> layers.Conv2D:
        """Return a convolution that predicts each anchor's box offsets and class logits."""
        bias = np.tile(
            np.concatenate([np.zeros(self.model_config.offset_count), self._make_class_bias()]),
            anchors_per_cell,
        )
        initializer = keras.initializers.RandomNormal(stddev=0.005, seed=self._derive_seed(name))
        head = layers.Conv2D(
            len(bias), 3, padding="same", kernel_initializer=initializer, name=name
        )
        head.build((None, None, None, input_channels))
        head.bias.assign(bias)
        return head

    def normalize_images(self, images: Tensor) -> Tensor:
        mean, std = np.array(self.model_config.mean), np.array(self.model_config.std)
        rescaling = layers.Rescaling((1 / std).tolist(), (-mean / std).tolist(), name="normalize")
        return rescaling(images)

    def apply_conv_norm(
        self,
        name: str,
        features: Tensor,
        filters: int,
        kernel_size: int = 3,
        *,
        stride: int = 1,
        relu: bool = True,
    ) -> Tensor:
        """Apply a convolution, batch normalization and an optional ReLU."""
        if stride > 1 and kernel_size > 1:  # "same" pads one side only, unlike pretrained networks
            features = layers.ZeroPadding2D(kernel_size // 2, name=f"{name}_pad")(features)
        features = self.make_conv(
            name,
            filters,
            kernel_size,
            strides=stride,
            padding="valid" if stride > 1 else "same",
            activation=None,
            use_bias=False,
        )(features)
        norm = layers.BatchNormalization(momentum=0.95, epsilon=1e-5, name=f"{name}_norm")
        return layers.ReLU(name=f"{name}_relu")(norm(features)) if relu else norm(features)

    def apply_attention(self, name: str, features: Tensor) -> Tensor:
        if self.attention is None:
            return features
        is_seedable = "seed" in inspect.signature(self.attention).parameters
        layer = self.attention(seed=self._derive_seed(name)) if is_seedable else self.attention()
        layer.name = name
        self.attention_layers.append(name)
        return layer(features)

    def _derive_seed(self, name: str) -> int:
        return zlib.crc32(f"{self.seed}/{name}".encode()) >> 1

    def _make_class_bias(self) -> Array:
        """Return a bias that keeps negatives from dominating the initial focal loss."""
        class_count = len(self.model_config.classes)
        odds = (1 - INITIAL_FOREGROUND_PROBABILITY) / INITIAL_FOREGROUND_PROBABILITY
        if self.model_config.softmax:
            return np.array([math.log(class_count * odds)] + [0] * class_count)
        return np.full(class_count, -math.log(odds))
