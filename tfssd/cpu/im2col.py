"""Convolution as a matrix product of the kernel and the input patches (im2col)."""

from dataclasses import dataclass

import numpy as np

from tfssd.cpu.convolution import Convolution, get_lower_bound
from tfssd.cpu.jit import ZERO, compile_kernel, uint64
from tfssd.cpu.memory import allocate_aligned
from tfssd.cpu.threads import acquire_thread_pool, parallel_for
from tfssd.utils.types import Array

BLOCK_PIXELS = 1024  # so that patches are still in the cache when they are multiplied


@compile_kernel
def _transfer_patches(
    images: Array,
    patches: Array,
    start_index: int,
    output_size: tuple[int, int],
    geometry: tuple[int, int, int],
    gather: bool,
) -> None:
    """Run im2col if `gather`, and otherwise its adjoint, from output pixel `start_index` on."""
    (_, height, width, channels), (kernel_size, stride, padding) = images.shape, geometry
    pixels, flattened, row_length = images.ravel(), patches.ravel(), kernel_size * channels
    for patch in range(len(patches)):
        row, x = divmod(start_index + patch, output_size[1])
        image, y = divmod(row, output_size[0])
        top, left = y * stride - padding, x * stride - padding
        left_padding = max(0, -left) * channels
        count = min(kernel_size, width - left) * channels - left_padding
        if gather and (count < row_length or top < 0 or top + kernel_size > height):
            patches[patch] = ZERO
        for i in range(max(0, -top), min(kernel_size, height - top)):
            pixel_offset = uint64(
                ((image * height + top + i) * width + left) * channels + left_padding
            )
            patch_offset = uint64((patch * kernel_size + i) * row_length + left_padding)
            if gather:
                for lane in range(uint64(count)):
                    flattened[patch_offset + lane] = pixels[pixel_offset + lane]
            else:
                for lane in range(uint64(count)):
                    pixels[pixel_offset + lane] += flattened[patch_offset + lane]


@compile_kernel
def _add_bias_and_clip(sums: Array, bias: Array, lower_bound: float) -> None:
    for pixel in range(len(sums)):
        for c in range(uint64(len(bias))):
            value = sums[pixel, c] + bias[c]
            sums[pixel, c] = lower_bound if value < lower_bound else value


@dataclass(frozen=True, kw_only=True)
class Im2colConvolution(Convolution):
    kernel_size: int
    stride: int = 1
    padding: int = 0

    def get_output_length(self, length: int) -> int:
        return (length + 2 * self.padding - self.kernel_size) // self.stride + 1

    def forward(self, images: Array, kernel: Array, bias: Array) -> tuple[Array, Array]:
        outputs = allocate_aligned((len(images), *self._get_output_size(images), len(bias)))
        flattened, matrix = outputs.reshape(-1, len(bias)), kernel.reshape(-1, len(bias))
        is_linear = not self.relu and not bias.any()

        def process_range(start_index: int, stop_index: int) -> None:
            for start in range(start_index, stop_index, BLOCK_PIXELS):
                block = flattened[start : min(start + BLOCK_PIXELS, stop_index)]
                np.matmul(self._extract_patches(images, start, len(block)), matrix, out=block)
                if not is_linear:
                    _add_bias_and_clip(block, bias, get_lower_bound(self.relu))

        with acquire_thread_pool():
            parallel_for(process_range, len(flattened))
        return outputs, np.zeros(0, np.uint8)

    def backward(
        self,
        d_outputs: Array,
        images: Array,
        kernel: Array,
        outputs: Array,
        pool_indices: Array,
        *,
        input_gradient: bool,
    ) -> tuple[Array, Array, Array]:
        d_images = allocate_aligned(images.shape if input_gradient else (0,))
        matrix = kernel.reshape(-1, kernel.shape[-1])

        def process_range(start_index: int, stop_index: int) -> tuple[Array, Array]:
            inputs, d_inputs = images[start_index:stop_index], d_images[start_index:stop_index]
            d_sums = d_outputs[start_index:stop_index]
            d_sums = d_sums * (outputs[start_index:stop_index] > 0) if self.relu else d_sums
            d_sums = d_sums.reshape(-1, matrix.shape[1])
            if input_gradient and self._is_pointwise:
                np.matmul(d_sums, matrix.T, out=d_inputs.reshape(len(d_sums), -1))
            elif input_gradient:
                d_inputs.fill(0)
                _transfer_patches(
                    d_inputs,
                    d_sums @ matrix.T,
                    0,
                    self._get_output_size(inputs),
                    self._geometry,
                    False,
                )
            d_bias = np.ones(len(d_sums), np.float32) @ d_sums  # faster than NumPy's column sums
            return self._extract_patches(inputs, 0, len(d_sums)).T @ d_sums, d_bias

        with acquire_thread_pool():
            d_kernels, d_biases = zip(*parallel_for(process_range, len(images)), strict=True)
        return d_images, sum(d_kernels[1:], d_kernels[0]).reshape(kernel.shape), np.sum(d_biases, 0)

    @property
    def _geometry(self) -> tuple[int, int, int]:
        return self.kernel_size, self.stride, self.padding

    @property
    def _is_pointwise(self) -> bool:
        return self._geometry == (1, 1, 0)

    def _get_output_size(self, images: Array) -> tuple[int, int]:
        return self.get_output_length(images.shape[1]), self.get_output_length(images.shape[2])

    def _extract_patches(self, images: Array, start_index: int, count: int) -> Array:
        if self._is_pointwise:
            return images.reshape(-1, images.shape[-1])[start_index : start_index + count]
        patches = np.empty((count, self.kernel_size**2 * images.shape[-1]), np.float32)
        _transfer_patches(
            images, patches, start_index, self._get_output_size(images), self._geometry, True
        )
        return patches
