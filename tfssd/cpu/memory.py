"""Arrays that TensorFlow adopts without a copy."""

import math
from typing import Any

import numpy as np

from tfssd.utils.types import Array


def allocate_aligned(shape: tuple[int, ...], dtype: Any = np.float32) -> Array:
    """Return an uninitialized array that starts on a 64-byte boundary."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(size + 64, np.uint8)
    start = -memory.ctypes.data % 64
    return memory[start : start + size].view(dtype).reshape(shape)
