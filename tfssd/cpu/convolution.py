"""The interface of the convolution algorithms."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from tfssd.utils.types import Array

Shape = tuple[int | None, ...]


def get_lower_bound(relu: bool) -> np.float32:
    """Return the value at which outputs are clipped from below."""
    return np.float32(0 if relu else -np.inf)


@dataclass(frozen=True, kw_only=True)
class Convolution(ABC):
    """A convolution with its bias and ReLU, on NHWC arrays."""

    relu: bool = False

    def prepare_kernel(self, kernel: Array) -> Array:
        """Convert a Keras kernel to the layout that `forward` and `backward` take."""
        return kernel

    def prepare_frozen_kernel(self, kernel: Array) -> Array:
        """Convert a Keras kernel for many `forward` calls and no `backward` call."""
        return self.prepare_kernel(kernel)

    @abstractmethod
    def get_output_length(self, length: int) -> int: ...

    def get_output_shape(self, input_shape: Shape, filters: int) -> Shape:
        height, width = (length and self.get_output_length(length) for length in input_shape[1:3])
        return input_shape[0], height, width, filters

    @abstractmethod
    def forward(self, images: Array, kernel: Array, bias: Array) -> tuple[Array, Array]:
        """Return the outputs, and the argmax indices of a fused max pool."""

    @abstractmethod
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
        """Return the gradients of the images (if `input_gradient`), Keras kernel and bias."""
