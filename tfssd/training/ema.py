"""A moving average of a model's weights."""

from collections.abc import Sequence

import keras
from keras import ops

from tfssd.utils.types import Tensor


class WeightAverage:
    """Averages over the last `window_fraction` of the steps so far, whatever the run's length.

    Keras's `use_ema` has a constant momentum, and leaves out batch normalization's statistics.
    """

    def __init__(self, weights: Sequence[keras.Variable], window_fraction: float) -> None:
        self._weights, self._window_fraction = weights, window_fraction
        self.variables = [keras.Variable(weight.numpy(), trainable=False) for weight in weights]

    def update(self, step: Tensor) -> None:
        """Add the current weights. `step` is a float that counts from 0."""
        share = 1 / (1 + self._window_fraction * step)
        for average, weight in zip(self.variables, self._weights, strict=True):
            value = ops.convert_to_tensor(weight)
            is_float = keras.backend.is_float_dtype(weight.dtype)
            average.assign(average + share * (value - average) if is_float else value)
