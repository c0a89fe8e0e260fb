"""CBAM and its dilated form, DC-CBAM: the paper's equations 6 to 9."""

from typing import Any

import keras
from keras import layers, ops

from tfssd.utils.types import Tensor

INITIAL_GATE_LOGIT = 3.0  # σ(3) = 0.95, so that a new module preserves pretrained features


@keras.saving.register_keras_serializable("tfssd")
class CBAM(layers.Layer):
    """A channel gate, then a spatial gate. `dilated` makes the 7×7 kernel a dilated 3×3."""

    def __init__(
        self, *, dilated: bool, reduction: int = 16, seed: int | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.dilated, self.reduction, self.seed = dilated, reduction, seed

    def build(self, input_shape: tuple[int, ...]) -> None:
        channels, constant = input_shape[-1], keras.initializers.Constant
        hidden_units = max(1, channels // self.reduction)
        self.squeeze = layers.Dense(
            hidden_units,
            activation="relu",
            kernel_initializer=keras.initializers.GlorotUniform(self.seed),
            dtype=self.dtype_policy,
            name="squeeze",
        )
        self.expand = layers.Dense(
            channels,
            kernel_initializer="zeros",
            bias_initializer=constant(INITIAL_GATE_LOGIT / 2),  # the MLP is applied twice
            dtype=self.dtype_policy,
            name="expand",
        )
        self.spatial = layers.Conv2D(
            1,
            3 if self.dilated else 7,
            dilation_rate=3 if self.dilated else 1,
            padding="same",
            kernel_initializer="zeros",
            bias_initializer=constant(INITIAL_GATE_LOGIT),
            dtype=self.dtype_policy,
            name="spatial",
        )
        self.squeeze.build((None, channels))
        self.expand.build((None, hidden_units))
        self.spatial.build((*input_shape[:-1], 2))

    def compute_channel_gate(self, features: Tensor) -> Tensor:
        """Mc = σ(MLP(AvgPool F) + MLP(MaxPool F)), as [B, 1, 1, C]."""
        average = self.expand(self.squeeze(ops.mean(features, axis=(1, 2))))
        maximum = self.expand(self.squeeze(ops.max(features, axis=(1, 2))))
        return ops.sigmoid(average + maximum)[:, None, None, :]

    def compute_spatial_gate(self, features: Tensor) -> Tensor:
        """Ms = σ(conv([AvgPool F; MaxPool F])), pooling over channels, as [B, H, W, 1]."""
        pooled = ops.stack([ops.mean(features, axis=-1), ops.max(features, axis=-1)], axis=-1)
        return ops.sigmoid(self.spatial(pooled))

    def call(self, features: Tensor) -> Tensor:
        refined = features * self.compute_channel_gate(features)  # F' = Mc(F) ⊗ F
        return refined * self.compute_spatial_gate(refined)  # F'' = Ms(F') ⊗ F'

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        arguments = {"dilated": self.dilated, "reduction": self.reduction, "seed": self.seed}
        return super().get_config() | arguments
