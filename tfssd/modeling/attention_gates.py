"""The gate values of a model's CBAM layers for one image."""

from typing import NamedTuple

import keras
import numpy as np

from tfssd.modeling.layers.cbam import CBAM
from tfssd.utils.types import Array


class AttentionGates(NamedTuple):
    channel: Array  # [C]
    spatial: Array  # [H, W]


def compute_attention_gates(model: keras.Model, pixels: Array) -> dict[str, AttentionGates]:
    """Return the gates by layer name. `pixels` is one network input, [H, W, 3]."""
    gates = {}
    for layer in model.layers:
        if isinstance(layer, CBAM):
            features = keras.Model(model.input, layer.input)(pixels[None].astype(np.float32))
            channel = layer.compute_channel_gate(features)
            spatial = np.asarray(layer.compute_spatial_gate(features * channel))
            gates[layer.name] = AttentionGates(np.asarray(channel).ravel(), spatial[0, ..., 0])
    return gates
