"""Batch norm on batch statistics with a fused ReLU, and its gradients, on NumPy arrays."""

import numpy as np

from tfssd.cpu.jit import ZERO, compile_kernel, uint64
from tfssd.cpu.memory import allocate_aligned
from tfssd.cpu.threads import parallel_for
from tfssd.utils.types import Array


@compile_kernel
def _sum_moments(start_index: int, stop_index: int, inputs: Array, sums: Array) -> None:
    for image in range(start_index, stop_index):
        total, squares = sums[image, 0], sums[image, 1]
        for pixel in range(inputs.shape[1]):
            for c in range(uint64(inputs.shape[2])):
                value = np.float64(inputs[image, pixel, c])
                total[c] += value
                squares[c] += value * value


@compile_kernel
def _apply_affine(
    start_index: int,
    stop_index: int,
    inputs: Array,
    scale: Array,
    shift: Array,
    lower_bound: float,
    outputs: Array,
) -> None:
    for image in range(start_index, stop_index):
        for pixel in range(inputs.shape[1]):
            for c in range(uint64(inputs.shape[2])):
                value = inputs[image, pixel, c] * scale[c] + shift[c]
                outputs[image, pixel, c] = lower_bound if value < lower_bound else value


@compile_kernel
def _sum_gradient_moments(
    start_index: int,
    stop_index: int,
    d_outputs: Array,
    outputs: Array,
    lower_bound: float,
    inputs: Array,
    mean: Array,
    d_inputs: Array,
    sums: Array,
) -> None:
    for image in range(start_index, stop_index):
        total, centered_dot = sums[image, 0], sums[image, 1]
        for pixel in range(inputs.shape[1]):
            for c in range(uint64(inputs.shape[2])):
                d_output = d_outputs[image, pixel, c]
                d_inputs[image, pixel, c] = (
                    d_output if outputs[image, pixel, c] > lower_bound else ZERO
                )
            for c in range(uint64(inputs.shape[2])):
                total[c] += d_inputs[image, pixel, c]
                centered_dot[c] += d_inputs[image, pixel, c] * (inputs[image, pixel, c] - mean[c])


@compile_kernel
def _compute_input_gradient(
    start_index: int, stop_index: int, d_inputs: Array, inputs: Array, factors: Array
) -> None:
    for image in range(start_index, stop_index):
        for pixel in range(inputs.shape[1]):
            for c in range(uint64(inputs.shape[2])):
                direct_term = d_inputs[image, pixel, c] * factors[0, c]
                d_inputs[image, pixel, c] = (
                    direct_term + inputs[image, pixel, c] * factors[1, c] + factors[2, c]
                )


def _flatten_pixels(images: Array) -> Array:
    return images.reshape(len(images), -1, images.shape[-1])


def forward(
    images: Array, gamma: Array, beta: Array, epsilon: float, lower_bound: float
) -> tuple[Array, Array, Array]:
    """Return max(normalized images, lower_bound), and the batch mean and variance."""
    inputs, outputs = _flatten_pixels(images), allocate_aligned(images.shape)
    sums = np.zeros((len(images), 2, len(gamma)))
    parallel_for(_sum_moments, len(images), inputs, sums)
    mean, squares = sums.sum(axis=0) * (len(gamma) / images.size)
    mean, variance = np.array([mean, np.maximum(squares - mean * mean, 0)], np.float32)
    scale = gamma / np.sqrt(variance + epsilon)
    parallel_for(
        _apply_affine,
        len(images),
        inputs,
        scale,
        beta - mean * scale,
        lower_bound,
        _flatten_pixels(outputs),
    )
    return outputs, mean, variance


def backward(
    d_outputs: Array,
    images: Array,
    gamma: Array,
    outputs: Array,
    mean: Array,
    variance: Array,
    epsilon: float,
    lower_bound: float,
) -> tuple[Array, Array, Array]:
    """Return the gradients of the images, gamma and beta."""
    inputs, d_images = _flatten_pixels(images), allocate_aligned(images.shape)
    d_inputs, sums = _flatten_pixels(d_images), np.zeros((len(images), 2, len(gamma)), np.float32)
    relu_arguments = _flatten_pixels(d_outputs), _flatten_pixels(outputs), lower_bound
    parallel_for(_sum_gradient_moments, len(images), *relu_arguments, inputs, mean, d_inputs, sums)
    d_beta, centered_dot = sums.sum(axis=0)
    inverse_std, count = 1 / np.sqrt(variance + epsilon), images.size // len(gamma)
    scale = gamma * inverse_std
    variance_factor = -scale * centered_dot * inverse_std * inverse_std / count
    factors = np.stack([scale, variance_factor, -scale * d_beta / count - variance_factor * mean])
    parallel_for(_compute_input_gradient, len(images), d_inputs, inputs, factors)
    return d_images, centered_dot * inverse_std, d_beta
