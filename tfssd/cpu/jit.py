"""Numba options shared by the kernels."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import njit, types

ZERO = np.float32(0)
inline_kernel: Any = njit(inline="always")
uint64: Any = types.uint64  # an unsigned index has no wraparound check, so its loop vectorizes


def compile_kernel(function: Callable[..., None]) -> Any:
    """Compile `function` on first use, and cache the result on disk if a directory is writable."""
    # No "nnan" flag: a NaN must propagate to the loss, which stops the run.
    options: dict[str, Any] = {"nogil": True, "fastmath": {"contract", "nsz"}}
    try:
        return njit(cache=True, **options)(function)
    except RuntimeError:  # Numba has no cache directory: a read-only install without a home
        return njit(**options)(function)
