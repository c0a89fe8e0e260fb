"""SSD's L2 normalization."""

import keras
from keras import ops

from tfssd.utils.types import Tensor

INITIAL_NORM = 20


@keras.saving.register_keras_serializable("tfssd")
class L2Norm(keras.Layer):
    """Normalizes each position's feature vector, then applies a learned scale per channel."""

    def build(self, input_shape: tuple[int, ...]) -> None:
        initializer = keras.initializers.Constant(INITIAL_NORM)
        self.scale = self.add_weight(shape=input_shape[-1:], initializer=initializer, name="scale")

    def call(self, features: Tensor) -> Tensor:
        squared_norms = ops.sum(ops.square(features), axis=-1, keepdims=True)
        return features * ops.rsqrt(squared_norms + 1e-12) * self.scale
