"""The fast CPU kernels as differentiable TensorFlow operations.

tf.numpy_function passes arrays in both directions without a copy, which tf.py_function does not.
"""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfssd.cpu import batch_norm
from tfssd.cpu.convolution import Convolution, get_lower_bound
from tfssd.utils.types import Array, Tensor


def _call_numpy(function: Callable[..., Any], inputs: list[Tensor], *shapes: Any) -> list[Tensor]:
    outputs = tf.nest.flatten(tf.numpy_function(function, inputs, [tf.float32] * len(shapes)))
    for output, shape in zip(outputs, shapes, strict=True):
        output.set_shape(shape)
    return list(outputs)


class FrozenConvolution:
    """A convolution without a gradient, whose transformed kernel is reused between calls.

    `fold_weights` maps the values of `variables`, of which the first is the kernel, to a kernel
    and a bias.
    """

    def __init__(
        self,
        convolution: Convolution,
        variables: Sequence[keras.Variable],
        fold_weights: Callable[[list[Array]], tuple[Array, Array]],
    ) -> None:
        self._convolution, self._variables, self._fold = convolution, variables, fold_weights
        self._cache: tuple[list[Array], tuple[Array, Array]] | None = None

    def apply_initial_weights(self, images: Tensor) -> Tensor:
        """Use the values that the variables had at the first call."""
        kernel, bias = self._initial_weights
        return self._apply(lambda array: self._convolution.forward(array, kernel, bias)[0], images)

    def apply_current_weights(self, images: Tensor) -> Tensor:
        """Compare the variables with the cache at each call: a checkpoint may replace them."""

        def forward(array: Array, *weights: Array) -> Array:
            cache = self._cache
            if cache is None or not all(map(np.array_equal, weights, cache[0])):
                copies = [weight.copy() for weight in weights]
                cache = self._cache = copies, self._prepare_weights(copies)
            return self._convolution.forward(array, *cache[1])[0]

        return self._apply(forward, images, *(variable.value for variable in self._variables))

    @cached_property
    def _initial_weights(self) -> tuple[Array, Array]:
        # Leave any trace, and any enclosing StatelessScope, which holds symbolic values.
        with tf.init_scope(), keras.StatelessScope():
            return self._prepare_weights([variable.numpy() for variable in self._variables])

    def _prepare_weights(self, weights: list[Array]) -> tuple[Array, Array]:
        kernel, bias = self._fold(weights)
        return self._convolution.prepare_frozen_kernel(kernel), bias

    def _apply(self, forward: Callable[..., Array], images: Tensor, *weights: Tensor) -> Tensor:
        filters = self._variables[0].shape[-1]
        shape = self._convolution.get_output_shape(tuple(images.shape), filters)
        return _call_numpy(forward, [images, *map(tf.convert_to_tensor, weights)], shape)[0]


def convolve(
    convolution: Convolution, images: Tensor, kernel: Tensor, bias: Tensor, *, input_gradient: bool
) -> Tensor:
    """Apply `convolution`. The gradient for `images` is computed only if `input_gradient`."""

    def forward(images: Array, kernel: Array, bias: Array) -> tuple[Array, ...]:
        prepared_kernel = convolution.prepare_kernel(kernel)
        return prepared_kernel, *convolution.forward(images, prepared_kernel, bias)

    backward = partial(convolution.backward, input_gradient=input_gradient)

    @tf.custom_gradient
    def run_operation(*inputs: Tensor) -> tuple[Tensor, Callable[..., Any]]:
        prepared_kernel, outputs, pool_indices = tf.numpy_function(
            forward, list(inputs), [tf.float32, tf.float32, tf.uint8]
        )
        outputs.set_shape(convolution.get_output_shape(tuple(images.shape), bias.shape[0]))

        def compute_gradients(d_outputs: Tensor) -> list[Tensor]:
            shapes = images.shape if input_gradient else None, kernel.shape, bias.shape
            arguments = [d_outputs, inputs[0], prepared_kernel, outputs, pool_indices]
            gradients = _call_numpy(backward, arguments, *shapes)
            return gradients if input_gradient else [None, *gradients[1:]]

        return outputs, compute_gradients

    return run_operation(images, tf.convert_to_tensor(kernel), tf.convert_to_tensor(bias))


def normalize_batch(
    images: Tensor, gamma: Tensor, beta: Tensor, *, epsilon: float, relu: bool
) -> list[Tensor]:
    """Return `images` normalized by the batch statistics, then the batch mean and variance."""
    options: dict[str, Any] = {"epsilon": epsilon, "lower_bound": get_lower_bound(relu)}

    @tf.custom_gradient
    def run_operation(*inputs: Tensor) -> tuple[list[Tensor], Callable[..., Any]]:
        shapes = [tensor.shape for tensor in inputs]
        results = _call_numpy(partial(batch_norm.forward, **options), list(inputs), *shapes)

        def compute_gradients(d_outputs: Tensor, *_: Tensor) -> list[Tensor]:
            backward = partial(batch_norm.backward, **options)
            return _call_numpy(backward, [d_outputs, *inputs[:2], *results], *shapes)

        return results, compute_gradients

    return list(run_operation(images, tf.convert_to_tensor(gamma), tf.convert_to_tensor(beta)))
